/* The field "plankey.notes" of a plan's or a table's params holds what an adapter keeps for its own
 * reports, such as estimates. It is no part of the plan for a diff or a pin. */
#ifndef PK_PLAN_NOTES_H
#define PK_PLAN_NOTES_H

#include "plan/plan.h"

/* Copies a plan without its notes. Free *out even if this fails. */
plankey_status pk_plan_without_notes(const plankey_plan *plan, plankey_plan **out);

#endif
