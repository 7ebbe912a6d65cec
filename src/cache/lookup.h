/* The one rule for a key's slots: serve the first that is whole and accepted, and publish in the
 * first that is empty. */
#ifndef PK_CACHE_LOOKUP_H
#define PK_CACHE_LOOKUP_H

#include "cache/objects.h"
#include "cache/result.h"

/* One call's search through the slots of a key. */
typedef struct pk_lookup {
    plankey_cache *cache;
    const pk_call *call;
    pk_place place;   /* the first slot that is not ruled out */
    uint32_t token;   /* of the entry that the call is publishing, or 0 */
    unsigned judged;  /* the slots below this have been counted in the next two */
    unsigned damaged; /* how many slots were passed over for this cause */
    unsigned refused;
    char reason[768]; /* why a slot was passed over; a refusal outranks damage */
} pk_lookup;

void pk_lookup_init(pk_lookup *lookup, plankey_cache *cache, const plankey_key *key,
                    const pk_call *call);

/* Goes on from lookup->place. Gives a result with `outcome`, or PLANKEY_MISS, and then
 * lookup->place is the empty slot or PK_SLOTS. */
plankey_status pk_lookup_find(pk_lookup *lookup, plankey_outcome outcome, plankey_result **out);

/* Publishes a payload that has been judged, unless an accepted one is there. The result is uncached
 * if no slot can be freed or the mode forbids writing. */
plankey_status pk_lookup_offer(pk_lookup *lookup, pk_span payload, double seconds,
                               plankey_result **out);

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
