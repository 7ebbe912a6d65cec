#include "cache/listing.h"

#include "base/text.h"

typedef struct scan {
    const plankey_cache *cache;
    const pk_progress *progress;
    pk_name prefix;
    pk_buffer *out;
} scan;

static plankey_status collect(void *user, const char *name, uint64_t size, int64_t used) {
    scan *self = user;
    pk_place place;
    if (strncmp(name, self->prefix.text, strlen(self->prefix.text)) != 0 ||
        !pk_name_parse(self->cache->realm, name, &place)) {
        return PLANKEY_OK;
    }
    pk_listed listed = {place.key, !place.attachment, place.attachment, place.slot + 1, size, used};
    pk_buffer_append(self->out, &listed, sizeof listed);
    pk_progress_report(self->progress, PK_LENGTH(self->out, pk_listed), 0);
    return pk_buffer_status(self->out);
}

/* For items that each stand for one object. */
static int compare_objects(const void *a, const void *b) {
    const pk_listed *left = a;
    const pk_listed *right = b;
    int order = memcmp(&left->key, &right->key, sizeof left->key);
    return order ? order
                 : (int)((2 * left->end) + left->attachments) -
                       (int)((2 * right->end) + right->attachments);
}

int pk_listed_oldest_first(const void *a, const void *b) {
    const pk_listed *left = a;
    const pk_listed *right = b;
    if (left->used != right->used) {
        return left->used < right->used ? -1 : 1;
    }
    return memcmp(&left->key, &right->key, sizeof left->key);
}

int pk_listed_newest_first(const void *a, const void *b) {
    return pk_listed_oldest_first(b, a);
}

/* Turns one item an object, with repeats, into one item a key. */
static void merge(pk_buffer *list) {
    pk_listed *items = PK_ITEMS(list, pk_listed);
    size_t count = PK_LENGTH(list, pk_listed);
    size_t kept = 0;
    pk_listed last = {0};
    pk_buffer_sort(list, sizeof *items, compare_objects);
    for (size_t i = 0; i < count; i++) {
        bool repeat = compare_objects(&last, &items[i]) == 0;
        last = items[i];
        if (kept == 0 || memcmp(&items[kept - 1].key, &last.key, sizeof last.key) != 0) {
            items[kept++] = last;
            continue;
        }
        pk_listed *whole = &items[kept - 1];
        if (!repeat) {
            whole->size += last.size;
            whole->entries += last.entries;
            whole->attachments += last.attachments;
            whole->end = last.end;
        }
        whole->used = whole->used > items[i].used ? whole->used : items[i].used;
    }
    list->size = kept * sizeof *items;
}

static plankey_status lower_hex(const char *prefix, char out[PLANKEY_HEX_SIZE]) {
    size_t size = 0;
    for (; prefix && prefix[size]; size++) {
        int digit = pk_hex_digit(prefix[size]);
        if (digit < 0 || size == PLANKEY_HEX_SIZE - 1) {
            return pk_invalid(NULL, "a key is up to 64 hex digits, not \"%.80s\"", prefix);
        }
        out[size] = "0123456789abcdef"[digit];
    }
    out[size] = '\0';
    return PLANKEY_OK;
}

plankey_status pk_cache_scan(plankey_cache *cache, const char *prefix, const pk_progress *progress,
                             pk_buffer *out) {
    char hex[PLANKEY_HEX_SIZE];
    PK_TRY(lower_hex(prefix, hex));
    scan self = {cache, progress, pk_name_prefix(cache->realm, hex), out};
    plankey_bytes *cursor = NULL;
    plankey_status status = PLANKEY_OK;
    for (bool more = cache->mode != PLANKEY_MODE_OFF; more;) {
        plankey_bytes *next = NULL;
        status = cache->store.list(cache->self, self.prefix.text, cursor, collect, &self, &next);
        plankey_bytes_free(cursor);
        cursor = next;
        more = next && status == PLANKEY_OK;
    }
    plankey_bytes_free(cursor);
    merge(out);
    return status;
}

plankey_status plankey_cache_list(plankey_cache *cache, const char *prefix, plankey_list_fn visit,
                                  void *user) {
    pk_buffer list = {0};
    plankey_status status = pk_cache_scan(cache, prefix, NULL, &list);
    for (size_t i = 0; status == PLANKEY_OK && i < PK_LENGTH(&list, pk_listed); i++) {
        const pk_listed *listed = &PK_ITEMS(&list, pk_listed)[i];
        if (pk_listed_counts(listed)) {
            status = visit(user, &listed->key, listed->size, listed->used);
        }
    }
    pk_buffer_free(&list);
    return status;
}

plankey_status pk_cache_peek(plankey_cache *cache, const pk_listed *listed, pk_object *out) {
    plankey_status status = PLANKEY_MISS;
    *out = (pk_object){0};
    for (unsigned slot = 0; listed->entries && slot < listed->end; slot++) {
        plankey_status read =
            pk_cache_read(cache, &(pk_place){listed->key, slot, false}, PK_READ_HEADER, out);
        status = read == PLANKEY_MISS ? status : read;
        if (read != PLANKEY_MISS && read != PLANKEY_UNFIT) {
            break;
        }
    }
    return status;
}

plankey_status pk_cache_remove_object(plankey_cache *cache, const pk_place *place) {
    plankey_status status =
        cache->store.remove(cache->self, pk_name_object(cache->realm, place).text);
    return status == PLANKEY_MISS ? PLANKEY_OK : status;
}

/* The last slot goes first, so that being cut short leaves no gap. In each slot the attachment goes
 * first, or a new entry there could be left with the old one's. */
plankey_status pk_cache_remove_listed(plankey_cache *cache, const pk_listed *listed) {
    for (unsigned slot = listed->end; slot-- > 0;) {
        if (listed->attachments) {
            PK_TRY(pk_cache_remove_object(cache, &(pk_place){listed->key, slot, true}));
        }
        if (listed->entries) {
            PK_TRY(pk_cache_remove_object(cache, &(pk_place){listed->key, slot, false}));
        }
    }
    return PLANKEY_OK;
}

plankey_status pk_cache_remove_slots(plankey_cache *cache, const plankey_key *key, unsigned end) {
    return pk_cache_remove_listed(
        cache, &(pk_listed){.key = *key, .entries = end, .attachments = end, .end = end});
}

/* Asks for each name, since listing even one key may walk a whole remote store. It looks past a gap
 * of up to 8 slots, which is what release 1.0 leaves when it removes a key that has more. */
plankey_status plankey_cache_remove(plankey_cache *cache, const plankey_key *key) {
    enum { LONGEST_GAP = 8 };
    unsigned end = 0;
    PK_TRY(pk_cache_require_writable(cache));
    for (unsigned slot = 0; slot <= end + LONGEST_GAP && slot < PK_SLOTS; slot++) {
        pk_object object;
        plankey_status status =
            pk_cache_read(cache, &(pk_place){*key, slot, false}, PK_READ_HEADER, &object);
        plankey_bytes_free(object.bytes);
        if (status == PLANKEY_OK || status == PLANKEY_UNFIT) {
            end = slot + 1;
        } else if (status == PLANKEY_STORE) {
            /* What cannot be read may still be removable, and blocks its key until it is gone. */
            end = slot + LONGEST_GAP < PK_SLOTS ? slot + LONGEST_GAP : PK_SLOTS;
            break;
        } else if (status != PLANKEY_MISS) {
            return status;
        }
    }
    /* A crash may have left the first slot's attachment without its entry. */
    PK_TRY(end ? pk_cache_remove_slots(cache, key, end)
               : pk_cache_remove_object(cache, &(pk_place){*key, 0, true}));
    return end ? PLANKEY_OK : pk_fail(PLANKEY_MISS, "nothing is stored for this key");
}
