/* What a cache holds, by key. */
#ifndef PK_CACHE_LISTING_H
#define PK_CACHE_LISTING_H

#include "cache/cache.h"

typedef struct pk_listed {
    plankey_key key;
    unsigned entries; /* 0 if only attachments are left */
    unsigned attachments;
    unsigned end; /* one past the last slot that has either */
    uint64_t size;
    int64_t used; /* 0 if the store cannot tell */
} pk_listed;

/* Whether users see it as an entry. A request only leads to one. */
static inline bool pk_listed_counts(const pk_listed *listed) {
    return listed->entries && !pk_is_request_key(&listed->key);
}

/* For sorting by last use. */
int pk_listed_newest_first(const void *a, const void *b);
int pk_listed_oldest_first(const void *a, const void *b);

/* Told how far long work has come. `total` is 0 while it is unknown. */
typedef struct pk_progress {
    void (*report)(void *user, size_t done, size_t total);
    void *user;
} pk_progress;

static inline void pk_progress_report(const pk_progress *progress, size_t done, size_t total) {
    if (progress) {
        progress->report(progress->user, done, total);
    }
}

/* Fills `out` with a pk_listed for each key that starts with `prefix`, in order. Objects that are
 * not this cache's are left out. `prefix` and `progress` may be NULL. */
plankey_status pk_cache_scan(plankey_cache *cache, const char *prefix, const pk_progress *progress,
                             pk_buffer *out);

/* The header of the key's first readable entry; PLANKEY_MISS or PLANKEY_UNFIT if it has none. */
plankey_status pk_cache_peek(plankey_cache *cache, const pk_listed *listed, pk_object *out);

/* Removes one object, if it is there. */
plankey_status pk_cache_remove_object(plankey_cache *cache, const pk_place *place);

/* Removes the entries and attachments of a key's slots below `end`. */
plankey_status pk_cache_remove_slots(plankey_cache *cache, const plankey_key *key, unsigned end);
plankey_status pk_cache_remove_listed(plankey_cache *cache, const pk_listed *listed);

#endif
