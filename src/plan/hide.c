#include "plan/hide.h"

#include "context/hide.h"

plankey_status pk_plan_refuse_secrets(pk_span plan, const plankey_context *context) {
    pk_hider hider;
    pk_hider_init(&hider);
    pk_context_learn(context, &hider);
    pk_hider_refuse(&hider, plan);
    return pk_hider_finish(&hider, PLANKEY_OK);
}

plankey_status pk_plans_hide(plankey_plan **a, plankey_plan **b, const plankey_context *context) {
    plankey_plan **plans[] = {a, b};
    size_t count = b ? 2 : 1;
    plankey_bytes *encoded[2] = {0};
    pk_span values[2] = {0};
    pk_buffer hidden[2] = {0};
    plankey_status status = PLANKEY_OK;
    for (size_t i = 0; i < count && status == PLANKEY_OK; i++) {
        status = plankey_plan_encode(*plans[i], &encoded[i]);
        values[i] = encoded[i] ? pk_bytes_span(encoded[i]) : values[i];
    }
    pk_hider known = {0};
    if (status == PLANKEY_OK && context) {
        pk_context_learn(context, &known);
    }
    status = status == PLANKEY_OK ? pk_hide(&known, values, count, hidden) : status;
    for (size_t i = 0; i < count; i++) {
        if (status == PLANKEY_OK && !pk_span_equal(values[i], pk_buffer_span(&hidden[i]))) {
            plankey_plan_free(*plans[i]);
            status = plankey_plan_decode(hidden[i].data, hidden[i].size, plans[i]);
        }
        plankey_bytes_free(encoded[i]);
        pk_buffer_free(&hidden[i]);
    }
    return status;
}
