/* One cache call on behalf of a context: how it judges plans, and what it keeps beside them. */
#ifndef PK_PLANNER_JOB_H
#define PK_PLANNER_JOB_H

#include "cache/cache.h"
#include "cache/call.h"
#include "planner/limits.h"

#define PK_KIND_PLAN "plan"

typedef struct pk_job {
    plankey_cache *cache;
    plankey_context *context;
    plankey_key key; /* that the context's entries are stored under */
    pk_limits limits;
    plankey_conditions known;
    bool was_empty;        /* for a request: nothing at all was stored for it */
    pk_buffer passed;      /* the plans that were passed over for their sizes, with their ranges */
    pk_call call;          /* checks each plan, and keeps the context beside a new entry */
    plankey_plan *checked; /* the last plan that was read */
} pk_job;

/* `job` must not move afterwards, and must be freed even if this fails. */
plankey_status pk_job_init(pk_job *job, plankey_cache *cache, plankey_context *context,
                           const plankey_call_options *options);
void pk_job_free(pk_job *job);

/* Reads a payload into job->checked; PLANKEY_UNFIT if it is no plan. `stored` is its entry, or NULL
 * for a payload that plankey_plan_encode has just written. */
plankey_status pk_job_read_plan(pk_job *job, pk_span payload, const pk_entry *stored);

/* The job's card and saved context, for a new entry. */
plankey_status pk_job_describe_context(const pk_job *job, pk_extras *out);

#endif
