#include "cache/listing.h"

#include "base/system.h"
#include "base/text.h"
#include "cache/cards.h"

#include <math.h>

static void keep_first(void *first) {
    pk_error_keep(first, PLANKEY_STORE);
}

pk_progress pk_progress_keeping(pk_error *first) {
    return (pk_progress){.skipped = keep_first, .user = first};
}

static void report_skipped(const pk_progress *progress) {
    if (progress && progress->skipped) {
        progress->skipped(progress->user);
    }
}

plankey_status pk_step_over(plankey_cache *cache, const pk_progress *progress,
                            plankey_status status) {
    if (status != PLANKEY_STORE) {
        return status;
    }
    pk_error failure = {0};
    pk_error_keep(&failure, status);
    bool works = pk_cache_probe(cache) == PLANKEY_OK;
    pk_error_raise(&failure);
    if (works) {
        report_skipped(progress);
    }
    return works ? PLANKEY_OK : status;
}

bool pk_card_key(const char *name, plankey_key *out) {
    const char *rest = strstr(name, "/near-") ? strrchr(name, '/') + 1 : "";
    return strlen(rest) == PLANKEY_HEX_SIZE + sizeof(pk_card){0}.sketch &&
           pk_hex_decode(rest, PLANKEY_KEY_SIZE, out->bytes) && rest[PLANKEY_HEX_SIZE - 1] == '.';
}

typedef struct scan {
    plankey_cache *cache;
    pk_buffer *out;
    pk_names *carded;
} scan;

/* Adds an item for one object. Until `merge`, its `end` tells the objects of a key apart: twice the
 * slot, plus one for a saved context. */
static plankey_status collect(void *user, const char *name, uint64_t size, int64_t used) {
    scan *self = user;
    pk_place place;
    if (!pk_name_parse(self->cache->top_folder, name, &place)) {
        bool noted = self->carded && pk_card_key(name, &place.key);
        pk_span key = {(const char *)&place.key, sizeof place.key};
        return noted && pk_names_add(self->carded, key) == PLANKEY_NO_MEMORY ? PLANKEY_NO_MEMORY
                                                                             : PLANKEY_OK;
    }
    bool cleared = size == strlen(PK_CLEARED_TEXT);
    pk_listed listed = {place.key,
                        !cleared && !place.saved_context,
                        !cleared && place.saved_context,
                        cleared,
                        (2 * place.slot) + place.saved_context,
                        size,
                        pk_cache_space(self->cache, size),
                        used};
    pk_buffer_append(self->out, &listed, sizeof listed);
    return pk_buffer_status(self->out);
}

static int compare_objects(const void *a, const void *b) {
    const pk_listed *left = a;
    const pk_listed *right = b;
    int order = memcmp(&left->key, &right->key, sizeof left->key);
    return order ? order : (int)left->end - (int)right->end;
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

/* Merges the items for single objects, which may repeat, into one item for each key. */
static void merge(pk_buffer *list) {
    pk_listed *items = PK_ITEMS(list, pk_listed);
    size_t count = PK_LENGTH(list, pk_listed);
    size_t kept = 0;
    pk_listed last = {0};
    pk_buffer_sort(list, sizeof *items, compare_objects);
    for (size_t i = 0; i < count; i++) {
        bool repeat = i && compare_objects(&last, &items[i]) == 0;
        last = items[i];
        if (kept == 0 || !pk_same_key(&items[kept - 1].key, &last.key)) {
            items[kept++] = (pk_listed){.key = last.key};
        }
        pk_listed *whole = &items[kept - 1];
        if (!repeat) {
            whole->size += last.size;
            whole->space += last.space;
            whole->entries += last.entries;
            whole->saved_contexts += last.saved_contexts;
            whole->cleared += last.cleared;
            whole->end = (last.end / 2) + 1;
        }
        whole->used = whole->used > last.used ? whole->used : last.used;
    }
    list->size = kept * sizeof *items;
}

static plankey_status lower_hex(const char *prefix, char out[PLANKEY_HEX_SIZE]) {
    size_t size = 0;
    for (; prefix && prefix[size]; size++) {
        int digit = pk_hex_digit(prefix[size]);
        if (digit < 0 || size == PLANKEY_HEX_SIZE - 1) {
            return pk_invalid(NULL, "a key is up to 64 hex digits, not \"%s\"", prefix);
        }
        out[size] = "0123456789abcdef"[digit];
    }
    out[size] = '\0';
    return PLANKEY_OK;
}

typedef struct names {
    const char *prefix;
    pk_scan_limits *limits;
    const pk_progress *progress;
    plankey_store_visit_fn visit;
    void *user;
    size_t count;
} names;

static plankey_status pass_on(void *user, const char *name, uint64_t size, int64_t used) {
    names *self = user;
    if (strncmp(name, self->prefix, strlen(self->prefix)) != 0) {
        return PLANKEY_OK;
    }
    if (self->count == self->limits->objects ||
        (self->count % 256 == 255 && pk_clock() > self->limits->deadline)) {
        self->limits->reached = true;
        return PLANKEY_INTERRUPTED;
    }
    pk_progress_report(self->progress, ++self->count, 0);
    return self->visit(self->user, name, size, used);
}

plankey_status pk_cache_names(plankey_cache *cache, const char *prefix, pk_scan_limits *limits,
                              const pk_progress *progress, plankey_store_visit_fn visit,
                              void *user) {
    enum { MOST_FAILURES = 256 };
    names self = {prefix, limits, progress, visit, user, 0};
    plankey_bytes *cursor = NULL;
    plankey_status status = PLANKEY_OK;
    bool more = cache->mode != PLANKEY_MODE_OFF;
    for (size_t pages = 1, failures = 0; more; pages++) {
        plankey_bytes *next = NULL;
        status = cache->store.list(cache->self, prefix, cursor, pass_on, &self, &next);
        plankey_bytes_free(cursor);
        cursor = next;
        if (status == PLANKEY_STORE && next && ++failures < MOST_FAILURES) {
            report_skipped(progress);
            status = PLANKEY_OK;
        }
        more = next && status == PLANKEY_OK;
        if (more && (pages == limits->pages || pk_clock() > limits->deadline)) {
            limits->reached = true;
            more = false;
        }
    }
    plankey_bytes_free(cursor);
    return limits->reached ? PLANKEY_OK : status;
}

plankey_status pk_cache_scan(plankey_cache *cache, const char *prefix, const pk_progress *progress,
                             pk_buffer *out) {
    char hex[PLANKEY_HEX_SIZE];
    pk_scan_limits none = {SIZE_MAX, SIZE_MAX, INFINITY, false};
    PK_TRY(lower_hex(prefix, hex));
    return pk_cache_sample(cache, hex, &none, progress, out, NULL);
}

plankey_status pk_cache_sample(plankey_cache *cache, const char *hex, pk_scan_limits *limits,
                               const pk_progress *progress, pk_buffer *out, pk_names *carded) {
    plankey_status status = pk_cache_names(cache, pk_name_prefix(cache->top_folder, hex).text,
                                           limits, progress, collect, &(scan){cache, out, carded});
    merge(out);
    return status;
}

plankey_status plankey_cache_list(plankey_cache *cache, const char *prefix, plankey_list_fn visit,
                                  void *user) {
    PK_NEED(cache, visit);
    pk_buffer list = {0};
    pk_error skipped = {0};
    pk_progress progress = pk_progress_keeping(&skipped);
    plankey_status status = pk_cache_scan(cache, prefix, &progress, &list);
    for (size_t i = 0; status == PLANKEY_OK && i < PK_LENGTH(&list, pk_listed); i++) {
        const pk_listed *listed = &PK_ITEMS(&list, pk_listed)[i];
        if (pk_listed_counts(listed)) {
            status = visit(user, &listed->key, listed->size, listed->used);
        }
    }
    pk_buffer_free(&list);
    return status == PLANKEY_OK ? pk_error_raise(&skipped) : status;
}

uint64_t pk_listed_space(const plankey_cache *cache, const pk_buffer *list) {
    const pk_listed *items = PK_ITEMS(list, pk_listed);
    uint64_t space = 0;
    for (size_t i = 0; i < PK_LENGTH(list, pk_listed); i++) {
        bool new_folder = i == 0 || pk_listed_folder(&items[i]) != pk_listed_folder(&items[i - 1]);
        space += items[i].space + (new_folder ? cache->traits.block : 0);
    }
    return space;
}

plankey_status pk_cache_peek(plankey_cache *cache, const pk_listed *listed, pk_object *out) {
    pk_object_state state = PK_EMPTY;
    *out = (pk_object){0};
    for (unsigned slot = 0; listed->entries && slot < listed->end && state != PK_WHOLE; slot++) {
        plankey_bytes_free(out->bytes);
        PK_TRY(pk_cache_read(cache, &(pk_place){listed->key, slot, false}, PK_READ_HEADER, out));
        state = out->state == PK_WHOLE || out->state == PK_DAMAGED ? out->state : state;
    }
    out->state = state;
    return PLANKEY_OK;
}
