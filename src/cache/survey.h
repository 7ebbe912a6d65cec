/* Work that reads every object: verifying, repairing and copying a cache. */
#ifndef PK_CACHE_SURVEY_H
#define PK_CACHE_SURVEY_H

#include "cache/listing.h"

typedef struct pk_survey {
    const pk_progress *progress; /* may be NULL */

    /* Told of each object that is damaged, unreadable, out of reach, or could not be copied. */
    void (*problem)(void *user, const pk_place *place, const char *why);
    void *user;

    size_t whole;    /* entries that passed */
    size_t problems; /* calls of `problem` */
    size_t repaired; /* of those */
    size_t copied;   /* entries that the target did not have */
} pk_survey;

/* With `repair`, clears what is damaged, and each empty slot that hides a later entry. It frees no
 * name and moves no entry, so what readers are served stays the same. */
plankey_status pk_cache_verify(plankey_cache *cache, bool repair, pk_survey *survey);

/* Adds each whole entry, with its context, to the slots of its key in `to`. With `count` keys, only
 * those and the requests that lead to them. */
plankey_status pk_cache_copy(plankey_cache *from, plankey_cache *to, const plankey_key *keys,
                             size_t count, pk_survey *survey);

/* What those two share. */

/* Lists the cache. It is an error if there is none to list. */
plankey_status pk_survey_scan(pk_survey *survey, plankey_cache *cache, pk_buffer *list);

void pk_survey_report(pk_survey *survey, const pk_place *place, const char *why);

/* Reads one object of a listed key, and reports it if it is damaged or unreadable. An unreadable
 * one is given as cleared, since it holds its slot and nothing can be done with it. */
plankey_status pk_survey_read(pk_survey *survey, plankey_cache *cache, const pk_listed *listed,
                              const pk_place *place, pk_object *out);

#endif
