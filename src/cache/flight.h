/* One process computes while the others wait. */
#ifndef PK_CACHE_FLIGHT_H
#define PK_CACHE_FLIGHT_H

#include "base/text.h"
#include "cache/call.h"

/* A process that runs another to compute a key adds the key's mark to this variable, so that a call
 * for the same key there does not wait for its own parent. */
#define PK_PLANNING_VARIABLE "PLANKEY_PLANNING"
pk_short_text pk_flight_mark(const plankey_cache *cache, const plankey_key *key);

/* plankey_cache_get_or_compute, with the library's own options. */
plankey_status pk_cache_get_or_compute(plankey_cache *cache, const plankey_key *key,
                                       plankey_compute_fn compute, void *user, const pk_call *call,
                                       plankey_result **out);

/* Sets the error of a miss in the mode "require", and returns PLANKEY_MISS. */
plankey_status pk_required_miss(const plankey_key *key, const char *why);

#endif
