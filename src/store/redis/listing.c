#include "store/redis/listing.h"

#include "base/error.h"
#include "store/redis/client.h"

#include <stdlib.h>

typedef struct page {
    pk_redis_client *client;
    pk_buffer key;
    pk_redis_batch scan;
    pk_buffer names;        /* of const char *, which point into the scan's reply */
    pk_redis_batch details; /* STRLEN and GET for each name */
} page;

static plankey_status scan(page *self, const char *prefix, const plankey_bytes *cursor) {
    pk_span start = pk_redis_key(self->client, &self->key, pk_span_of(prefix), "");
    pk_buffer pattern = {0};
    for (size_t i = 0; i < start.size; i++) {
        pk_buffer_puts(&pattern, strchr("*?[]\\", start.data[i]) ? "\\" : "");
        pk_buffer_append(&pattern, &start.data[i], 1);
    }
    pk_buffer_puts(&pattern, "*");
    PK_COMMAND(&self->scan, PK_WORD("SCAN"), cursor ? pk_bytes_span(cursor) : PK_WORD("0"),
               PK_WORD("MATCH"), pk_buffer_span(&pattern), PK_WORD("COUNT"), PK_WORD("1000"));
    self->scan.request.failed |= pattern.failed || self->key.failed;
    pk_buffer_free(&pattern);
    PK_TRY(pk_redis_run(self->client, &self->scan));

    const redisReply *reply = pk_redis_reply(&self->scan, 0);
    PK_TRY(pk_redis_expect(reply, REDIS_REPLY_ARRAY));
    if (reply->elements != 2) {
        return pk_fail(PLANKEY_STORE, "the server sent a malformed listing");
    }
    PK_TRY(pk_redis_expect(reply->element[0], REDIS_REPLY_STRING));
    return pk_redis_expect(reply->element[1], REDIS_REPLY_ARRAY);
}

/* The object's name, or NULL for a lease, a counter, a time of use or someone else's key. */
static const char *name_of(const pk_redis_client *client, const redisReply *key) {
    size_t skip = pk_span_of(client->settings.prefix).size;
    if (key->type != REDIS_REPLY_STRING || key->len <= skip) {
        return NULL;
    }
    const char *name = key->str + skip;
    return strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789./-") == key->len - skip ? name : NULL;
}

static plankey_status fetch_details(page *self, const redisReply *keys) {
    for (size_t i = 0; i < keys->elements; i++) {
        const char *name = name_of(self->client, keys->element[i]);
        if (name) {
            pk_buffer_append(&self->names, (const void *)&name, sizeof name);
            PK_COMMAND(&self->details, PK_WORD("STRLEN"), pk_redis_text(keys->element[i]));
            PK_COMMAND(&self->details, PK_WORD("GET"),
                       pk_redis_key(self->client, &self->key, pk_span_of(name), PK_REDIS_USED));
        }
    }
    PK_TRY(pk_buffer_status(&self->names));
    PK_TRY(pk_buffer_status(&self->key));
    return self->details.count ? pk_redis_run(self->client, &self->details) : PLANKEY_OK;
}

static plankey_status visit_page(const page *self, plankey_store_visit_fn visit, void *user) {
    for (size_t i = 0; i < PK_LENGTH(&self->names, const char *); i++) {
        const redisReply *size = pk_redis_reply(&self->details, 2 * i);
        const redisReply *used = pk_redis_reply(&self->details, (2 * i) + 1);
        if (!pk_redis_is_error(size, "WRONGTYPE")) {
            PK_TRY(pk_remote_report(&self->client->remote,
                                    pk_redis_expect(size, REDIS_REPLY_INTEGER)));
        }
        int64_t when = used->type == REDIS_REPLY_STRING ? strtoll(used->str, NULL, 10) : 0;
        PK_TRY(visit(user, PK_ITEMS(&self->names, const char *)[i],
                     size->integer > 0 ? (uint64_t)size->integer : 0, when > 0 ? when : 0));
    }
    return PLANKEY_OK;
}

static plankey_status list_page(page *self, const char *prefix, const plankey_bytes *cursor,
                                plankey_store_visit_fn visit, void *user, plankey_bytes **next) {
    const pk_remote *remote = &self->client->remote;
    PK_TRY(pk_remote_report(remote, scan(self, prefix, cursor)));
    const redisReply *reply = pk_redis_reply(&self->scan, 0);
    PK_TRY(pk_remote_report(remote, fetch_details(self, reply->element[1])));
    PK_TRY(visit_page(self, visit, user));
    pk_span following = pk_redis_text(reply->element[0]);
    return pk_span_equal(following, PK_WORD("0"))
               ? PLANKEY_OK
               : plankey_bytes_new(following.data, following.size, next);
}

plankey_status pk_redis_list(void *client, const char *prefix, const plankey_bytes *cursor,
                             plankey_store_visit_fn visit, void *user, plankey_bytes **next) {
    page self = {.client = client};
    plankey_status status = list_page(&self, prefix, cursor, visit, user, next);
    pk_redis_batch_free(&self.details);
    pk_redis_batch_free(&self.scan);
    pk_buffer_free(&self.names);
    pk_buffer_free(&self.key);
    return status;
}
