/* Writing a context: its canonical form and key, its source form, and its saved context. */
#include "context/state.h"

#include <inttypes.h>
#include <stdlib.h>

static plankey_status unset(const pk_path *path, const char *remedy) {
    return pk_invalid(path, "missing: %s first", remedy);
}

plankey_status pk_context_check_available(const plankey_context *context) {
    const pk_path *reservation = PK_FIELD(NULL, "reservation");
    size_t available = PK_LENGTH(&context->available, plankey_memory);
    if (!available) {
        return unset(PK_FIELD(reservation, "available"), "run the storage reservation (reserve)");
    }
    if (context->world_size && available != (size_t)context->world_size) {
        return pk_invalid(PK_FIELD(reservation, "available"),
                          "has %zu devices, but world_size is %" PRId64, available,
                          context->world_size);
    }
    return PLANKEY_OK;
}

static plankey_status check_complete(plankey_context *context) {
    pk_context_end_option(context);
    PK_TRY(pk_context_status(context));
    if (pk_context_is_general(context)) {
        return pk_general_check_complete(context);
    }
    if (!context->world_size) {
        return unset(PK_FIELD(NULL, "topology"), "describe the devices");
    }
    if (!context->batch_size) {
        return unset(PK_FIELD(NULL, "batch_size"), "set the batch size");
    }
    if (!context->policy_params.size) {
        return unset(PK_FIELD(NULL, "reservation"), "run the storage reservation (reserve)");
    }
    PK_TRY(pk_context_check_available(context));
    if (!context->planner.size) {
        return unset(PK_FIELD(NULL, "planner"), "name the planner and its version");
    }
    if (!context->space.begun) {
        return unset(PK_FIELD(NULL, "search_space"), "run the enumerator (enumerate)");
    }
    return PLANKEY_OK;
}

static void write_memories(plankey_writer *writer, const char *name, const pk_buffer *memories,
                           bool rounded) {
    plankey_write_string(writer, name);
    plankey_write_array(writer);
    for (size_t i = 0; i < PK_LENGTH(memories, plankey_memory); i++) {
        pk_write_memory(writer, &PK_ITEMS(memories, plankey_memory)[i], rounded);
    }
    plankey_write_end(writer);
}

static void write_encoded_field(plankey_writer *writer, const char *name, const pk_buffer *value) {
    plankey_write_string(writer, name);
    pk_write_canonical(writer, pk_buffer_span(value));
}

static void write_tables(plankey_writer *writer, const plankey_context *context) {
    plankey_write_string(writer, "tables");
    plankey_write_array(writer);
    for (size_t i = 0; i < pk_names_count(&context->table_names); i++) {
        const pk_shape *shape = &PK_ITEMS(&context->shapes, pk_shape)[i];
        plankey_write_map(writer);
        pk_write_text_field(writer, "fqn", pk_names_get(&context->table_names, i));
        plankey_write_string(writer, "shape");
        pk_write_ints(writer, shape->size, shape->dims);
        plankey_write_end(writer);
    }
    plankey_write_end(writer);
}

/* Writes a constraint with its sets as plain arrays, so that JSON can hold it. */
static void write_source_constraint(plankey_writer *writer, pk_span constraint) {
    pk_document document;
    if (!pk_error_keep(&writer->error, pk_document_read(&document, constraint))) {
        return;
    }
    const msgpack_object_map *map = &pk_document_root(&document)->via.map;
    plankey_write_map(writer);
    for (size_t i = 0; i < map->size; i++) {
        msgpack_object value = map->ptr[i].val;
        if (pk_constraint_is_set(pk_object_span(&map->ptr[i].key)) &&
            pk_object_type(&value) == PK_TYPE_SET) {
            value.via.array.ptr++; /* without its marker, a set is an array */
            value.via.array.size--;
        }
        pk_write_object(writer, &map->ptr[i].key);
        pk_write_object(writer, &value);
    }
    plankey_write_end(writer);
    pk_document_free(&document);
}

static void write_source_shards(plankey_writer *writer, const msgpack_object *runs, size_t dims) {
    size_t count = 0;
    const msgpack_object *items = pk_object_items(runs, &count);
    plankey_write_array(writer);
    for (size_t i = 0; i < count; i++) {
        pk_run run;
        const msgpack_object *perf = NULL;
        pk_error_keep(&writer->error, pk_read_run(&items[i], NULL, dims, &run, &perf));
        for (int64_t j = 0; j < run.count && pk_writer_ok(writer); j++) {
            plankey_shard shard = pk_run_shard(&run, dims, j);
            plankey_write_map(writer);
            plankey_write_string(writer, "perf");
            pk_write_map_or_empty(writer, perf);
            pk_write_shard_fields(writer, &shard, dims);
            plankey_write_end(writer);
        }
    }
    plankey_write_end(writer);
}

static void write_source_option(plankey_writer *writer, const plankey_context *context,
                                size_t index) {
    size_t table = PK_ITEMS(&context->space.tables, size_t)[index];
    pk_document document;
    if (!pk_error_keep(
            &writer->error,
            pk_document_read(&document, pk_values_get(&context->space.options, index)))) {
        return;
    }
    const msgpack_object_map *map = &pk_document_root(&document)->via.map;
    plankey_write_map(writer);
    pk_write_text_field(writer, "fqn", pk_names_get(&context->table_names, table));
    for (size_t i = 0; i < map->size; i++) {
        if (pk_span_equal(pk_object_span(&map->ptr[i].key), pk_span_of("runs"))) {
            plankey_write_string(writer, "shards");
            write_source_shards(writer, &map->ptr[i].val,
                                PK_ITEMS(&context->shapes, pk_shape)[table].dims);
        } else {
            pk_write_object(writer, &map->ptr[i].key);
            pk_write_object(writer, &map->ptr[i].val);
        }
    }
    plankey_write_end(writer);
    pk_document_free(&document);
}

static void write_source_options(plankey_writer *writer, const plankey_context *context) {
    for (size_t i = 0; i < PK_LENGTH(&context->space.tables, size_t); i++) {
        write_source_option(writer, context, i);
    }
}

static void write_options_by_table(plankey_writer *writer, const plankey_context *context) {
    const pk_search_space *space = &context->space;
    const size_t *table_of = PK_ITEMS(&space->tables, const size_t);
    size_t tables = pk_names_count(&context->table_names);
    size_t options = PK_LENGTH(&space->tables, size_t);

    /* A linked list of options for each table. A link is an index plus one, and 0 ends a list. */
    size_t *first = calloc(tables + options + 1, sizeof *first);
    if (!first) {
        pk_writer_fail(writer, pk_no_memory());
        return;
    }
    size_t *next = first + tables;
    for (size_t i = options; i-- > 0;) {
        next[i] = first[table_of[i]];
        first[table_of[i]] = i + 1;
    }
    for (size_t table = 0; table < tables; table++) {
        (context->options_are_sets ? plankey_write_set : plankey_write_array)(writer);
        for (size_t link = first[table]; link; link = next[link - 1]) {
            pk_write_canonical(writer, pk_values_get(&space->options, link - 1));
        }
        plankey_write_end(writer);
    }
    free(first);
}

static void write_table_fields(plankey_writer *writer, const plankey_context *context,
                               bool canonical) {
    write_tables(writer, context);
    write_encoded_field(writer, "planner", &context->planner);

    plankey_write_string(writer, "topology");
    plankey_write_map(writer);
    write_encoded_field(writer, "params", &context->topology_params);
    write_memories(writer, "devices", &context->devices, canonical);
    pk_write_int_field(writer, "world_size", context->world_size);
    pk_write_text_field(writer, "compute_device", pk_buffer_span(&context->compute_device));
    pk_write_int_field(writer, "intra_group_size", context->intra_group_size);
    pk_write_int_field(writer, "local_world_size", context->local_world_size);
    plankey_write_end(writer);

    pk_write_int_field(writer, "batch_size", context->batch_size);

    plankey_write_string(writer, "constraints");
    plankey_write_map(writer);
    for (size_t i = 0; i < pk_names_count(&context->constraint_names); i++) {
        pk_write_span(writer, pk_names_get(&context->constraint_names, i));
        (canonical ? pk_write_canonical
                   : write_source_constraint)(writer, pk_values_get(&context->constraints, i));
    }
    plankey_write_end(writer);

    plankey_write_string(writer, "reservation");
    plankey_write_map(writer);
    write_encoded_field(writer, "params", &context->policy_params);
    pk_write_text_field(writer, "policy", pk_buffer_span(&context->policy));
    write_memories(writer, "available", &context->available, canonical);
    plankey_write_end(writer);

    plankey_write_string(writer, "search_space");
    plankey_write_array(writer);
    (canonical ? write_options_by_table : write_source_options)(writer, context);
    plankey_write_end(writer);
}

/* Gives the canonical form, or else the source form. Fields are written in canonical order, which
 * saves sorting them. */
static plankey_status write_context(const plankey_context *context, bool canonical,
                                    plankey_bytes **out) {
    plankey_writer writer = {0};
    bool general = pk_context_is_general(context);
    plankey_write_map(&writer);
    if (canonical) {
        pk_write_text_field(&writer, "format",
                            pk_span_of(general ? PK_GENERAL_CONTEXT_FORMAT : PK_CONTEXT_FORMAT));
    }
    if (general) {
        write_encoded_field(&writer, "inputs", &context->inputs);
        plankey_write_string(&writer, "budgets");
        pk_amounts_write(&writer, &context->budgets, canonical);
        write_encoded_field(&writer, "planner", &context->planner);
    } else {
        write_table_fields(&writer, context, canonical);
    }
    plankey_write_end(&writer);
    return pk_writer_finish(&writer, out);
}

plankey_status pk_context_export(plankey_context *context, plankey_bytes **out) {
    *out = NULL;
    PK_TRY(check_complete(context));
    PK_TRY(pk_context_require_exact(context));
    return write_context(context, false, out);
}

plankey_status plankey_context_encode(plankey_context *context, const uint8_t **data,
                                      size_t *size) {
    PK_SET(size, 0);
    PK_NEED_OUT(data, size, context);
    PK_TRY(check_complete(context));
    if (!context->has_canonical) {
        plankey_bytes_free(context->canonical);
        PK_TRY(write_context(context, true, &context->canonical));
        context->has_canonical = true;
    }
    *data = plankey_bytes_data(context->canonical);
    *size = plankey_bytes_size(context->canonical);
    return PLANKEY_OK;
}

plankey_status plankey_context_key(plankey_context *context, plankey_key *out) {
    PK_NEED(context, out);
    const uint8_t *data = NULL;
    size_t size = 0;
    PK_TRY(plankey_context_encode(context, &data, &size));
    if (!context->has_key) {
        PK_TRY(plankey_key_of_bytes(data, size, &context->key));
        context->has_key = true;
    }
    *out = context->key;
    return PLANKEY_OK;
}

plankey_status pk_context_pack(plankey_context *context, bool with_key, plankey_bytes **out) {
    pk_span memory;
    pk_buffer saved = {0};
    plankey_writer writer = {0};
    *out = NULL;
    plankey_key key;
    PK_TRY(plankey_context_key(context, &key));
    pk_span canonical = pk_bytes_span(context->canonical);
    plankey_write_map(&writer);
    if (with_key) {
        plankey_write_string(&writer, "key");
        plankey_write_bytes(&writer, key.bytes, sizeof key.bytes);
    }
    if (pk_context_is_general(context)) {
        plankey_write_string(&writer, "budgets");
        pk_amounts_write(&writer, &context->budgets, false);
    } else {
        write_memories(&writer, "devices", &context->devices, false);
        write_memories(&writer, "available", &context->available, false);
    }
    plankey_write_end(&writer);
    plankey_status status = pk_writer_span(&writer, &memory);
    if (status == PLANKEY_OK) {
        pk_buffer_grow(&saved, canonical.size + memory.size);
        pk_buffer_append(&saved, canonical.data, canonical.size);
        pk_buffer_append(&saved, memory.data, memory.size);
        status = pk_buffer_to_bytes(&saved, out);
    }
    pk_writer_release(&writer);
    return status;
}
