/* The one rule for a key's slots: serve the first that is whole and accepted, and publish in the
 * first that is empty. */
#ifndef PK_CACHE_SLOTS_H
#define PK_CACHE_SLOTS_H

#include "cache/objects.h"

struct plankey_result {
    plankey_bytes *bytes;
    plankey_outcome outcome;
    plankey_status status;
    double seconds;
    plankey_key key;
    char reason[];
};

/* One call's walk over the slots of a key. */
typedef struct pk_walk {
    plankey_cache *cache;
    const pk_call *call;
    pk_place place;   /* the first slot that is not ruled out */
    uint32_t token;   /* of the entry that the call is publishing, or 0 */
    unsigned judged;  /* the slots below this have been counted in the next two */
    unsigned damaged; /* how many slots were passed over for this cause */
    unsigned refused;
    char reason[768]; /* why a slot was passed over; a refusal outranks damage */
} pk_walk;

void pk_walk_init(pk_walk *walk, plankey_cache *cache, const plankey_key *key, const pk_call *call);

/* Runs the call's check and its `accept` on a payload. `stored` is NULL for a fresh one. */
plankey_status pk_call_judge(const pk_call *call, pk_span payload, const pk_entry *stored);

/* Goes on from walk->place. Gives a result with `outcome`, or PLANKEY_MISS, and then walk->place is
 * the empty slot or PK_SLOTS. */
plankey_status pk_walk_find(pk_walk *walk, plankey_outcome outcome, plankey_result **out);

/* Publishes a payload that has been judged, unless an accepted one is there. The result is uncached
 * if no slot can be freed or the mode forbids writing. */
plankey_status pk_walk_offer(pk_walk *walk, pk_span payload, double seconds, plankey_result **out);

/* The same, for a whole entry and its attachment, which may be NULL. */
plankey_status pk_walk_publish(pk_walk *walk, const pk_entry *entry, const pk_entry *attachment,
                               plankey_result **out);

/* Returns a copy of `payload` uncached, with this thread's error as the reason. */
plankey_status pk_walk_uncached(const pk_walk *walk, pk_span payload, double seconds,
                                plankey_status why, plankey_result **out);

/* Replaces the reason of a result, which may move. It stays as it was if memory is short. */
plankey_status pk_result_set_reason(plankey_result **result, const char *reason);

/* Counts a finished call. `result` is NULL for a miss. */
void pk_walk_count(const pk_walk *walk, const plankey_result *result);

#endif
