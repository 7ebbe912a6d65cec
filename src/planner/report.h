/* The end of a call that plans: the verdict of the mode "check", and the call's line in the log. */
#ifndef PK_PLANNER_REPORT_H
#define PK_PLANNER_REPORT_H

#include "planner/job.h"

#include "cache/result.h"

/* Compares the fresh plan of *result with `served`, the result that another mode would have given,
 * which may be *result itself. *result then holds the fresh plan and the verdict. */
plankey_status pk_check_result(pk_job *job, const plankey_result *served, plankey_result **result);

/* Puts `text` into `out` and returns it, with the secrets of a request and of a context masked. Any
 * of the three may be NULL. */
const char *pk_masked_for(plankey_context *const contexts[2], const char *text, pk_buffer *out);

/* How a call went, besides its result. */
typedef struct pk_call_facts {
    plankey_cache *cache;
    plankey_context *contexts[2]; /* the request and the real one, as far as there are any */
    const plankey_call_options *options;
    double start;
    bool pinned; /* whether it was given a pin */
} pk_call_facts;

/* Logs a call that gave *result, or that failed with `status` and this thread's error, unless its
 * options leave that to the caller. */
void pk_report_call(const pk_call_facts *facts, plankey_status status, plankey_result **result);

#endif
