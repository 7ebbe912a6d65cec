/* Reading a table plan in one pass, which is several times as fast as through a tree of objects. */
#ifndef PK_PLAN_ONE_PASS_H
#define PK_PLAN_ONE_PASS_H

#include "plan/plan.h"

/* Fills an empty plan, if `data` is a valid table plan that is laid out as plankey_plan_encode lays
 * one out. Otherwise it returns false, with no error and the plan empty, and the caller tries
 * pk_plan_read. */
bool pk_plan_read_in_one_pass(plankey_plan *plan, pk_span data);

#endif
