#include "store/redis/redis.h"

#include "base/error.h"
#include "base/system.h"
#include "store/redis/client.h"
#include "store/redis/lease.h"
#include "store/redis/listing.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct redis_store {
    pk_redis_client client; /* first, so that the store serves as a client */

    /* Hashes of a name and the hour, for the uses that this process has recorded. */
    _Atomic uint64_t recorded[256];
} redis_store;

/* The commands about one object. */
typedef struct request {
    pk_redis_client *client;
    pk_span name;
    pk_buffer keys[2];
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

/* Rides along with a read, once an hour for a name. XX leaves nothing behind on a miss, and the
 * reply is ignored, since a replica or a full server may still serve the read. */
static void record_use(redis_store *store, request *self) {
    int64_t now = pk_wall_clock();
    uint64_t mark = XXH3_64bits_withSeed(self->name.data, self->name.size, (uint64_t)now / 3600);
    if (atomic_exchange(&store->recorded[mark % PK_COUNT(store->recorded)], mark) != mark) {
        pk_digits digits;
        PK_COMMAND(&self->batch, PK_WORD("SET"), key_of(self, PK_REDIS_USED),
                   pk_redis_number(&digits, now), PK_WORD("XX"), PK_WORD("KEEPTTL"));
    }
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

static plankey_status store_get(void *store, const char *name, size_t limit, bool use,
                                plankey_bytes **out) {
    request self = {.client = store, .name = pk_span_of(name)};
    pk_digits last;
    bool partial = limit > 0 && limit < PLANKEY_MAX_BYTES;
    if (partial) {
        PK_COMMAND(&self.batch, PK_WORD("GETRANGE"), key_of(&self, ""), PK_WORD("0"),
                   pk_redis_number(&last, (int64_t)limit - 1));
    } else {
        PK_COMMAND(&self.batch, PK_WORD("GET"), key_of(&self, ""));
    }
    if (use) {
        record_use(store, &self);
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
    pk_digits digits[2];
    uint64_t ttl = self.client->settings.ttl_ms;
    pk_span px = pk_span_of(ttl ? "PX" : NULL);
    pk_span life = ttl ? pk_redis_number(&digits[0], (int64_t)ttl) : px;
    PK_COMMAND(&self.batch, PK_WORD("SET"), key_of(&self, ""), (pk_span){size ? data : "", size},
               PK_WORD("NX"), px, life);
    PK_COMMAND(&self.batch, PK_WORD("SET"), key_of(&self, PK_REDIS_USED),
               pk_redis_number(&digits[1], pk_wall_clock()), px, life);
    plankey_status status = send_request(&self);
    if (status == PLANKEY_OK) {
        status = pk_redis_expect_set(pk_redis_reply(&self.batch, 0));
    }
    return finish(&self, status);
}

static plankey_status store_remove(void *store, const char *name) {
    request self = {.client = store, .name = pk_span_of(name)};
    PK_COMMAND(&self.batch, PK_WORD("DEL"), key_of(&self, ""), key_of(&self, PK_REDIS_USED));
    plankey_status status = send_request(&self);
    if (status == PLANKEY_OK) {
        status = pk_redis_expect(pk_redis_reply(&self.batch, 0), REDIS_REPLY_INTEGER);
    }
    if (status == PLANKEY_OK && pk_redis_reply(&self.batch, 0)->integer == 0) {
        status = pk_fail(PLANKEY_MISS, "there is no such object");
    }
    return finish(&self, status);
}

static plankey_status read_totals(const pk_redis_batch *batch, int64_t *totals, size_t count) {
    /* A command that was refused says why in its own reply; EXEC says only that it gave up. */
    for (size_t i = 0; i + 1 < batch->count; i++) {
        PK_TRY(pk_redis_expect(pk_redis_reply(batch, i), REDIS_REPLY_STATUS));
    }
    const redisReply *values = pk_redis_reply(batch, batch->count - 1);
    PK_TRY(pk_redis_expect(values, REDIS_REPLY_ARRAY));
    for (size_t i = 0; i < count && i < values->elements; i++) {
        const redisReply *value = values->element[i];
        if (value->type == REDIS_REPLY_ERROR) {
            return pk_redis_expect(value, REDIS_REPLY_INTEGER);
        }
        totals[i] =
            value->type == REDIS_REPLY_STRING ? strtoll(value->str, NULL, 10) : value->integer;
    }
    return PLANKEY_OK;
}

/* The counters are the fields 0, 1, 2... of a hash. */
static plankey_status store_count(void *store, const char *name, const int64_t *deltas,
                                  int64_t *totals, size_t count) {
    request self = {.client = store, .name = pk_span_of(name), .batch.once = deltas != NULL};
    pk_span key = key_of(&self, ":count");
    PK_COMMAND(&self.batch, PK_WORD("MULTI"));
    for (size_t i = 0; i < count; i++) {
        pk_digits digits[2];
        pk_span field = pk_redis_number(&digits[0], (int64_t)i);
        if (deltas) {
            PK_COMMAND(&self.batch, PK_WORD("HINCRBY"), key, field,
                       pk_redis_number(&digits[1], deltas[i]));
        } else {
            PK_COMMAND(&self.batch, PK_WORD("HGET"), key, field);
        }
        totals[i] = 0;
    }
    PK_COMMAND(&self.batch, PK_WORD("EXEC"));
    plankey_status status = send_request(&self);
    return finish(&self, status == PLANKEY_OK ? read_totals(&self.batch, totals, count) : status);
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
};

plankey_status pk_redis_open(const char *url, pk_store *out) {
    redis_store *store = calloc(1, sizeof *store);
    if (!store) {
        return pk_no_memory();
    }
    plankey_status status = pk_redis_client_init(&store->client, url);
    if (status == PLANKEY_OK) {
        *out = (pk_store){&vtable, store};
    } else {
        store_close(store);
    }
    return status;
}
