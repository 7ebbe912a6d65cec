/* Work that reads every object: verifying, repairing and copying a cache. */
#ifndef PK_CACHE_TRANSFER_H
#define PK_CACHE_TRANSFER_H

#include "cache/listing.h"

typedef struct pk_survey {
    const pk_progress *progress; /* may be NULL */

    /* Told of each object that is damaged, out of reach, or could not be copied. */
    void (*problem)(void *user, const pk_place *place, const char *why);
    void *user;

    size_t whole;    /* entries that passed */
    size_t problems; /* calls of `problem` */
    size_t copied;   /* entries that the target did not have */
} pk_survey;

/* With `repair`, removes what is damaged and moves later slots down, so that readers reach them. */
plankey_status pk_cache_verify(plankey_cache *cache, bool repair, pk_survey *survey);

/* Adds each whole entry, with its context, to the slots of its key in `to`. */
plankey_status pk_cache_copy(plankey_cache *from, plankey_cache *to, pk_survey *survey);

#endif
