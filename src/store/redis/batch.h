/* Commands that travel in one round trip, and their replies. */
#ifndef PK_STORE_REDIS_BATCH_H
#define PK_STORE_REDIS_BATCH_H

#include "base/buffer.h"

#include <hiredis/hiredis.h>

/* Zero is an empty batch. A failed allocation sticks until it is sent. */
typedef struct pk_redis_batch {
    pk_buffer request;
    size_t count;
    pk_buffer replies; /* of redisReply *, one for each command */
    bool optional;     /* a job can do without it, so it is tried once and starts no pause */
    unsigned tries;
} pk_redis_batch;

/* Words whose data is NULL are left out. */
void pk_redis_batch_add(pk_redis_batch *batch, const pk_span *words, size_t count);

#define PK_WORD(literal) ((pk_span){"" literal, sizeof(literal) - 1})
#define PK_COMMAND(batch, ...)                                                                     \
    pk_redis_batch_add((batch), (const pk_span[]){__VA_ARGS__},                                    \
                       sizeof((const pk_span[]){__VA_ARGS__}) / sizeof(pk_span))

typedef struct pk_digits {
    char text[24];
} pk_digits;

/* `number` as a word, which points into `digits`. */
pk_span pk_redis_number(pk_digits *digits, int64_t number);

static inline const redisReply *pk_redis_reply(const pk_redis_batch *batch, size_t index) {
    return PK_ITEMS(&batch->replies, redisReply *)[index];
}

static inline pk_span pk_redis_text(const redisReply *reply) {
    return (pk_span){reply->str, reply->len};
}

/* Whether the reply is an error with this code, such as "OOM". */
bool pk_redis_is_error(const redisReply *reply, const char *code);

/* PLANKEY_STORE, with the server's words if it sent an error, unless the reply has this type. */
plankey_status pk_redis_expect(const redisReply *reply, int type);

/* Of SET NX: PLANKEY_OK or PLANKEY_EXISTS, or a failure. */
plankey_status pk_redis_expect_set(const redisReply *reply);

void pk_redis_batch_drop_replies(pk_redis_batch *batch);
void pk_redis_batch_free(pk_redis_batch *batch);

#endif
