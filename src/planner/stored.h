/* The contexts that a cache keeps beside its plans. */
#ifndef PK_PLANNER_STORED_H
#define PK_PLANNER_STORED_H

#include "cache/lookup.h"

#include <plankey/context.h>

/* The context that an entry was planned for, with its exact memory sizes; for a request's entry,
 * the request. PLANKEY_MISS if it was not kept or is damaged. */
plankey_status pk_entry_context(plankey_cache *cache, const pk_entry *entry, plankey_context **out);

/* The same, for the first slot of a key that has one. */
plankey_status pk_key_context(plankey_cache *cache, const plankey_key *key, plankey_context **out);

/* The same, and the key of the plan, which for a request is the key that it leads to. */
plankey_status pk_key_context_and_plan(plankey_cache *cache, const plankey_key *key,
                                       plankey_context **out, plankey_key *plan);

#endif
