/* Checking a pin against today's context. */
#include "pin/pin.h"

#include "context/outline.h"
#include "plan/estimates.h"

#include <inttypes.h>

/* A budget that the plan does not mention counts as wholly used. */
static plankey_status check_unmentioned(const plankey_pin *pin, const plankey_context *today) {
    const char *name = NULL;
    for (size_t i = 0; (name = plankey_context_budget_name(pin->context, i)); i++) {
        int64_t had = plankey_context_budget(pin->context, name);
        int64_t has = plankey_context_budget(today, name);
        if (has < had && pk_amounts_find(&pin->plan->usage, pk_span_of(name)) < 0) {
            return pk_fail_at(PLANKEY_UNFIT, PK_FIELD(PK_FIELD(NULL, "budgets"), name),
                              "the plan was made for %" PRId64 " bytes and does not say how many "
                              "of them it uses, and the budget is %" PRId64,
                              had, has < 0 ? 0 : has);
        }
    }
    return PLANKEY_OK;
}

/* Tables are left out, since the check has found them equal but for their order. */
static plankey_status find_drift(const plankey_pin *pin, const plankey_context *context,
                                 plankey_diff **out) {
    plankey_context *then = NULL;
    plankey_context *today = NULL;
    plankey_status status = pk_context_settings(pin->context, &then);
    if (status == PLANKEY_OK) {
        status = pk_context_settings(context, &today);
    }
    if (status == PLANKEY_OK) {
        status = plankey_diff_contexts(then, today, out);
    }
    plankey_context_free(then);
    plankey_context_free(today);
    return status;
}

plankey_status plankey_pin_check(const plankey_pin *pin, plankey_context *context,
                                 plankey_diff **drift) {
    PK_SET(drift, NULL);
    PK_NEED(pin, context);
    plankey_key key;
    PK_TRY(plankey_context_key(context, &key));
    PK_TRY(plankey_plan_check(pin->plan, context));
    PK_TRY(pk_plan_check_estimates(pin->plan, context));
    PK_TRY(check_unmentioned(pin, context));
    return drift ? find_drift(pin, context, drift) : PLANKEY_OK;
}
