/* Statistics and eviction. Both are safe while other processes use the cache. If a part of the
 * store cannot be read or removed, they do the rest, fill in the struct, and return PLANKEY_STORE.
 */
#ifndef PLANKEY_MANAGE_H
#define PLANKEY_MANAGE_H

#include <plankey/cache.h>

/* Set `size`; the call fills the rest. */
typedef struct plankey_stats {
    size_t size;       /* sizeof(plankey_stats) */
    uint64_t entries;  /* keys */
    uint64_t bytes;    /* for a directory, of disk: whole blocks of 4 KiB */
    uint64_t max_size; /* UINT64_MAX for none */

    /* Across all processes; a process reports within seconds while busy, and when it closes the
     * cache. `counted` is false for a store that keeps no counters. */
    bool counted;
    uint64_t hits;
    uint64_t misses;
    uint64_t damaged; /* times that a reader met a damaged entry */
    double seconds_saved;
    uint64_t unstored; /* the misses whose result was not stored */
    uint64_t
        bypasses; /* calls that went without the cache, and said so with plankey_cache_report */
} plankey_stats;

/* Fills in `stats`. It lists the whole cache. */
PLANKEY_API plankey_status plankey_cache_stats(plankey_cache *cache, plankey_stats *stats);

/* What one call did. The calls that take a planner report themselves. An adapter that also bypasses
 * the cache, or spends time around the call, sets `reports_itself` and reports each call here. */
typedef struct plankey_report {
    size_t size;         /* sizeof(plankey_report) */
    const char *outcome; /* "hit", "miss", "bypass", "pin", "agrees" or "differs" */
    const char *planner; /* this and the next three may be NULL */
    const char *label;
    const char *reason;
    const plankey_key *key;
    double seconds; /* that the call took */
    double seconds_saved;
    bool enumerated; /* whether it had to build the context of its request */
    bool stored;     /* whether a miss left a plan in the cache */
    bool failed; /* whether it ended in an error, such as a refused pin or a miss under "require" */
} plankey_report;

/* Counts a bypass in `cache`, which may be NULL, and appends a line with its secrets masked to the
 * file that PLANKEY_LOG names, if any. Returns PLANKEY_STORE if that cannot be written. */
PLANKEY_API plankey_status plankey_cache_report(plankey_cache *cache, const plankey_report *report);

/* Set `size` and the limits; the call fills the rest. */
typedef struct plankey_gc {
    size_t size;            /* sizeof(plankey_gc) */
    uint64_t max_size;      /* default: the cache's own. 1 removes every entry */
    double max_age_seconds; /* since the last use; default none */

    /* What the call removed, and what the cache holds afterwards. */
    uint64_t removed_entries;
    uint64_t removed_bytes;
    uint64_t removed_leftovers; /* temporary and lock files of dead processes */
    uint64_t kept_entries;
    uint64_t kept_bytes;
} plankey_gc;

/* Removes the least recently used keys until the limits in `gc` hold, and fills in what it did.
 * No key goes for its age if its last use may lie within the limit: a directory records uses to the
 * hour, and an object store not at all. Only plankey's own objects are ever removed, and only those
 * of this format version and secret. */
PLANKEY_API plankey_status plankey_cache_gc(plankey_cache *cache, plankey_gc *gc);

#endif
