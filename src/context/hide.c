#include "context/hide.h"

#include "context/release_1_1.h"
#include "context/state.h"

void pk_context_learn(const plankey_context *context, pk_hider *hider) {
    pk_hider_learn(hider, pk_buffer_span(&context->planner));
    pk_hider_learn(hider, pk_buffer_span(&context->inputs));
    pk_hider_learn(hider, pk_buffer_span(&context->withheld));
    pk_hider_learn(hider, pk_buffer_span(&context->topology_params));
    pk_hider_learn(hider, pk_buffer_span(&context->policy_params));
    pk_learn_old_attributes(pk_buffer_span(&context->planner),
                            pk_buffer_span(&context->policy_params), hider);
    for (size_t i = 0; i < PK_LENGTH(&context->constraints.ends, size_t); i++) {
        pk_hider_learn(hider, pk_values_get(&context->constraints, i));
    }
    pk_span last = {0};
    for (size_t i = 0; i < PK_LENGTH(&context->space.options.ends, size_t); i++) {
        pk_span params = pk_encoded_field(pk_values_get(&context->space.options, i), "params");
        if (!pk_span_equal(params, last)) {
            pk_hider_learn(hider, last = params);
        }
    }
}

pk_secrets pk_context_secrets(const plankey_context *context) {
    pk_hider hider = {0};
    pk_context_learn(context, &hider);
    pk_secrets secrets = hider.secrets;
    hider.secrets = (pk_secrets){0};
    secrets.text.failed |= pk_hider_finish(&hider, PLANKEY_OK) != PLANKEY_OK;
    return secrets;
}

void pk_context_mask(plankey_context *context, pk_buffer *text) {
    plankey_key key;
    if (!context || !text->size) {
        return;
    }
    text->failed |= plankey_context_key(context, &key) != PLANKEY_OK;
    if (!text->failed) {
        pk_secrets secrets = pk_context_secrets(context);
        pk_secrets_mask_known(&secrets, text);
        text->failed |= secrets.text.failed;
        pk_secrets_free(&secrets);
    }
}

static void hide_one(pk_hider *hider, pk_buffer *value) {
    pk_buffer hidden = {0};
    pk_hider_hide(hider, pk_buffer_span(value), &hidden);
    pk_buffer_free(value);
    *value = hidden;
}

/* Hides each whole value, or only its `field`. */
static void hide_each(pk_hider *hider, pk_values *values, const char *field) {
    pk_values hidden = {0};
    pk_buffer part = {0};
    for (size_t i = 0; i < PK_LENGTH(&values->ends, size_t); i++) {
        pk_span whole = pk_values_get(values, i);
        pk_span old = field ? pk_encoded_field(whole, field) : whole;
        size_t before = old.size ? (size_t)(old.data - whole.data) : 0;
        pk_buffer_clear(&part);
        pk_hider_hide(hider, old, &part);
        const pk_span pieces[] = {{whole.data, before},
                                  pk_buffer_span(&part),
                                  {whole.data + before + old.size, whole.size - before - old.size}};
        pk_error_keep(&hider->error, pk_values_add(&hidden, pieces, PK_COUNT(pieces)));
    }
    pk_buffer_free(&part);
    pk_buffer_free(&values->data);
    pk_buffer_free(&values->ends);
    *values = hidden;
}

static plankey_status hide_in_place(plankey_context *context, pk_hider *hider) {
    plankey_key key;
    PK_TRY(plankey_context_key(context, &key));
    pk_context_edit(context);
    hide_one(hider, &context->planner);
    hide_one(hider, &context->inputs);
    hide_one(hider, &context->topology_params);
    hide_one(hider, &context->policy_params);
    hide_each(hider, &context->constraints, NULL);
    hide_each(hider, &context->space.options, "params");
    context->key = key;
    context->has_key = true;
    return pk_error_raise(&hider->error);
}

static plankey_status free_on_failure(plankey_status status, plankey_context **context) {
    if (status != PLANKEY_OK) {
        plankey_context_free(*context);
        *context = NULL;
    }
    return status;
}

static plankey_status hidden_copy(plankey_context *context, pk_hider *hider,
                                  plankey_context **out) {
    plankey_bytes *whole = NULL;
    *out = NULL;
    if (!hider->found) {
        return pk_error_raise(&hider->error);
    }
    PK_TRY(pk_context_pack(context, true, &whole));
    plankey_status status = pk_context_unpack(pk_bytes_span(whole), out);
    plankey_bytes_free(whole);
    if (status == PLANKEY_OK) {
        (*out)->exact = context->exact;
        status = hide_in_place(*out, hider);
    }
    return free_on_failure(status, out);
}

plankey_status pk_context_hidden(plankey_context *context, plankey_context **out) {
    pk_hider hider;
    pk_hider_init(&hider);
    pk_context_learn(context, &hider);
    return pk_hider_finish(&hider, hidden_copy(context, &hider, out));
}

plankey_status pk_contexts_hidden(plankey_context *a, plankey_context *b, plankey_context *out[2]) {
    plankey_key key;
    pk_hider hider;
    out[0] = out[1] = NULL;
    PK_TRY(plankey_context_key(a, &key));
    PK_TRY(plankey_context_key(b, &key));
    pk_hider_init(&hider);
    pk_context_learn(a, &hider);
    pk_context_learn(b, &hider);
    plankey_status status = hidden_copy(a, &hider, &out[0]);
    status = status == PLANKEY_OK ? hidden_copy(b, &hider, &out[1]) : status;
    return pk_hider_finish(&hider, status);
}

plankey_status pk_context_hide(plankey_context **context) {
    pk_hider hider;
    pk_hider_init(&hider);
    pk_context_learn(*context, &hider);
    plankey_status status = hider.found ? hide_in_place(*context, &hider) : PLANKEY_OK;
    return free_on_failure(pk_hider_finish(&hider, status), context);
}

plankey_status pk_context_save(plankey_context *context, plankey_bytes **out) {
    plankey_key key;
    plankey_context *hidden = NULL;
    *out = NULL;
    PK_TRY(plankey_context_key(context, &key));
    plankey_status status = pk_context_hidden(context, &hidden);
    if (status == PLANKEY_OK) {
        status = pk_context_pack(hidden ? hidden : context, hidden, out);
    }
    plankey_context_free(hidden);
    return status;
}

plankey_status pk_context_restore(pk_span saved, plankey_context **out) {
    PK_TRY(pk_context_unpack(saved, out));
    return pk_context_hide(out);
}
