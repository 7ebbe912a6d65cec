/* Reading a table plan in one pass, which is several times as fast as through a tree of objects. */
#ifndef PK_PLAN_QUICK_H
#define PK_PLAN_QUICK_H

#include "plan/plan.h"

/* Fills an empty plan, if `data` is a valid table plan that is laid out as plankey_plan_encode lays
 * one out. Otherwise it returns false and leaves the plan empty, and pk_plan_read must judge. */
bool pk_plan_read_quickly(plankey_plan *plan, pk_span data);

#endif
