#include "store/redis/batch.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdio.h>

void pk_redis_batch_add(pk_redis_batch *batch, const pk_span *words, size_t count) {
    size_t present = 0;
    for (size_t i = 0; i < count; i++) {
        present += words[i].data != NULL;
    }
    pk_buffer_printf(&batch->request, "*%zu\r\n", present);
    for (size_t i = 0; i < count; i++) {
        if (words[i].data) {
            pk_buffer_printf(&batch->request, "$%zu\r\n", words[i].size);
            pk_buffer_append(&batch->request, words[i].data, words[i].size);
            pk_buffer_append(&batch->request, "\r\n", 2);
        }
    }
    batch->count++;
}

pk_span pk_redis_number(pk_digits *digits, int64_t number) {
    snprintf(digits->text, sizeof digits->text, "%" PRId64, number);
    return pk_span_of(digits->text);
}

bool pk_redis_is_error(const redisReply *reply, const char *code) {
    return reply->type == REDIS_REPLY_ERROR &&
           pk_span_equal((pk_span){reply->str, strcspn(reply->str, " ")}, pk_span_of(code));
}

plankey_status pk_redis_expect(const redisReply *reply, int type) {
    if (reply->type == type) {
        return PLANKEY_OK;
    }
    if (pk_redis_is_error(reply, "MOVED")) {
        return pk_fail(PLANKEY_STORE, "the server is part of a Redis Cluster, which plankey cannot "
                                      "use; name a single server");
    }
    if (pk_redis_is_error(reply, "NOPERM")) {
        return pk_fail(PLANKEY_STORE,
                       "the server refused: %.*s; plankey's docs/stores.md lists the commands "
                       "that an account needs",
                       PK_SPAN_ARGS(pk_redis_text(reply)));
    }
    if (reply->type == REDIS_REPLY_ERROR) {
        return pk_fail(PLANKEY_STORE, "the server refused: %.*s",
                       PK_SPAN_ARGS(pk_redis_text(reply)));
    }
    return pk_fail(PLANKEY_STORE, "the server sent a reply of the wrong type");
}

plankey_status pk_redis_expect_set(const redisReply *reply) {
    return reply->type == REDIS_REPLY_NIL ? pk_fail(PLANKEY_EXISTS, "the name is taken")
                                          : pk_redis_expect(reply, REDIS_REPLY_STATUS);
}

void pk_redis_batch_drop_replies(pk_redis_batch *batch) {
    for (size_t i = 0; i < PK_LENGTH(&batch->replies, redisReply *); i++) {
        freeReplyObject(PK_ITEMS(&batch->replies, redisReply *)[i]);
    }
    pk_buffer_clear(&batch->replies);
}

void pk_redis_batch_free(pk_redis_batch *batch) {
    pk_redis_batch_drop_replies(batch);
    pk_buffer_free(&batch->replies);
    pk_buffer_free(&batch->request);
    *batch = (pk_redis_batch){0};
}
