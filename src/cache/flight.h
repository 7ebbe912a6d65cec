/* One process computes while the others wait. */
#ifndef PK_CACHE_FLIGHT_H
#define PK_CACHE_FLIGHT_H

#include "cache/call.h"

/* plankey_cache_get_or_compute, with the library's own options. */
plankey_status pk_cache_get_or_compute(plankey_cache *cache, const plankey_key *key,
                                       plankey_compute_fn compute, void *user, const pk_call *call,
                                       plankey_result **out);

/* Sets the error of a miss in the mode "require", and returns PLANKEY_MISS. */
plankey_status pk_required_miss(const plankey_key *key, const char *why);

#endif
