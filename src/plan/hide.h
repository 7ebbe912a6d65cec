/* Secrets in plans. A plan is of use only whole, so one that holds a secret is not stored at all.
 */
#ifndef PK_PLAN_HIDE_H
#define PK_PLAN_HIDE_H

#include "base/buffer.h"

#include <plankey/plan.h>

/* PLANKEY_UNFIT, with the place, if the encoded plan holds a secret: one that it shows by name or
 * form, or one of its context's or the environment's. The context's key must have been taken. */
plankey_status pk_plan_refuse_secrets(pk_span plan, const plankey_context *context);

/* For reports: replaces the plans at `a` and `b`, which may be NULL, by ones with secrets hidden:
 * their own, and those of `context` unless that is NULL. */
plankey_status pk_plans_hide(plankey_plan **a, plankey_plan **b, const plankey_context *context);

#endif
