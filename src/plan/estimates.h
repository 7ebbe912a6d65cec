/* What a context estimates for the options that a plan chose. An option is the plan's if it has the
 * same table, sharding type, compute kernel and boxes, in any order. Where several are, the least
 * estimates count. */
#ifndef PK_PLAN_ESTIMATES_H
#define PK_PLAN_ESTIMATES_H

#include "plan/plan.h"

/* PLANKEY_UNFIT, naming a table, if the plan fits by its own figures and not by the context's. It
 * leaves every other fault to plankey_plan_check. The context's key must have been taken. */
plankey_status pk_plan_check_estimates(const plankey_plan *plan, const plankey_context *context);

/* Sets *out, which the caller frees, to a flag for each of the plan's tables: whether the context
 * has its option. */
plankey_status pk_plan_find_offered(const plankey_plan *plan, const plankey_context *context,
                                    bool **out);

/* Fills the empty `times` with a double for each rank: the sum of its shards' `perf`. It stays
 * empty unless each table has its option in the context, and some option has a `perf`. */
plankey_status pk_plan_rank_times(const plankey_plan *plan, const plankey_context *context,
                                  pk_buffer *times);

#endif
