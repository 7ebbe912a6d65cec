/* Storage-reservation policies: any by name, and the five common ones with their settings checked.
 */
#include "base/text.h"
#include "context/state.h"

static const char *const known_policies[] = {"fixed_percentage", "fixed_absolute", "heuristical",
                                             "sku_aware", "inference"};

static plankey_status check_setting(const msgpack_object_kv *setting, const pk_path *parent) {
    static const char *const amounts[] = {"hbm_reserved_bytes",     "margin_bytes",
                                          "runtime_overhead_bytes", "model_base_bytes",
                                          "dense_tensor_estimate",  "parameter_multiplier"};
    pk_span name = pk_object_span(&setting->key);
    const pk_path *path = PK_SPAN_FIELD(parent, name);
    double value = 0;
    bool is_number = pk_object_number(&setting->val, &value);
    pk_short_text number = pk_format_float(value, false);
    const char *given = is_number ? number.text : pk_type_name(pk_object_type(&setting->val));
    if (pk_span_equal(name, pk_span_of("percentage")) && !(is_number && value >= 0 && value <= 1)) {
        return pk_invalid(path, "must be from 0 to 1, and is %s", given);
    }
    for (size_t i = 0; i < PK_COUNT(amounts); i++) {
        if (pk_span_equal(name, pk_span_of(amounts[i])) && is_number && value < 0) {
            return pk_invalid(path, "must not be negative, and is %s", given);
        }
    }
    return PLANKEY_OK;
}

plankey_status pk_set_policy(plankey_context *context, pk_span policy,
                             const msgpack_object *params) {
    const pk_path *parent = PK_FIELD(NULL, "reservation");
    const pk_path *path = PK_FIELD(parent, "params");
    bool known = false;
    PK_TRY(pk_check_name(policy, PK_FIELD(parent, "policy")));
    PK_TRY(pk_check_string_map(params, path));
    for (size_t i = 0; i < PK_COUNT(known_policies); i++) {
        known = known || pk_span_equal(policy, pk_span_of(known_policies[i]));
    }
    for (size_t i = 0; known && params && i < params->via.map.size; i++) {
        PK_TRY(check_setting(&params->via.map.ptr[i], path));
    }
    pk_write_map_or_empty(pk_context_scratch(context, 2, PK_NUMBERS_BY_VALUE), params);
    PK_TRY(pk_writer_take(&context->scratch, path, &context->policy_params));
    pk_buffer_clear(&context->policy);
    pk_buffer_append(&context->policy, policy.data, policy.size);
    return pk_buffer_status(&context->policy);
}

void plankey_context_reserve(plankey_context *context, const char *policy,
                             const plankey_writer *params) {
    PK_NEED_OR(, context);
    pk_document document;
    const msgpack_object *map = NULL;
    pk_error_keep(
        &context->error,
        pk_read_writer(params, PK_FIELD(PK_FIELD(NULL, "reservation"), "params"), &document, &map));
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error, pk_set_policy(context, pk_span_of(policy), map));
    }
    pk_document_free(&document);
}

/* One setting of a common policy: the float at `number`, or if that is NULL, `bytes`. */
typedef struct setting {
    const char *name;
    const double *number;
    int64_t bytes;
} setting;

/* `settings` ends with an empty item. */
static void reserve(plankey_context *context, const char *policy, const setting *settings) {
    plankey_writer params = {0};
    plankey_write_map(&params);
    for (; settings->name; settings++) {
        plankey_write_string(&params, settings->name);
        if (settings->number) {
            plankey_write_float(&params, *settings->number);
        } else if (settings->bytes == PLANKEY_UNSET) {
            plankey_write_nil(&params);
        } else {
            plankey_write_int(&params, settings->bytes);
        }
    }
    plankey_write_end(&params);
    plankey_context_reserve(context, policy, &params);
    pk_writer_release(&params);
}

void plankey_context_reserve_fixed_percentage(plankey_context *context, double percentage) {
    reserve(context, "fixed_percentage", (const setting[]){{"percentage", &percentage, 0}, {0}});
}

void plankey_context_reserve_fixed_absolute(plankey_context *context, int64_t hbm_reserved_bytes) {
    reserve(context, "fixed_absolute",
            (const setting[]){{"hbm_reserved_bytes", NULL, hbm_reserved_bytes}, {0}});
}

void plankey_context_reserve_heuristical(plankey_context *context, double percentage,
                                         double parameter_multiplier,
                                         int64_t dense_tensor_estimate) {
    reserve(context, "heuristical",
            (const setting[]){{"percentage", &percentage, 0},
                              {"parameter_multiplier", &parameter_multiplier, 0},
                              {"dense_tensor_estimate", NULL, dense_tensor_estimate},
                              {0}});
}

void plankey_context_reserve_sku_aware(plankey_context *context, int64_t margin_bytes,
                                       int64_t runtime_overhead_bytes, double parameter_multiplier,
                                       int64_t model_base_bytes, int64_t dense_tensor_estimate) {
    reserve(context, "sku_aware",
            (const setting[]){{"margin_bytes", NULL, margin_bytes},
                              {"runtime_overhead_bytes", NULL, runtime_overhead_bytes},
                              {"parameter_multiplier", &parameter_multiplier, 0},
                              {"model_base_bytes", NULL, model_base_bytes},
                              {"dense_tensor_estimate", NULL, dense_tensor_estimate},
                              {0}});
}

void plankey_context_reserve_inference(plankey_context *context, double percentage,
                                       int64_t dense_tensor_estimate) {
    reserve(context, "inference",
            (const setting[]){{"percentage", &percentage, 0},
                              {"dense_tensor_estimate", NULL, dense_tensor_estimate},
                              {0}});
}
