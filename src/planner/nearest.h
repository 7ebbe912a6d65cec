/* Finding the stored context, or request, that is nearest to a caller's. */
#ifndef PK_PLANNER_NEAREST_H
#define PK_PLANNER_NEAREST_H

#include "cache/listing.h"
#include "planner/job.h"

#include <plankey/diff.h>

/* Set the first three; zero the rest. */
typedef struct pk_nearest {
    const pk_progress *progress; /* may be NULL */
    double seconds;              /* that the search may take; 0 for no limit */
    const plankey_key *own;      /* the key of the caller's real context, which is never offered */

    plankey_diff *diff; /* from the nearest to the caller's; NULL if there is none */
    plankey_key key;    /* of the nearest's plan */
    size_t others;      /* keys in the cache, besides the caller's own */
    size_t examined;    /* of those */
} pk_nearest;

/* Looks among the requests of the same planner, if `request` is not NULL, and if there is none,
 * among the contexts of the same planner as `real`. The caller frees `diff`, even if this fails. */
plankey_status pk_find_nearest(const pk_job *request, const pk_job *real, pk_nearest *nearest);

#endif
