/* The whole job: a context in, a checked plan out.
 *
 * These are the cache's calls, keyed by the context, with plankey_plan_check applied to every plan
 * before `accept` sees its bytes. A stored plan is also passed over if the caller has much more
 * memory than it was planned for, since the planner might now choose better. "Much" is over 16 MiB
 * and over 1/1024, in any one budget or available size. A plan that keeps tables in a slower
 * tier leaves no room at all in the faster ones. When planning again gives the same plan, the new
 * entry serves the earlier sizes too.
 *
 * `options`, `plan` as an output, and `result` may each be NULL.
 */
#ifndef PLANKEY_PLANNER_H
#define PLANKEY_PLANNER_H

#include <plankey/cache.h>
#include <plankey/plan.h>

/* Fills the empty `plan` and returns PLANKEY_OK; or PLANKEY_UNFIT for a plan that should go back to
 * the caller uncached, such as one cut short by a time-out. Any other status ends the call. */
typedef plankey_status (*plankey_planner_fn)(void *user, plankey_plan *plan);

/* Sets *plan to a stored plan that fits `context`, and *result to where it came from. On a miss one
 * process calls `planner`, with `user`, while the others wait. A fresh plan that fails its check is
 * returned all the same, uncached: plankey_result_status is PLANKEY_UNFIT. */
PLANKEY_API plankey_status plankey_planner_run(plankey_cache *cache, plankey_context *context,
                                               plankey_planner_fn planner, void *user,
                                               const plankey_call_options *options,
                                               plankey_plan **plan, plankey_result **result);

/* Sets *context to the real context and returns PLANKEY_OK; any other status ends the call. The
 * context stays yours to free, and must live until the call returns. */
typedef plankey_status (*plankey_context_fn)(void *user, plankey_context **context);

/* plankey_planner_run, for a context that is slow to build. `request` is a context of either kind
 * that is quick to build and decides the real one: equal requests must mean equal contexts. Give it
 * the real context's budgets or available memory, since a plan found by request is checked against
 * the request. `build` runs only if the request misses, and both callbacks get `user`. With
 * `request` NULL, `build` always runs. plankey_result_key gives the real context's key. */
PLANKEY_API plankey_status plankey_planner_run_request(
    plankey_cache *cache, plankey_context *request, plankey_context_fn build,
    plankey_planner_fn planner, void *user, const plankey_call_options *options,
    plankey_plan **plan, plankey_result **result);

/* Sets *plan to a stored plan that fits `context`. Returns PLANKEY_MISS if there is none. */
PLANKEY_API plankey_status plankey_planner_get(plankey_cache *cache, plankey_context *context,
                                               const plankey_call_options *options,
                                               plankey_plan **plan, plankey_result **result);

/* Stores `plan` for `context`, unless one that fits is there; *result says which. Returns
 * PLANKEY_UNFIT, and stores nothing, if the plan fails its check or the context's own estimates for
 * its choices do not fit. */
PLANKEY_API plankey_status plankey_planner_put(plankey_cache *cache, plankey_context *context,
                                               const plankey_plan *plan,
                                               const plankey_call_options *options,
                                               plankey_result **result);

#endif
