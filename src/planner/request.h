/* Requests: contexts that are quick to build, and lead to the plan of the real one.
 *
 * A request's entry holds no plan, only the real context's key. So that key's slots alone decide
 * which plan is served, using the plan keeps it from eviction, and removing it is enough. */
#ifndef PK_PLANNER_REQUEST_H
#define PK_PLANNER_REQUEST_H

#include "planner/job.h"

/* pk_job_init, for a request. */
plankey_status pk_request_init(pk_job *request, plankey_cache *cache, plankey_context *context,
                               const plankey_call_options *options);

/* The plan that the request leads to, which is also left in request->checked. A miss is not
 * counted, since the look-up of the real context follows it. */
plankey_status pk_request_find(pk_job *request, plankey_result **out);

/* Makes the request lead to `shared`, the stored plan of the context `real`, for callers that meet
 * `conditions`. `seconds` is what a hit will save. PLANKEY_UNFIT, with the cause, if the request
 * could never be used to check that plan.
 */
plankey_status pk_request_publish(pk_job *request, const pk_job *real, const plankey_result *shared,
                                  pk_span conditions, double seconds);

#endif
