/* The end of a call that plans: the verdict of the mode "check", and the call's line in the log. */
#ifndef PK_PLANNER_REPORT_H
#define PK_PLANNER_REPORT_H

#include "planner/job.h"

#include "cache/result.h"

/* Compares the fresh plan of *result with `served`, the result that another mode would have given,
 * which may be *result itself. *result then holds the fresh plan and the verdict. */
plankey_status pk_check_result(pk_job *job, const plankey_result *served, plankey_result **result);

/* How a call went, besides its result. */
typedef struct pk_call_facts {
    plankey_cache *cache;
    plankey_context *context; /* the real one, or else the request */
    const plankey_call_options *options;
    double start;
    bool enumerated;
} pk_call_facts;

/* Logs a call that gave *result, or that ended in a miss if that is NULL, unless its options leave
 * that to the caller. A log that cannot be written is added to the result's reason. */
void pk_report_call(const pk_call_facts *facts, plankey_result **result);

#endif
