/* General contexts: a planner, inputs of any shape, and memory budgets by name. */
#include "context/diff_options.h"
#include "context/state.h"

#define INPUTS PK_FIELD(NULL, "inputs")
#define BUDGETS PK_FIELD(NULL, "budgets")

bool pk_context_is_general(const plankey_context *context) {
    return context->inputs.size || pk_amounts_count(&context->budgets);
}

plankey_status pk_set_inputs(plankey_context *context, pk_span value) {
    pk_buffer_clear(&context->inputs);
    pk_buffer_append(&context->inputs, value.data, value.size);
    return pk_buffer_status(&context->inputs);
}

void plankey_context_set_inputs(plankey_context *context, const plankey_writer *inputs) {
    PK_NEED_OR(, context);
    pk_span value;
    if (pk_context_edit(context) &&
        pk_error_keep(&context->error, pk_field_value(inputs, INPUTS, &value))) {
        pk_error_keep(&context->error, pk_set_inputs(context, value));
    }
}

void plankey_context_set_budget(plankey_context *context, const char *name, int64_t bytes) {
    PK_NEED_OR(, context);
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error,
                      pk_amounts_set(&context->budgets, pk_span_of(name), bytes, BUDGETS));
    }
}

const uint8_t *plankey_context_inputs(const plankey_context *context, size_t *size) {
    PK_SET(size, context ? context->inputs.size : 0);
    return context && context->inputs.size ? context->inputs.data : NULL;
}

int64_t plankey_context_budget(const plankey_context *context, const char *name) {
    PK_NEED_OR(-1, context && name);
    return pk_amounts_find(&context->budgets, pk_span_of(name));
}

const char *plankey_context_budget_name(const plankey_context *context, size_t index) {
    PK_NEED_OR(NULL, context);
    return index < pk_amounts_count(&context->budgets)
               ? pk_names_get(&context->budgets.names, index).data
               : NULL;
}

plankey_status pk_general_check_complete(const plankey_context *context) {
    if (context->world_size || context->batch_size || context->policy_params.size ||
        context->available.size || context->space.begun || context->shapes.size ||
        context->constraints.ends.size) {
        return pk_invalid(context->inputs.size ? INPUTS : BUDGETS,
                          "belongs to a general context, and this one has parts of a table "
                          "context too, such as a topology or tables");
    }
    if (!context->inputs.size) {
        return pk_invalid(INPUTS, "missing: give the planner's inputs first");
    }
    if (!context->planner.size) {
        return pk_invalid(PK_FIELD(NULL, "planner"),
                          "missing: name the planner and its version first");
    }
    return PLANKEY_OK;
}

plankey_status pk_general_read(plankey_context *context, const msgpack_object *source) {
    static const char *const names[] = {"inputs", "planner", "budgets", "format"};
    const msgpack_object *fields[PK_COUNT(names)];
    PK_TRY(pk_read_fields(source, NULL, names, PK_COUNT(names) - context->exact, 2, fields));
    PK_TRY(pk_set_planner(context, fields[1]));
    PK_TRY(pk_amounts_read(&context->budgets, fields[2], BUDGETS, !context->exact));
    pk_write_object(pk_context_scratch(context, 1, PK_NUMBERS_EXACT), fields[0]);
    return pk_writer_take(&context->scratch, INPUTS, &context->inputs);
}

size_t pk_general_write(plankey_writer *writer, const plankey_context *context, bool canonical) {
    plankey_write_map(writer);
    if (canonical) {
        pk_write_text_field(writer, "format", pk_span_of(PK_GENERAL_CONTEXT_FORMAT));
    }
    plankey_write_string(writer, "inputs");
    size_t inputs_at = writer->out.size; /* no sort moves it: the fields come in order */
    pk_write_canonical(writer, canonical ? pk_span_of("\xc0") : pk_buffer_span(&context->inputs));
    plankey_write_string(writer, "budgets");
    pk_amounts_write(writer, &context->budgets, canonical);
    plankey_write_string(writer, "planner");
    pk_write_canonical(writer, pk_buffer_span(&context->planner));
    plankey_write_end(writer);
    return inputs_at;
}

plankey_status pk_general_restore(plankey_context *context, const msgpack_object *exact) {
    pk_amounts *budgets = &context->budgets;
    for (size_t i = 0; i < pk_amounts_count(budgets); i++) {
        if (!exact || exact->type != MSGPACK_OBJECT_MAP ||
            exact->via.map.size != pk_amounts_count(budgets)) {
            return pk_invalid(BUDGETS, "must have one item a budget");
        }
        /* Both were read from canonical maps, so they are in one order. */
        pk_span name = pk_names_get(&budgets->names, i);
        int64_t size = 0;
        PK_TRY(pk_read_int(&exact->via.map.ptr[i].val, BUDGETS, &size));
        PK_TRY(pk_check_size(size, BUDGETS));
        if (!pk_span_equal(name, pk_object_span(&exact->via.map.ptr[i].key)) ||
            pk_memory_step(size) != pk_memory_step(pk_amounts_size(budgets, i))) {
            return pk_invalid(PK_SPAN_FIELD(BUDGETS, name), "disagrees with the canonical form");
        }
        PK_ITEMS(&budgets->sizes, int64_t)[i] = size;
    }
    return PLANKEY_OK;
}

static void diff_encoded_field(plankey_diff *diff, const char *name, const pk_buffer *a,
                               const pk_buffer *b) {
    pk_diff_enter(diff, pk_span_of(name));
    pk_diff_values(diff, pk_buffer_span(a), pk_buffer_span(b));
    pk_diff_leave(diff, 0);
}

/* Takes the budgets from the canonical bytes, so that the changes do not come in the order in which
 * the budgets were set. */
static void diff_budgets(plankey_diff *diff, const plankey_context *a, const plankey_context *b) {
    pk_merge merge = pk_merge_open(pk_encoded_field(pk_bytes_span(a->canonical), "budgets"),
                                   pk_encoded_field(pk_bytes_span(b->canonical), "budgets"));
    pk_span name;
    pk_span steps[2];
    while (pk_merge_next(&merge, &name, steps)) {
        if (!pk_span_equal(steps[0], steps[1]) && pk_encoded_string(name, &name)) {
            pk_diff_enter(diff, pk_span_of("budgets"));
            pk_diff_enter(diff, name);
            pk_diff_sizes(diff,
                          (const int64_t[]){pk_amounts_find(&a->budgets, name),
                                            pk_amounts_find(&b->budgets, name)},
                          (const bool[]){a->exact, b->exact});
            pk_diff_leave(diff, 0);
        }
    }
}

void pk_general_diff(plankey_diff *diff, const plankey_context *a, const plankey_context *b) {
    static const char *const kinds[] = {"a table context", "a general context"};
    if (pk_context_is_general(a) != pk_context_is_general(b)) {
        pk_diff_enter(diff, pk_span_of("format"));
        pk_diff_add(diff, kinds[pk_context_is_general(a)], kinds[pk_context_is_general(b)]);
        pk_diff_leave(diff, 0);
        diff_encoded_field(diff, "planner", &a->planner, &b->planner);
        return;
    }
    diff_encoded_field(diff, "planner", &a->planner, &b->planner);
    diff_encoded_field(diff, "inputs", &a->inputs, &b->inputs);
    diff_budgets(diff, a, b);
}
