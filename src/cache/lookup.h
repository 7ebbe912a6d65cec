/* The one rule for a key's slots: serve the first that is whole and accepted, and publish in the
 * first that is empty. At an entry whose conditions the caller does not meet, go on under a variant
 * of the key, which is made from the caller's own digests for those conditions.
 *
 * So equal callers take one path, and it does not grow with the number of variants: a further step
 * is needed only where two callers agree on all the names that they have met so far. */
#ifndef PK_CACHE_LOOKUP_H
#define PK_CACHE_LOOKUP_H

#include "cache/objects.h"
#include "cache/result.h"

/* These bound what a look-up reads. A writer that finds this many slots of no use under one key
 * empties them, and one that would need more variants on its path removes them all. */
enum { PK_MAX_PASSED = 64, PK_MAX_VARIANTS = 8 };

/* Why a slot was passed over, from the least weighty cause up. */
typedef enum pk_passing {
    PK_PASSED_NONE,
    PK_PASSED_CHANGED,
    PK_PASSED_DAMAGED,
    PK_PASSED_REFUSED
} pk_passing;

/* One call's search through the slots of a key. */
typedef struct pk_lookup {
    plankey_cache *cache;
    const pk_call *call;
    plankey_key key;  /* that the caller asked for */
    pk_place place;   /* the first slot that is not ruled out, under `key` or a variant of it */
    unsigned steps;   /* how many slots lie before it on the path */
    unsigned depth;   /* how many of those led to a variant */
    uint32_t token;   /* of the entry that the call is publishing, or 0 */
    unsigned judged;  /* this many steps have been counted in the next two */
    unsigned damaged; /* how many slots were passed over for this cause */
    unsigned refused;
    size_t changes;    /* how many conditions differed at the last of those */
    pk_passing passed; /* the weightiest cause since the last variant */
    char reason[768];  /* and that cause in words */
} pk_lookup;

void pk_lookup_init(pk_lookup *lookup, plankey_cache *cache, const plankey_key *key,
                    const pk_call *call);

/* Goes back to the first slot of the caller's key. */
void pk_lookup_restart(pk_lookup *lookup);

/* Names the conditions that differ from those of the nearest recent variant, if they are fewer than
 * `reason` has: the entry that sent the caller on may be many edits old. Keeps this thread's error.
 */
void pk_lookup_narrow_changes(pk_lookup *lookup);

/* Goes on from lookup->place. Gives a result with `outcome`, or PLANKEY_MISS, and then
 * lookup->place is the empty slot, or PK_SLOTS if the path is too long. */
plankey_status pk_lookup_find(pk_lookup *lookup, plankey_outcome outcome, plankey_result **out);

/* Publishes a payload that has been judged, unless an accepted one is there. The result is uncached
 * if no slot can be freed or the mode forbids writing. */
plankey_status pk_lookup_offer(pk_lookup *lookup, pk_span payload, pk_span conditions,
                               double seconds, plankey_result **out);

/* The same, for a whole entry and its saved context, which may be NULL. */
plankey_status pk_lookup_publish(pk_lookup *lookup, const pk_entry *entry,
                                 const pk_entry *saved_context, plankey_result **out);

/* Returns a copy of `payload` uncached, with this thread's error as the reason. */
plankey_status pk_lookup_uncached(const pk_lookup *lookup, pk_span payload, double seconds,
                                  plankey_status why, plankey_result **out);

/* Counts a finished call. `result` is NULL for a miss. */
void pk_lookup_count(const pk_lookup *lookup, const plankey_result *result);

/* Ends a call that only reads, whose search gave `status` and *found: counts it, and makes the
 * reason for a miss this thread's error. Returns `status`. */
plankey_status pk_lookup_end(const pk_lookup *lookup, plankey_status status,
                             plankey_result *const *found);

/* plankey_cache_get and plankey_cache_put, with the library's own options. */
plankey_status pk_cache_get(plankey_cache *cache, const plankey_key *key, const pk_call *call,
                            plankey_result **out);
plankey_status pk_cache_put(plankey_cache *cache, const plankey_key *key, pk_span payload,
                            const pk_call *call, plankey_result **out);

#endif
