/* Finding the stored context, or request, that is nearest to a caller's. */
#ifndef PK_PLANNER_NEAREST_H
#define PK_PLANNER_NEAREST_H

#include "cache/listing.h"
#include "planner/job.h"

#include <plankey/diff.h>

/* How much a search may read. */
typedef enum pk_effort {
    PK_EFFORT_CALL,    /* a few round trips, since a job is waiting */
    PK_EFFORT_ASKED,   /* bounded, however large the cache is */
    PK_EFFORT_THOROUGH /* every context, as time allows */
} pk_effort;

/* Set the first four; zero the rest. */
typedef struct pk_nearest {
    const pk_progress *progress; /* may be NULL */
    double seconds;              /* that the search may take */
    pk_effort effort;
    const plankey_key *own; /* the key of the caller's real context, which is never offered */

    plankey_diff *diff; /* from the nearest to the caller's; NULL if none resembles it */
    plankey_key key;    /* of the nearest's plan */
    bool compared;      /* whether any context of the same planner was read */
    bool others;        /* whether the cache has any entry besides the caller's own */
    bool partial;       /* whether a nearer one may be among entries that were not looked at */
} pk_nearest;

/* Looks among the requests of the same planner, if `request` is not NULL, and if there is none,
 * among the contexts of the same planner as `real`. The caller frees `diff`, even if this fails. */
plankey_status pk_find_nearest(const pk_job *request, const pk_job *real, pk_nearest *nearest);

#endif
