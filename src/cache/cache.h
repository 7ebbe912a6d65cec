/* The cache, as the planner and the front ends see it. */
#ifndef PK_CACHE_CACHE_H
#define PK_CACHE_CACHE_H

#include "base/error.h"
#include "cache/counters.h"
#include "cache/entry.h"
#include "store/open.h"

#include <plankey/cache.h>

/* Nothing but the counters and what follows them changes after opening, which is what makes a cache
 * thread-safe. */
struct plankey_cache {
    plankey_store_vtable store;
    void *self;
    plankey_mode mode; /* for the mode "require", read-write */
    bool hits_required;
    bool locks;
    uint64_t max_size;
    pk_buffer location;
    pk_buffer secret;
    char realm[PK_REALM_SIZE];
    pk_counters counters;

    /* For a store without counters: the bytes written since the last check of the cache's size, and
     * before that, from a random start. */
    _Atomic uint64_t unmeasured;
    _Atomic uint64_t measure_phase;
};

/* plankey_cache_open, with a way to open more kinds of URL. */
plankey_status pk_cache_open(const char *url, const plankey_cache_options *options,
                             const pk_store_opener *opener, plankey_cache **out);

/* Reads a mode by its name. `name` is the setting, for the error. */
plankey_status pk_parse_mode(const char *name, const char *text, plankey_mode *out);

/* An error unless the mode lets the cache change its store. */
plankey_status pk_cache_require_writable(const plankey_cache *cache);

/* What a new entry keeps beside its payload. Each may stay NULL. */
typedef struct pk_extras {
    plankey_bytes *parts;
    plankey_bytes *lists;
    plankey_bytes *limits;
    plankey_bytes *attachment;
} pk_extras;

/* A call's options, with what only this project's own layers may set. */
typedef struct pk_call {
    plankey_call_options options;

    const char *kind;          /* of a new entry; "bytes" if NULL */
    const plankey_key *source; /* the key that a new entry leads to, or NULL */

    /* Leave a miss out of the statistics, because another look-up follows. */
    bool uncounted_miss;

    /* Leave statistics and times of last use alone, because the call only inspects. */
    bool inspecting;

    /* Judges a payload before options.accept does. `stored` is its entry, or NULL if it is fresh.
     */
    plankey_status (*check)(void *self, pk_span payload, const pk_entry *stored);

    /* Called only if the call gets to publish. */
    plankey_status (*describe)(void *self, pk_extras *out);
    void *self;
} pk_call;

/* Checks and copies a caller's options, which may be NULL, and zeroes the rest. */
plankey_status pk_call_init(pk_call *call, const plankey_call_options *options);

/* The public calls of the same names. */
plankey_status pk_cache_get(plankey_cache *cache, const plankey_key *key, const pk_call *call,
                            plankey_result **out);
plankey_status pk_cache_put(plankey_cache *cache, const plankey_key *key, pk_span payload,
                            const pk_call *call, plankey_result **out);
plankey_status pk_cache_get_or_compute(plankey_cache *cache, const plankey_key *key,
                                       plankey_compute_fn compute, void *user, const pk_call *call,
                                       plankey_result **out);

/* Sets the error of a miss in the mode "require", and returns PLANKEY_MISS. */
plankey_status pk_required_miss(const plankey_key *key, const char *why);

#endif
