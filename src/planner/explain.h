/* Explaining a miss, for the command. */
#ifndef PK_PLANNER_EXPLAIN_H
#define PK_PLANNER_EXPLAIN_H

#include "cache/listing.h"

#include <plankey/explain.h>

/* plankey_explain, with its progress reported. `progress` may be NULL. */
plankey_status pk_explain(plankey_cache *cache, plankey_context *context,
                          const plankey_call_options *options, const pk_progress *progress,
                          plankey_explanation **out);

#endif
