/* Explaining a miss. */
#ifndef PK_PLANNER_EXPLAIN_H
#define PK_PLANNER_EXPLAIN_H

#include "cache/listing.h"
#include "planner/job.h"

#include <plankey/explain.h>

/* "hit", "empty", "differs", "damaged" or "unfit". */
const char *pk_finding_name(const plankey_explanation *explanation);

/* plankey_explain_key and plankey_explain, with their progress reported. `progress` may be NULL. */
plankey_status pk_explain_key(plankey_cache *cache, const plankey_key *key,
                              const plankey_call_options *options, const pk_progress *progress,
                              plankey_explanation **out);
plankey_status pk_explain(plankey_cache *cache, plankey_context *context,
                          const plankey_call_options *options, const pk_progress *progress,
                          plankey_explanation **out);

/* Why a call had to run its planner, once it has `outcome`. The nearest request is preferred, since
 * it holds causes where a context may hold only their effects. `request` may be NULL. */
plankey_status pk_explain_run(const pk_job *request, pk_job *real, plankey_outcome outcome,
                              plankey_explanation **out);

#endif
