/* What a cache holds, by key. */
#ifndef PK_CACHE_LISTING_H
#define PK_CACHE_LISTING_H

#include "cache/objects.h"
#include "key/names.h"

typedef struct pk_listed {
    plankey_key key;
    unsigned entries;
    unsigned saved_contexts;
    unsigned cleared; /* objects of either kind that a repair has cleared */
    unsigned end;     /* one past the last slot that has any of the three */
    uint64_t size;
    uint64_t space; /* that its objects take up in the store */
    int64_t used;   /* 0 if the store cannot tell */
} pk_listed;

/* Whether users see it as an entry. Requests lead to those, and variants belong to them. */
static inline bool pk_listed_counts(const pk_listed *listed) {
    return listed->entries && pk_role_of(&listed->key) == PK_KEY_PLAIN;
}

/* The keys that start with one byte share a folder. */
static inline uint8_t pk_listed_folder(const pk_listed *listed) {
    return listed->key.bytes[0];
}

/* What the keys of a listing take up in the store, with their folders. Size limits count this. */
uint64_t pk_listed_space(const plankey_cache *cache, const pk_buffer *list);

/* For sorting by last use. */
int pk_listed_newest_first(const void *a, const void *b);
int pk_listed_oldest_first(const void *a, const void *b);

/* Follows work that goes through a cache. Either function may be NULL, and so may a pk_progress *.
 */
typedef struct pk_progress {
    /* Told how far the work has come. `total` is 0 while it is unknown. */
    void (*report)(void *user, size_t done, size_t total);

    /* Told of each failure that the work steps over, which is this thread's error. */
    void (*skipped)(void *user);
    void *user;
} pk_progress;

static inline void pk_progress_report(const pk_progress *progress, size_t done, size_t total) {
    if (progress && progress->report) {
        progress->report(progress->user, done, total);
    }
}

/* A pk_progress that keeps the first failure that is stepped over, to be raised at the end. */
pk_progress pk_progress_keeping(pk_error *first);

/* Returns `status`, unless it is the failure of one object in a store that otherwise works. That is
 * reported to `progress`, and gives PLANKEY_OK. */
plankey_status pk_step_over(plankey_cache *cache, const pk_progress *progress,
                            plankey_status status);

/* Fills `out` with a pk_listed for each key that starts with `prefix`, in order. Objects that are
 * not this cache's are left out. `prefix` may be NULL. */
plankey_status pk_cache_scan(plankey_cache *cache, const char *prefix, const pk_progress *progress,
                             pk_buffer *out);

/* Where a listing stops, whichever comes first. */
typedef struct pk_scan_limits {
    size_t objects;
    size_t pages;
    double deadline; /* on pk_clock */
    bool reached;    /* set if it stopped at one of them */
} pk_scan_limits;

/* Whether this is the name of a card, and if so of which key. */
bool pk_card_key(const char *name, plankey_key *out);

/* Visits the names that start with `prefix`, in any order and perhaps with repeats. */
plankey_status pk_cache_names(plankey_cache *cache, const char *prefix, pk_scan_limits *limits,
                              const pk_progress *progress, plankey_store_visit_fn visit,
                              void *user);

/* pk_cache_scan of whichever objects the store gives first. `hex` is in lower case. `carded`,
 * unless it is NULL, gets the keys whose cards were among them. */
plankey_status pk_cache_sample(plankey_cache *cache, const char *hex, pk_scan_limits *limits,
                               const pk_progress *progress, pk_buffer *out, pk_names *carded);

/* The header of the key's first whole entry. Without one, the state is damaged if any slot is, and
 * else empty. Free `bytes` either way. */
plankey_status pk_cache_peek(plankey_cache *cache, const pk_listed *listed, pk_object *out);

#endif
