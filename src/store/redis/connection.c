#include "store/redis/connection.h"

#include "base/error.h"

#include <stdlib.h>

/* Twice the longest value that Redis holds by default. */
#define LONGEST_ANSWER ((size_t)1 << 30)

/* Far more than a page of a listing. */
enum { LONGEST_ARRAY = 1 << 20 };

struct pk_redis_connection {
    pk_socket socket;
    SSL *session; /* NULL without TLS */
    redisReader *reader;
    const redisReplyObjectFunctions *standard; /* the reader's own */
    redisReplyObjectFunctions guarded;
    bool overlong;
    char chunk[1 << 17];
};

#if HIREDIS_MAJOR >= 1
typedef size_t array_length;
#else
typedef int array_length;
#endif

/* Refuses an array that is too long, since hiredis would allocate whatever length it declares. */
static void *create_array(const redisReadTask *task, array_length length) {
    pk_redis_connection *self = task->privdata;
    self->overlong = length > LONGEST_ARRAY;
    return self->overlong ? NULL : self->standard->createArray(task, length);
}

static plankey_status create_reader(pk_redis_connection *self) {
    self->reader = redisReaderCreate();
    if (!self->reader) {
        return pk_no_memory();
    }
    self->standard = self->reader->fn;
    self->guarded = *self->standard;
    self->guarded.createArray = create_array;
    self->overlong = false;
    self->reader->fn = &self->guarded;
    self->reader->privdata = self;
    self->reader->maxbuf = 16 << 20; /* or it would free and regrow its buffer for each plan */
    return PLANKEY_OK;
}

static plankey_status feed_reader(pk_redis_connection *self, size_t *total) {
    size_t got = 0;
    PK_TRY(self->session ? pk_tls_receive(self->session, self->chunk, sizeof self->chunk, &got)
                         : pk_socket_receive(&self->socket, self->chunk, sizeof self->chunk, &got));
    *total += got;
    if (*total > LONGEST_ANSWER) {
        return pk_fail(PLANKEY_STORE, "the server's answer is longer than 1 GiB");
    }
    return redisReaderFeed(self->reader, self->chunk, got) == REDIS_OK ? PLANKEY_OK
                                                                       : pk_no_memory();
}

static plankey_status read_reply(pk_redis_connection *self, size_t *total, void **reply) {
    while (redisReaderGetReply(self->reader, reply) == REDIS_OK) {
        if (*reply) {
            return PLANKEY_OK;
        }
        PK_TRY(feed_reader(self, total));
    }
    return self->reader->err == REDIS_ERR_OOM && !self->overlong
               ? pk_no_memory()
               : pk_fail(PLANKEY_STORE, "the server does not speak Redis's protocol");
}

/* A server at `maxclients` sends this error before any command, and then hangs up. */
static bool is_turned_away(const redisReply *reply) {
    static const char text[] = "ERR max number of clients";
    return reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, text, sizeof text - 1) == 0;
}

static plankey_status turned_away(void) {
    return pk_fail(PLANKEY_STORE, "the server has as many clients as its `maxclients` allows");
}

/* A failure to send usually means that the server has hung up. This reads the reason, if it gave
 * one. */
static plankey_status explain_hang_up(pk_redis_connection *self, plankey_status status) {
    pk_error failure = {0};
    void *reply = NULL;
    size_t total = 0;
    pk_error_keep(&failure, status);
    bool full = read_reply(self, &total, &reply) == PLANKEY_OK && is_turned_away(reply);
    if (reply) {
        freeReplyObject(reply);
    }
    return full ? turned_away() : pk_error_raise(&failure);
}

/* Errors that are about the server or the connection, whatever the command was. */
static plankey_status check_server(const redisReply *reply, pk_attempt *attempt) {
    static const char *const lasting[] = {"NOAUTH", "DENIED", "LOADING", "BUSY", "MASTERDOWN"};
    if (is_turned_away(reply)) {
        return turned_away();
    }
    for (size_t i = 0; i < PK_COUNT(lasting) && reply->type == REDIS_REPLY_ERROR; i++) {
        if (pk_redis_is_error(reply, lasting[i])) {
            attempt->fault = PK_FAULT_LASTING;
            return pk_redis_expect(reply, REDIS_REPLY_STATUS);
        }
    }
    return PLANKEY_OK;
}

plankey_status pk_redis_exchange(pk_redis_connection *self, pk_redis_batch *batch,
                                 pk_attempt *attempt) {
    pk_redis_batch_drop_replies(batch);
    if (batch->request.failed || !pk_buffer_grow(&batch->replies, batch->count * sizeof(void *))) {
        return pk_no_memory();
    }
    pk_span request = pk_buffer_span(&batch->request);
    self->socket.deadline = attempt->deadline;
    plankey_status sent = self->session ? pk_tls_send(self->session, request)
                                        : pk_socket_send(&self->socket, request);
    PK_TRY(sent == PLANKEY_STORE ? explain_hang_up(self, sent) : sent);
    for (size_t i = 0, total = 0; i < batch->count; i++) {
        void *reply = NULL;
        PK_TRY(read_reply(self, &total, &reply));
        pk_buffer_append(&batch->replies, (const void *)&reply, sizeof reply);
        PK_TRY(check_server(reply, attempt));
    }
    return PLANKEY_OK;
}

/* A server that does not know AUTH repeats its arguments, so its words are never passed on. */
static plankey_status refused_login(const redisReply *reply) {
    return pk_fail(PLANKEY_STORE, "%s",
                   pk_redis_is_error(reply, "WRONGPASS")
                       ? "the server rejected the user name or password"
                       : "the server refused the login: it may use no password");
}

/* In a round trip of its own: were SELECT to fail, a command behind it would use database 0. */
static plankey_status log_in(pk_redis_connection *self, const pk_redis_settings *settings,
                             pk_attempt *attempt) {
    pk_redis_batch batch = {0};
    bool selects = settings->database && strcmp(settings->database, "0") != 0;
    if (settings->password) {
        PK_COMMAND(&batch, PK_WORD("AUTH"), pk_span_of(settings->user),
                   pk_span_of(settings->password));
    }
    if (selects) {
        PK_COMMAND(&batch, PK_WORD("SELECT"), pk_span_of(settings->database));
    }
    plankey_status status = batch.count ? pk_redis_exchange(self, &batch, attempt) : PLANKEY_OK;
    bool answered = batch.replies.size > 0 && !is_turned_away(pk_redis_reply(&batch, 0));
    if (answered && settings->password && pk_redis_reply(&batch, 0)->type != REDIS_REPLY_STATUS) {
        status = refused_login(pk_redis_reply(&batch, 0));
    }
    if (status == PLANKEY_OK && selects) {
        status = pk_redis_expect(pk_redis_reply(&batch, batch.count - 1), REDIS_REPLY_STATUS);
    }
    if (status != PLANKEY_OK && answered) {
        attempt->fault = PK_FAULT_LASTING;
    }
    pk_redis_batch_free(&batch);
    return status;
}

static plankey_status establish(pk_redis_connection *self, const pk_redis_settings *settings,
                                const pk_tls *tls, pk_attempt *attempt) {
    PK_TRY(create_reader(self));
    PK_TRY(settings->host ? pk_socket_connect_tcp(&self->socket, settings->host, settings->port)
                          : pk_socket_connect_unix(&self->socket, settings->socket_path));
    if (settings->tls) {
        PK_TRY(pk_tls_connect(tls, &self->socket, settings->host, &attempt->fault, &self->session));
    }
    return log_in(self, settings, attempt);
}

plankey_status pk_redis_connect(const pk_redis_settings *settings, const pk_tls *tls,
                                pk_attempt *attempt, pk_redis_connection **out) {
    pk_redis_connection *self = malloc(sizeof *self);
    if (!self) {
        return pk_no_memory();
    }
    self->socket = (pk_socket){.fd = -1, .deadline = attempt->deadline};
    self->session = NULL;
    plankey_status status = establish(self, settings, tls, attempt);
    if (status == PLANKEY_OK) {
        *out = self;
    } else {
        pk_redis_disconnect(self);
    }
    return status;
}

bool pk_redis_is_reusable(const pk_redis_connection *self) {
    return self->reader->pos == self->reader->len && pk_socket_is_reusable(&self->socket);
}

void pk_redis_disconnect(pk_redis_connection *self) {
    if (self) {
        SSL_free(self->session);
        pk_socket_close(&self->socket);
        if (self->reader) {
            redisReaderFree(self->reader);
        }
        free(self);
    }
}
