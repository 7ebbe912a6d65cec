/* What a call on a cache gives back. */
#ifndef PK_CACHE_RESULT_H
#define PK_CACHE_RESULT_H

#include <plankey/cache.h>

struct plankey_result {
    plankey_bytes *bytes;
    plankey_outcome outcome;
    plankey_status status;
    double seconds;
    plankey_key key;
    char reason[];
};

/* Replaces the reason of a result, which may move. It stays as it was if memory is short. */
plankey_status pk_result_set_reason(plankey_result **result, const char *reason);

#endif
