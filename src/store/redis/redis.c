#include "store/redis/redis.h"

#include "base/error.h"
#include "base/system.h"
#include "store/redis/client.h"
#include "store/redis/lease.h"
#include "store/redis/listing.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#define TOUCH_SECONDS 4

typedef struct redis_store {
    pk_redis_client client; /* first, so that a pointer to the store is also one to its client */

    /* Hashes of a name and the time, for the uses that this process has recorded. */
    _Atomic uint64_t recorded[256];
} redis_store;

/* The commands about one object. */
typedef struct request {
    pk_redis_client *client;
    pk_span name;
    pk_buffer keys[2]; /* the object's own, and the latest with a suffix */
    pk_redis_batch batch;
} request;

static pk_span key_of(request *self, const char *suffix) {
    return pk_redis_key(self->client, &self->keys[*suffix != '\0'], self->name, suffix);
}

static plankey_status send_request(request *self) {
    PK_TRY(pk_buffer_status(&self->keys[0]));
    PK_TRY(pk_buffer_status(&self->keys[1]));
    return pk_redis_run(self->client, &self->batch);
}

static plankey_status finish(request *self, plankey_status status) {
    pk_redis_batch_free(&self->batch);
    pk_buffer_free(&self->keys[0]);
    pk_buffer_free(&self->keys[1]);
    return pk_remote_report(&self->client->remote, status);
}

/* The words of a SET that make its key expire with the entries; NULL data if they never do. */
typedef struct expiry {
    pk_span word, time;
} expiry;

static expiry expiry_of(const request *self, pk_digits *digits) {
    uint64_t ttl = self->client->settings.ttl_ms;
    return ttl ? (expiry){PK_WORD("PX"), pk_redis_number(digits, (int64_t)ttl)}
               : (expiry){{NULL, 0}, {NULL, 0}};
}

static void add_time_of_use(request *self) {
    pk_digits digits[2];
    expiry life = expiry_of(self, &digits[0]);
    PK_COMMAND(&self->batch, PK_WORD("SET"), key_of(self, PK_REDIS_USED),
               pk_redis_number(&digits[1], pk_wall_clock()), life.word, life.time);
}

/* Starts the life of an entry and its saved context anew. `condition` has NULL data for none. */
static void add_renewal(request *self, pk_span condition) {
    pk_digits digits;
    expiry life = expiry_of(self, &digits);
    if (life.time.data) {
        PK_COMMAND(&self->batch, PK_WORD("PEXPIRE"), key_of(self, ""), life.time, condition);
        PK_COMMAND(&self->batch, PK_WORD("PEXPIRE"), key_of(self, ".context"), life.time,
                   condition);
    }
}

/* Records the time of use, at most every few seconds for one name. Writing that key also keeps the
 * server from evicting it, and restores it if it was evicted. A replica or a full server refuses,
 * which does no harm. */
static void store_touch(void *user, const char *name) {
    redis_store *store = user;
    request self = {.client = user, .name = pk_span_of(name), .batch.optional = true};
    double ttl = (double)self.client->settings.ttl_ms / 1000;
    double period = ttl > 0 ? fmin(ttl / 10, TOUCH_SECONDS) : TOUCH_SECONDS;
    uint64_t mark = XXH3_64bits_withSeed(name, self.name.size, (uint64_t)(pk_clock() / period));
    if (atomic_exchange(&store->recorded[mark % PK_COUNT(store->recorded)], mark) == mark) {
        return;
    }
    /* With GT, a reader's short ttl cuts no other writer's entry short. Redis 6 refuses the word.
     */
    add_renewal(&self, PK_WORD("GT"));
    add_time_of_use(&self);
    plankey_status status = send_request(&self);
    if (status == PLANKEY_OK && ttl > 0 &&
        pk_redis_is_error(pk_redis_reply(&self.batch, 0), "ERR")) {
        pk_redis_batch_free(&self.batch);
        add_renewal(&self, (pk_span){NULL, 0});
        status = send_request(&self);
    }
    (void)finish(&self, status);
}

static plankey_status take_value(const redisReply *reply, size_t limit, plankey_bytes **out) {
    if (reply->type == REDIS_REPLY_NIL) {
        return pk_fail(PLANKEY_MISS, "there is no such object");
    }
    /* Something that is not a string holds the name, which to the cache is damage. */
    if (pk_redis_is_error(reply, "WRONGTYPE")) {
        return plankey_bytes_new(NULL, 0, out);
    }
    PK_TRY(pk_redis_expect(reply, REDIS_REPLY_STRING));
    return plankey_bytes_new(reply->str, reply->len < limit ? reply->len : limit, out);
}

static plankey_status store_get(void *store, const char *name, size_t limit, bool reserved,
                                plankey_bytes **out) {
    request self = {.client = store, .name = pk_span_of(name)};
    pk_digits last;
    (void)reserved;
    bool partial = limit > 0 && limit < PLANKEY_MAX_BYTES;
    if (partial) {
        PK_COMMAND(&self.batch, PK_WORD("GETRANGE"), key_of(&self, ""), PK_WORD("0"),
                   pk_redis_number(&last, (int64_t)limit - 1));
    } else {
        PK_COMMAND(&self.batch, PK_WORD("GET"), key_of(&self, ""));
    }
    plankey_status status = send_request(&self);
    if (status == PLANKEY_OK && partial && pk_redis_reply(&self.batch, 0)->len == 0) {
        /* GETRANGE cannot tell an empty object from none. */
        pk_redis_batch_free(&self.batch);
        PK_COMMAND(&self.batch, PK_WORD("GET"), key_of(&self, ""));
        status = send_request(&self);
    }
    if (status == PLANKEY_OK) {
        status = take_value(pk_redis_reply(&self.batch, 0), limit, out);
    }
    return finish(&self, status);
}

static plankey_status store_put(void *store, const char *name, const void *data, size_t size) {
    request self = {.client = store, .name = pk_span_of(name)};
    pk_digits digits;
    expiry life = expiry_of(&self, &digits);
    PK_COMMAND(&self.batch, PK_WORD("SET"), key_of(&self, ""), (pk_span){size ? data : "", size},
               PK_WORD("NX"), life.word, life.time);
    add_time_of_use(&self);
    plankey_status status = send_request(&self);
    if (status == PLANKEY_OK) {
        status = pk_redis_expect_set(pk_redis_reply(&self.batch, 0));
    }
    return finish(&self, status);
}

static plankey_status store_remove(void *store, const char *name) {
    request self = {.client = store, .name = pk_span_of(name)};
    /* Two commands, since a cluster refuses one command on two keys, even with a single shard. */
    PK_COMMAND(&self.batch, PK_WORD("DEL"), key_of(&self, ""));
    PK_COMMAND(&self.batch, PK_WORD("DEL"), key_of(&self, PK_REDIS_USED));
    plankey_status status = send_request(&self);
    if (status == PLANKEY_OK) {
        status = pk_redis_expect(pk_redis_reply(&self.batch, 0), REDIS_REPLY_INTEGER);
    }
    if (status == PLANKEY_OK && pk_redis_reply(&self.batch, 0)->integer == 0) {
        status = pk_fail(PLANKEY_MISS, "there is no such object");
    }
    return finish(&self, status);
}

/* A key that is not a string reads as empty, as in store_get. */
#define REPLACE                                                                                    \
    "local start = redis.pcall('GETRANGE', KEYS[1], 0, ARGV[1] - 1) "                              \
    "if type(start) ~= 'string' then start = '' end "                                              \
    "return start == ARGV[2] and redis.call('SET', KEYS[1], ARGV[3], 'XX', 'KEEPTTL')"

static plankey_status store_replace(void *store, const char *name, size_t limit,
                                    const plankey_bytes *old, const void *data, size_t size) {
    request self = {.client = store, .name = pk_span_of(name)};
    pk_digits digits;
    PK_COMMAND(&self.batch, PK_WORD("EVAL"), PK_WORD(REPLACE), PK_WORD("1"), key_of(&self, ""),
               pk_redis_number(&digits, (int64_t)limit), pk_bytes_span(old), (pk_span){data, size});
    plankey_status status = send_request(&self);
    if (status == PLANKEY_OK) {
        status = pk_redis_expect_set(pk_redis_reply(&self.batch, 0));
    }
    return finish(&self, status == PLANKEY_EXISTS ? PLANKEY_MISS : status);
}

static plankey_status read_totals(const pk_redis_batch *batch, int64_t *totals) {
    for (size_t i = 0; i < batch->count; i++) {
        const redisReply *value = pk_redis_reply(batch, i);
        if (value->type == REDIS_REPLY_ERROR) {
            return pk_redis_expect(value, REDIS_REPLY_INTEGER);
        }
        totals[i] =
            value->type == REDIS_REPLY_STRING ? strtoll(value->str, NULL, 10) : value->integer;
    }
    return PLANKEY_OK;
}

/* The counters are the fields 0, 1, 2... of a hash. They are not in a transaction, since a full
 * server refuses even reads there. An addition whose reply is lost must not be sent again. */
static plankey_status store_count(void *store, const char *name, const int64_t *deltas,
                                  int64_t *totals, size_t count) {
    request self = {.client = store, .name = pk_span_of(name), .batch.optional = true};
    pk_span key = key_of(&self, ":count");
    for (size_t i = 0; i < count; i++) {
        pk_digits digits[2];
        pk_span field = pk_redis_number(&digits[0], (int64_t)i);
        if (deltas && deltas[i]) {
            PK_COMMAND(&self.batch, PK_WORD("HINCRBY"), key, field,
                       pk_redis_number(&digits[1], deltas[i]));
        } else {
            PK_COMMAND(&self.batch, PK_WORD("HGET"), key, field);
        }
        totals[i] = 0;
    }
    plankey_status status = send_request(&self);
    return finish(&self, status == PLANKEY_OK ? read_totals(&self.batch, totals) : status);
}

static void store_set_timeout(void *store, double seconds) {
    ((pk_redis_client *)store)->remote.timeout = seconds;
}

static void store_close(void *store) {
    pk_redis_client_free(store);
    free(store);
}

static const plankey_store_vtable vtable = {
    .size = sizeof vtable,
    .get = store_get,
    .put = store_put,
    .remove = store_remove,
    .list = pk_redis_list,
    .lock = pk_redis_lock,
    .unlock = pk_redis_unlock,
    .count = store_count,
    .set_timeout = store_set_timeout,
    .close = store_close,
    .poll_ms = 1000, /* 256 waiters then send under 1,000 requests a second, arrival included */
    .holder = pk_redis_holder,
    .touch = store_touch,
    .replace = store_replace,
};

plankey_status pk_redis_open(const char *url, pk_interrupt interrupt, pk_store *out) {
    redis_store *store = calloc(1, sizeof *store);
    if (!store) {
        return pk_no_memory();
    }
    plankey_status status = pk_redis_client_init(&store->client, url);
    if (status == PLANKEY_OK) {
        store->client.remote.interrupt = interrupt;
        *out = (pk_store){&vtable,
                          store,
                          {.use_lag = TOUCH_SECONDS, .expires = store->client.settings.ttl_ms > 0}};
    } else {
        store_close(store);
    }
    return status;
}
