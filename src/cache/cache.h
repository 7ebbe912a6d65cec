/* An open cache: its store and its settings. */
#ifndef PK_CACHE_CACHE_H
#define PK_CACHE_CACHE_H

#include "base/error.h"
#include "cache/counters.h"
#include "cache/naming.h"
#include "store/open.h"

#include <plankey/cache.h>

/* Nothing but the counters and what follows them changes after opening, which is what makes a cache
 * thread-safe. */
struct plankey_cache {
    plankey_store_vtable store;
    void *self;
    pk_store_traits traits;
    plankey_mode mode; /* for the modes "require" and "check", read-write */
    bool hits_required;
    bool checks;
    bool locks;
    uint64_t max_size;
    pk_buffer location;
    bool is_default;      /* whether no path or URL named the store */
    pk_buffer log_folder; /* where a relative PLANKEY_LOG started when the cache was opened */
    pk_buffer secret;
    char top_folder[PK_TOP_FOLDER_SIZE];
    pk_counters counters;

    /* With a store that has no counters, these decide when to measure the cache's size: the bytes
     * written since the last decision, and a running total of them that starts at random. */
    _Atomic uint64_t unmeasured;
    _Atomic uint64_t measure_phase;

    /* Hashes of an entry and the minute, for the saved contexts that were looked for. */
    _Atomic uint64_t looked_for[64];
};

/* The space that an object of this size takes up in the store. */
static inline uint64_t pk_cache_space(const plankey_cache *cache, uint64_t size) {
    uint64_t block = cache->traits.block;
    return block ? (size + block - 1) / block * block : size;
}

/* plankey_cache_open, with a way to open more kinds of URL. */
plankey_status pk_cache_open(const char *url, const plankey_cache_options *options,
                             const pk_store_opener *opener, plankey_cache **out);

/* Reads a mode by its name. `name` is the setting, for the error. */
plankey_status pk_parse_mode(const char *name, const char *text, plankey_mode *out);

/* For any mode but PLANKEY_MODE_DEFAULT. */
const char *pk_mode_name(plankey_mode mode);

/* An error unless the mode lets the cache change its store. */
plankey_status pk_cache_require_writable(const plankey_cache *cache);

#endif
