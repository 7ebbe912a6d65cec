/* A lease is a key that expires, whose value is a random number and the name of its holder.
 *
 * Renewing and releasing first look at the value and then act, with no script, so that an account
 * without EVAL will do. If the lease lapses in between, two processes plan, and still agree. */
#include "store/redis/lease.h"

#include "base/error.h"
#include "base/system.h"
#include "store/process.h"
#include "store/redis/client.h"
#include "store/redis/worker.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct lease {
    pk_redis_client *client;
    unsigned generation; /* of the process that took it */
    pk_worker renewer;   /* raised to stop it */
    char token[sizeof(pk_process_name) + 24];

    /* Made ahead, since renewing and releasing have no way to report a failure. */
    pk_redis_batch take, look, renew, release;
} lease;

static plankey_status prepare(lease *self, const char *name) {
    pk_buffer text = {0};
    pk_digits digits;
    pk_span key = pk_redis_key(self->client, &text, pk_span_of(name), ":lease");
    pk_span life = pk_redis_number(&digits, (int64_t)self->client->settings.lease_ms);
    (void)snprintf(self->token, sizeof self->token, "%" PRIu64 " %s", pk_random(),
                   pk_this_process().text);
    PK_COMMAND(&self->take, PK_WORD("SET"), key, pk_span_of(self->token), PK_WORD("NX"),
               PK_WORD("PX"), life);
    PK_COMMAND(&self->look, PK_WORD("GET"), key);
    PK_COMMAND(&self->renew, PK_WORD("PEXPIRE"), key, life);
    PK_COMMAND(&self->release, PK_WORD("DEL"), key);
    bool failed = text.failed || self->look.request.failed || self->renew.request.failed ||
                  self->release.request.failed;
    pk_buffer_free(&text);
    return failed ? pk_no_memory() : PLANKEY_OK;
}

static void lease_free(lease *self) {
    pk_redis_batch_free(&self->take);
    pk_redis_batch_free(&self->look);
    pk_redis_batch_free(&self->renew);
    pk_redis_batch_free(&self->release);
    free(self);
}

/* Whether the reply to `look` shows that this process holds the lease. */
static bool is_own(const lease *self) {
    const redisReply *holder = pk_redis_reply(&self->look, 0);
    return holder->type == REDIS_REPLY_STRING &&
           pk_span_equal(pk_redis_text(holder), pk_span_of(self->token));
}

/* Renews the lease four times within its length, so that two renewals in a row may fail. A lease
 * that is gone, as after a restart of the server, is taken again. */
static void *keep_renewing(void *user) {
    lease *self = user;
    double period = (double)self->client->settings.lease_ms / 4000;
    for (double due = pk_clock() + period; !pk_worker_wait(&self->renewer, due);) {
        double now = pk_clock();
        pk_attempt attempt = {.deadline = now + fmin(period, self->client->remote.timeout)};
        if (pk_redis_try(self->client, &self->look, &attempt) == PLANKEY_OK) {
            (void)pk_redis_try(self->client, is_own(self) ? &self->renew : &self->take, &attempt);
        }
        due = now + period;
    }
    return NULL;
}

static plankey_status take(lease *self, const char *name) {
    PK_TRY(prepare(self, name));
    PK_TRY(pk_redis_run(self->client, &self->take));
    plankey_status status = pk_redis_expect_set(pk_redis_reply(&self->take, 0));
    /* An earlier try may have taken it, and lost only its reply. */
    if (status == PLANKEY_EXISTS && self->take.tries > 1) {
        PK_TRY(pk_redis_run(self->client, &self->look));
        status = is_own(self) ? PLANKEY_OK : status;
    }
    return status == PLANKEY_OK ? pk_worker_start(&self->renewer, keep_renewing, self) : status;
}

plankey_status pk_redis_lock(void *client, const char *name, void **out) {
    lease *self = calloc(1, sizeof *self);
    if (!self) {
        return pk_no_memory();
    }
    self->client = client;
    self->generation = pk_fork_generation();
    plankey_status status = pk_remote_report(&self->client->remote, take(self, name));
    if (status == PLANKEY_OK) {
        *out = self;
    } else {
        lease_free(self);
    }
    return status;
}

plankey_status pk_redis_holder(void *client, const char *name, plankey_bytes **out) {
    pk_buffer key = {0};
    pk_redis_batch look = {.optional = true};
    PK_COMMAND(&look, PK_WORD("GET"), pk_redis_key(client, &key, pk_span_of(name), ":lease"));
    const redisReply *value =
        pk_redis_run(client, &look) == PLANKEY_OK ? pk_redis_reply(&look, 0) : NULL;
    const char *space = value && value->type == REDIS_REPLY_STRING ? strchr(value->str, ' ') : NULL;
    plankey_status status =
        space ? plankey_bytes_new(space + 1, strlen(space + 1), out) : PLANKEY_MISS;
    pk_redis_batch_free(&look);
    pk_buffer_free(&key);
    return status;
}

void pk_redis_unlock(void *client, void *held) {
    (void)client;
    lease *self = held;
    /* In a forked child the renewing thread does not exist, its data may be half updated, and the
     * lease is the parent's. So the child touches none of it. */
    if (self->generation != pk_fork_generation()) {
        return;
    }
    pk_worker_raise(&self->renewer);
    pthread_join(self->renewer.thread, NULL);
    pk_worker_destroy(&self->renewer);
    /* If this fails, the lease lapses. A DEL that was sent again could end the next holder's. */
    self->release.optional = true;
    if (pk_redis_run(self->client, &self->look) == PLANKEY_OK && is_own(self)) {
        (void)pk_redis_run(self->client, &self->release);
    }
    lease_free(self);
}
