/* One cache call on behalf of a context. */
#ifndef PK_PLANNER_PLANNER_H
#define PK_PLANNER_PLANNER_H

#include "cache/cache.h"

#include <plankey/planner.h>

#define PK_KIND_PLAN "plan"

typedef struct pk_job {
    plankey_context *context;
    plankey_key key;
    pk_call call;          /* checks each plan, and keeps the context beside a new entry */
    plankey_plan *checked; /* the last plan that was checked; the caller frees it */
} pk_job;

/* `job` must not move afterwards. */
plankey_status pk_job_init(pk_job *job, plankey_context *context,
                           const plankey_call_options *options);

#endif
