/* What a call on a cache gives back. */
#ifndef PK_CACHE_RESULT_H
#define PK_CACHE_RESULT_H

#include "base/buffer.h"

#include <plankey/cache.h>

struct plankey_result {
    plankey_bytes *bytes;
    plankey_bytes *fresh; /* in the mode "check", what was computed although `bytes` were there */
    plankey_outcome outcome;
    plankey_status status;
    double seconds;
    plankey_key key;
    char reason[];
};

/* Replaces the reason of a result, which may move. It stays as it was if memory is short. */
plankey_status pk_result_set_reason(plankey_result **result, const char *reason);

/* Ends a call in the mode "check": *result gets its fresh payload, and says how `served` compares,
 * which may be *result itself. It adds to `reason` why the fresh one is unfit, or else the remedy
 * for a difference. */
plankey_status pk_result_set_verdict(plankey_result **result, const plankey_cache *cache,
                                     const plankey_result *served, bool agrees, pk_buffer *reason);

#endif
