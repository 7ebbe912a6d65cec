/* A context's lifetime, and its topology, batch size, planner, constraints and tables. */
#include "context/state.h"

#include <inttypes.h>
#include <stdlib.h>

plankey_status plankey_context_new(plankey_context **out) {
    PK_NEED_OUT(out);
    *out = calloc(1, sizeof **out);
    if (!*out) {
        return pk_no_memory();
    }
    (*out)->exact = true;
    return PLANKEY_OK;
}

void plankey_context_free(plankey_context *context) {
    if (!context) {
        return;
    }
    pk_search_space *space = &context->space;
    pk_buffer *buffers[] = {&context->compute_device,
                            &context->devices,
                            &context->topology_params,
                            &context->policy,
                            &context->policy_params,
                            &context->available,
                            &context->planner,
                            &context->shapes,
                            &context->constraints.data,
                            &context->constraints.ends,
                            &context->inputs,
                            &context->withheld,
                            &space->perf_fields,
                            &space->perf_names,
                            &space->options.data,
                            &space->options.ends,
                            &space->tables,
                            &space->runs,
                            &space->run_perf,
                            &space->new_perf,
                            &space->perf_numbers,
                            &space->fields};
    for (size_t i = 0; i < PK_COUNT(buffers); i++) {
        pk_buffer_free(buffers[i]);
    }
    pk_writer_release(&context->scratch);
    pk_amounts_free(&context->budgets);
    pk_names_free(&context->constraint_names);
    pk_names_free(&context->table_names);
    plankey_bytes_free(context->canonical);
    free(context);
}

plankey_status pk_context_status(const plankey_context *context) {
    return pk_error_raise(&context->error);
}

plankey_status pk_context_require_exact(const plankey_context *context) {
    if (!context->exact) {
        return pk_invalid(NULL, "canonical bytes lack the exact memory sizes that a plan is "
                                "checked against: give the context in its source form");
    }
    return PLANKEY_OK;
}

bool pk_context_edit(plankey_context *context) {
    context->has_canonical = false;
    context->has_key = false;
    return context->error.status == PLANKEY_OK;
}

plankey_writer *pk_context_scratch(plankey_context *context, size_t depth, pk_numbers numbers) {
    plankey_writer_reset(&context->scratch);
    context->scratch.outer_depth = depth;
    context->scratch.numbers = numbers;
    return &context->scratch;
}

plankey_status pk_context_check_size(size_t size) {
    return size > PLANKEY_MAX_BYTES ? pk_invalid(NULL, "the context is over the limit of 512 MiB")
                                    : PLANKEY_OK;
}

plankey_status pk_values_add(pk_values *values, const pk_span *pieces, size_t count) {
    for (size_t i = 0; i < count; i++) {
        PK_TRY(pk_context_check_size(values->data.size + pieces[i].size));
        pk_buffer_append(&values->data, pieces[i].data, pieces[i].size);
    }
    bool added =
        !values->data.failed && pk_buffer_append(&values->ends, &values->data.size, sizeof(size_t));
    return added ? PLANKEY_OK : pk_no_memory();
}

pk_span pk_values_get(const pk_values *values, size_t index) {
    const size_t *ends = PK_ITEMS(&values->ends, const size_t);
    size_t start = index ? ends[index - 1] : 0;
    return (pk_span){(const char *)values->data.data + start, ends[index] - start};
}

void pk_write_map_or_empty(plankey_writer *writer, const msgpack_object *map) {
    static const msgpack_object empty = {.type = MSGPACK_OBJECT_MAP};
    pk_write_object(writer, map ? map : &empty);
}

static plankey_status check_count(int64_t count, const pk_path *path) {
    if (count < 1 || count > PLANKEY_MAX_RANKS) {
        return pk_invalid(path, "must be from 1 to %d, and is %" PRId64, PLANKEY_MAX_RANKS, count);
    }
    return PLANKEY_OK;
}

static plankey_status set_memories(pk_buffer *out, const plankey_memory *items, size_t count,
                                   const pk_path *path) {
    if (!items || count < 1 || count > PLANKEY_MAX_RANKS) {
        return pk_invalid(path, "must have one item a rank, for 1 to %d ranks", PLANKEY_MAX_RANKS);
    }
    for (size_t i = 0; i < count; i++) {
        PK_TRY(pk_check_memory(&items[i], PK_INDEX(path, i)));
    }
    pk_buffer_clear(out);
    pk_buffer_append(out, items, count * sizeof *items);
    return pk_buffer_status(out);
}

plankey_status pk_set_topology(plankey_context *context, const pk_topology *topology) {
    const pk_path *path = PK_FIELD(NULL, "topology");
    PK_TRY(check_count(topology->world_size, PK_FIELD(path, "world_size")));
    PK_TRY(check_count(topology->local_world_size, PK_FIELD(path, "local_world_size")));
    PK_TRY(check_count(topology->intra_group_size, PK_FIELD(path, "intra_group_size")));
    PK_TRY(pk_check_name(topology->compute_device, PK_FIELD(path, "compute_device")));
    if (topology->device_count != (size_t)topology->world_size) {
        return pk_invalid(PK_FIELD(path, "devices"), "has %zu devices, but world_size is %" PRId64,
                          topology->device_count, topology->world_size);
    }
    PK_TRY(set_memories(&context->devices, topology->devices, topology->device_count,
                        PK_FIELD(path, "devices")));
    PK_TRY(pk_check_string_map(topology->params, PK_FIELD(path, "params")));
    pk_write_map_or_empty(pk_context_scratch(context, 2, PK_NUMBERS_BY_VALUE), topology->params);
    PK_TRY(pk_writer_take(&context->scratch, PK_FIELD(path, "params"), &context->topology_params));

    context->world_size = topology->world_size;
    context->local_world_size = topology->local_world_size;
    context->intra_group_size = topology->intra_group_size;
    pk_buffer_clear(&context->compute_device);
    pk_buffer_append(&context->compute_device, topology->compute_device.data,
                     topology->compute_device.size);
    return pk_buffer_status(&context->compute_device);
}

void plankey_context_set_topology(plankey_context *context, int64_t world_size,
                                  int64_t local_world_size, int64_t intra_group_size,
                                  const char *compute_device, const plankey_memory *devices,
                                  const plankey_writer *params) {
    PK_NEED_OR(, context);
    pk_topology topology = {world_size,
                            local_world_size,
                            intra_group_size,
                            pk_span_of(compute_device),
                            devices,
                            (size_t)world_size,
                            NULL};
    pk_document document;
    pk_error_keep(&context->error,
                  pk_read_writer(params, PK_FIELD(PK_FIELD(NULL, "topology"), "params"), &document,
                                 &topology.params));
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error, pk_set_topology(context, &topology));
    }
    pk_document_free(&document);
}

void plankey_context_set_batch_size(plankey_context *context, int64_t batch_size) {
    PK_NEED_OR(, context);
    const pk_path *path = PK_FIELD(NULL, "batch_size");
    if (pk_context_edit(context)) {
        context->batch_size = batch_size;
        pk_error_keep(&context->error, batch_size ? pk_check_size(batch_size, path)
                                                  : pk_invalid(path, "must be at least 1"));
    }
}

plankey_status pk_set_available(plankey_context *context, const plankey_memory *available,
                                size_t count) {
    return set_memories(&context->available, available, count,
                        PK_FIELD(PK_FIELD(NULL, "reservation"), "available"));
}

void plankey_context_set_available(plankey_context *context, const plankey_memory *available,
                                   size_t count) {
    PK_NEED_OR(, context);
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error, pk_set_available(context, available, count));
    }
}

plankey_status pk_set_planner(plankey_context *context, const msgpack_object *planner) {
    static const char *const required[] = {"name", "version"};
    const pk_path *path = PK_FIELD(NULL, "planner");
    PK_TRY(pk_check_string_map(planner, path));
    for (size_t i = 0; i < PK_COUNT(required); i++) {
        const msgpack_object *field = pk_object_field(planner, required[i]);
        pk_span text;
        PK_TRY(field ? pk_read_string(field, PK_FIELD(path, required[i]), &text)
                     : pk_invalid(PK_FIELD(path, required[i]), "missing"));
    }
    const msgpack_object *ordered = pk_object_field(planner, "option_order_matters");
    if (ordered && ordered->type != MSGPACK_OBJECT_BOOLEAN) {
        return pk_invalid(PK_FIELD(path, "option_order_matters"), "must be true or false");
    }
    context->options_are_sets = ordered && !ordered->via.boolean;
    pk_write_object(pk_context_scratch(context, 1, PK_NUMBERS_BY_VALUE), planner);
    return pk_writer_take(&context->scratch, path, &context->planner);
}

pk_span pk_context_planner(const plankey_context *context, const char *field) {
    pk_span text = {"", 0};
    pk_encoded_string(pk_encoded_field(pk_buffer_span(&context->planner), field), &text);
    return text;
}

void plankey_context_set_planner(plankey_context *context, const char *name, const char *version,
                                 const plankey_writer *settings) {
    PK_NEED_OR(, context);
    const pk_path *path = PK_FIELD(NULL, "planner");
    plankey_writer whole = {0};
    pk_document given;
    pk_document merged;
    const msgpack_object *map = NULL;
    pk_error_keep(&context->error, pk_read_writer(settings, path, &given, &map));
    bool ok = pk_error_keep(&context->error, pk_check_string_map(map, path));

    plankey_write_map(&whole);
    pk_write_text_field(&whole, "name", pk_span_of(name));
    pk_write_text_field(&whole, "version", pk_span_of(version));
    for (size_t i = 0; ok && map && i < map->via.map.size; i++) {
        pk_write_object(&whole, &map->via.map.ptr[i].key);
        pk_write_object(&whole, &map->via.map.ptr[i].val);
    }
    plankey_write_end(&whole);

    pk_error_keep(&context->error, pk_read_writer(&whole, path, &merged, &map));
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error, pk_set_planner(context, map));
    }
    pk_document_free(&merged);
    pk_document_free(&given);
    pk_writer_release(&whole);
}

bool pk_constraint_is_set(pk_span field) {
    return pk_span_equal(field, pk_span_of("sharding_types")) ||
           pk_span_equal(field, pk_span_of("compute_kernels"));
}

static void write_constraint_field(plankey_writer *writer, const msgpack_object_kv *field) {
    pk_span name = pk_object_span(&field->key);
    pk_write_span(writer, name);
    if (!pk_constraint_is_set(name) || pk_object_type(&field->val) != PLANKEY_TYPE_ARRAY) {
        pk_write_object(writer, &field->val);
        return;
    }
    plankey_write_set(writer);
    for (size_t i = 0; i < field->val.via.array.size; i++) {
        pk_write_object(writer, &field->val.via.array.ptr[i]);
    }
    plankey_write_end(writer);
}

plankey_status pk_add_constraint(plankey_context *context, pk_span table,
                                 const msgpack_object *fields) {
    const pk_path *parent = PK_FIELD(NULL, "constraints");
    const pk_path *path = PK_SPAN_FIELD(parent, table);
    pk_span value;
    PK_TRY(pk_check_name(table, parent));
    PK_TRY(pk_check_string_map(fields, path));
    plankey_writer *writer = pk_context_scratch(context, 2, PK_NUMBERS_BY_VALUE);
    plankey_write_map(writer);
    for (size_t i = 0; fields && i < fields->via.map.size; i++) {
        write_constraint_field(writer, &fields->via.map.ptr[i]);
    }
    plankey_write_end(writer);
    PK_TRY(pk_writer_span_at(writer, path, &value));
    plankey_status status = pk_names_add(&context->constraint_names, table);
    PK_TRY(status == PLANKEY_EXISTS ? pk_invalid(path, "repeated key") : status);
    return pk_values_add(&context->constraints, &value, 1);
}

void plankey_context_add_constraint(plankey_context *context, const char *table,
                                    const plankey_writer *fields) {
    PK_NEED_OR(, context);
    pk_document document;
    const msgpack_object *map = NULL;
    pk_error_keep(
        &context->error,
        pk_read_writer(fields, PK_FIELD(PK_FIELD(NULL, "constraints"), table), &document, &map));
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error, pk_add_constraint(context, pk_span_of(table), map));
    }
    pk_document_free(&document);
}

plankey_status pk_add_table(plankey_context *context, pk_span fqn, const int64_t *shape,
                            size_t dims) {
    size_t count = pk_names_count(&context->table_names);
    const pk_path *path = PK_INDEX(PK_FIELD(NULL, "tables"), count);
    if (count == PLANKEY_MAX_TABLES) {
        return pk_invalid(path, "over the limit of %d tables", PLANKEY_MAX_TABLES);
    }
    PK_TRY(pk_check_name(fqn, PK_FIELD(path, "fqn")));
    PK_TRY(pk_check_dims(shape ? dims : 0, PK_FIELD(path, "shape")));
    PK_TRY(pk_check_sizes(shape, dims, PK_FIELD(path, "shape")));
    plankey_status status = pk_names_add(&context->table_names, fqn);
    if (status == PLANKEY_EXISTS) {
        return pk_invalid(PK_FIELD(path, "fqn"), "a second table named %.*s", PK_SPAN_ARGS(fqn));
    }
    PK_TRY(status);
    pk_shape kept = {.dims = dims};
    for (size_t i = 0; shape && i < dims; i++) {
        kept.size[i] = shape[i];
    }
    pk_buffer_append(&context->shapes, &kept, sizeof kept);
    return pk_buffer_status(&context->shapes);
}

void plankey_context_add_table(plankey_context *context, const char *fqn, const int64_t *shape,
                               size_t dims) {
    PK_NEED_OR(, context);
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error, pk_add_table(context, pk_span_of(fqn), shape, dims));
    }
}
