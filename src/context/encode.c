/* Writing a context: its canonical form and key, its source form, and its saved context. */
#include "context/state.h"
#include "key/hash.h"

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

static void write_memories(plankey_writer *writer, const pk_buffer *memories, bool rounded) {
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

/* The fields that the source form and the canonical form share. They are written in canonical
 * order, which saves sorting them. */
static void write_common_fields(plankey_writer *writer, const plankey_context *context,
                                bool rounded) {
    write_tables(writer, context);
    write_encoded_field(writer, "planner", &context->planner);

    plankey_write_string(writer, "topology");
    plankey_write_map(writer);
    write_encoded_field(writer, "params", &context->topology_params);
    plankey_write_string(writer, "devices");
    write_memories(writer, &context->devices, rounded);
    pk_write_int_field(writer, "world_size", context->world_size);
    pk_write_text_field(writer, "compute_device", pk_buffer_span(&context->compute_device));
    pk_write_int_field(writer, "intra_group_size", context->intra_group_size);
    pk_write_int_field(writer, "local_world_size", context->local_world_size);
    plankey_write_end(writer);

    pk_write_int_field(writer, "batch_size", context->batch_size);
}

static void write_reservation(plankey_writer *writer, const plankey_context *context,
                              bool rounded) {
    plankey_write_string(writer, "reservation");
    plankey_write_map(writer);
    write_encoded_field(writer, "params", &context->policy_params);
    pk_write_text_field(writer, "policy", pk_buffer_span(&context->policy));
    plankey_write_string(writer, "available");
    write_memories(writer, &context->available, rounded);
    plankey_write_end(writer);
}

/* Calls `write` with the bytes of each constraint. */
static void write_constraints(plankey_writer *writer, const plankey_context *context,
                              void (*write)(plankey_writer *, pk_span)) {
    plankey_write_string(writer, "constraints");
    plankey_write_map(writer);
    for (size_t i = 0; i < pk_names_count(&context->constraint_names); i++) {
        pk_write_span(writer, pk_names_get(&context->constraint_names, i));
        write(writer, pk_values_get(&context->constraints, i));
    }
    plankey_write_end(writer);
}

/* Takes the canonical bytes piece by piece. It has the signature of msgpack-c's callback. */
typedef int sink(void *self, const char *data, size_t size);

/* Gives `take` the search space a table at a time, with each table's options put together in
 * `writer`. */
static plankey_status stream_options(const plankey_context *context, plankey_writer *writer,
                                     sink *take, void *self) {
    const pk_search_space *space = &context->space;
    const size_t *table_of = PK_ITEMS(&space->tables, const size_t);
    size_t tables = pk_names_count(&context->table_names);
    size_t options = PK_LENGTH(&space->tables, size_t);

    /* A linked list of options for each table. A link is an index plus one, and 0 ends a list. */
    size_t *first = calloc(tables + options + 1, sizeof *first);
    if (!first) {
        return pk_no_memory();
    }
    size_t *next = first + tables;
    for (size_t i = options; i-- > 0;) {
        next[i] = first[table_of[i]];
        first[table_of[i]] = i + 1;
    }
    plankey_status status = PLANKEY_OK;
    msgpack_pack_array(&(msgpack_packer){self, take}, tables);
    for (size_t table = 0; table < tables && status == PLANKEY_OK; table++) {
        pk_span piece;
        plankey_writer_reset(writer);
        (context->options_are_sets ? plankey_write_set : plankey_write_array)(writer);
        for (size_t link = first[table]; link; link = next[link - 1]) {
            pk_write_canonical(writer, pk_values_get(&space->options, link - 1));
        }
        plankey_write_end(writer);
        status = pk_writer_span(writer, &piece);
        take(self, piece.data, piece.size);
    }
    free(first);
    return status;
}

/* Gives `take` the canonical bytes, so that a key needs no second copy of the inputs or the search
 * space. The other fields are written first, with null, which is one byte, where the large one
 * goes. */
static plankey_status stream_canonical(plankey_context *context, sink *take, void *self) {
    plankey_writer *writer = pk_context_scratch(context, 0, PK_NUMBERS_EXACT);
    pk_span head;
    if (pk_context_is_general(context)) {
        size_t at = pk_general_write(writer, context, true);
        PK_TRY(pk_writer_span(writer, &head));
        take(self, head.data, at);
        take(self, (const char *)context->inputs.data, context->inputs.size);
        take(self, head.data + at + 1, head.size - at - 1);
        return PLANKEY_OK;
    }
    plankey_write_map(writer);
    pk_write_text_field(writer, "format", pk_span_of(PK_CONTEXT_FORMAT));
    write_common_fields(writer, context, true);
    write_constraints(writer, context, pk_write_canonical);
    write_reservation(writer, context, true);

    /* This is the longest name and so sorts last, which makes its null the last byte. */
    plankey_write_string(writer, "search_space");
    plankey_write_nil(writer);
    plankey_write_end(writer);
    PK_TRY(pk_writer_span(writer, &head));
    take(self, head.data, head.size - 1);
    return stream_options(context, writer, take, self);
}

static int take_into_buffer(void *self, const char *data, size_t size) {
    return !pk_buffer_append(self, data, size);
}

typedef struct counted_hash {
    pk_sha256 hash;
    size_t size;
} counted_hash;

static int take_into_hash(void *self, const char *data, size_t size) {
    pk_sha256_add(&((counted_hash *)self)->hash, data, size);
    ((counted_hash *)self)->size += size;
    return 0;
}

plankey_status plankey_context_encode(plankey_context *context, const uint8_t **data,
                                      size_t *size) {
    PK_SET(size, 0);
    PK_NEED_OUT(data, size, context);
    PK_TRY(check_complete(context));
    if (!context->has_canonical) {
        plankey_bytes_free(context->canonical);
        context->canonical = NULL;
        pk_buffer bytes = {0};
        plankey_status status = stream_canonical(context, take_into_buffer, &bytes);
        if (status == PLANKEY_OK) {
            status = pk_context_check_size(bytes.size);
        }
        if (status == PLANKEY_OK) {
            status = pk_buffer_to_bytes(&bytes, &context->canonical);
        }
        pk_buffer_free(&bytes);
        PK_TRY(status);
        context->has_canonical = true;
    }
    *data = plankey_bytes_data(context->canonical);
    *size = plankey_bytes_size(context->canonical);
    return PLANKEY_OK;
}

static plankey_status hash_canonical(plankey_context *context) {
    if (context->has_canonical) {
        pk_span bytes = pk_bytes_span(context->canonical);
        return plankey_key_of_bytes(bytes.data, bytes.size, &context->key);
    }
    counted_hash counted = {0};
    pk_sha256_begin(&counted.hash);
    plankey_status status = stream_canonical(context, take_into_hash, &counted);
    PK_TRY(pk_sha256_finish(&counted.hash, context->key.bytes));
    return status == PLANKEY_OK ? pk_context_check_size(counted.size) : status;
}

plankey_status plankey_context_key(plankey_context *context, plankey_key *out) {
    PK_NEED(context, out);
    PK_TRY(check_complete(context));
    if (!context->has_key) {
        PK_TRY(hash_canonical(context));
        context->has_key = true;
    }
    *out = context->key;
    return PLANKEY_OK;
}

plankey_status pk_context_pack(plankey_context *context, bool with_key, plankey_bytes **out) {
    const uint8_t *data = NULL;
    size_t size = 0;
    pk_span memory;
    pk_buffer saved = {0};
    plankey_writer writer = {0};
    *out = NULL;
    plankey_key key;
    PK_TRY(plankey_context_encode(context, &data, &size));
    PK_TRY(plankey_context_key(context, &key));
    plankey_write_map(&writer);
    if (with_key) {
        plankey_write_string(&writer, "key");
        plankey_write_bytes(&writer, key.bytes, sizeof key.bytes);
    }
    if (pk_context_is_general(context)) {
        plankey_write_string(&writer, "budgets");
        pk_amounts_write(&writer, &context->budgets, false);
    } else {
        plankey_write_string(&writer, "devices");
        write_memories(&writer, &context->devices, false);
        plankey_write_string(&writer, "available");
        write_memories(&writer, &context->available, false);
    }
    plankey_write_end(&writer);
    plankey_status status = pk_writer_span(&writer, &memory);
    if (status == PLANKEY_OK) {
        pk_buffer_grow(&saved, size + memory.size);
        pk_buffer_append(&saved, data, size);
        pk_buffer_append(&saved, memory.data, memory.size);
        status = pk_buffer_to_bytes(&saved, out);
    }
    pk_writer_release(&writer);
    return status;
}

/* Writes a constraint with its sets as plain arrays, so that JSON can hold it. */
static void write_source_constraint(plankey_writer *writer, pk_span constraint) {
    pk_document document;
    if (!pk_writer_ok(writer) ||
        !pk_error_keep(&writer->error, pk_document_read(&document, constraint))) {
        return;
    }
    const msgpack_object_map *map = &pk_document_root(&document)->via.map;
    plankey_write_map(writer);
    for (size_t i = 0; i < map->size; i++) {
        msgpack_object value = map->ptr[i].val;
        if (pk_constraint_is_set(pk_object_span(&map->ptr[i].key)) &&
            pk_object_type(&value) == PLANKEY_TYPE_SET) {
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
    if (!pk_writer_ok(writer) ||
        !pk_error_keep(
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

plankey_status pk_context_export(plankey_context *context, plankey_bytes **out) {
    plankey_writer writer = {0};
    *out = NULL;
    PK_TRY(check_complete(context));
    PK_TRY(pk_context_require_exact(context));
    if (pk_context_is_general(context)) {
        pk_general_write(&writer, context, false);
        return pk_writer_finish(&writer, out);
    }
    plankey_write_map(&writer);
    write_common_fields(&writer, context, false);
    write_constraints(&writer, context, write_source_constraint);
    write_reservation(&writer, context, false);
    plankey_write_string(&writer, "search_space");
    plankey_write_array(&writer);
    for (size_t i = 0; i < PK_LENGTH(&context->space.tables, size_t); i++) {
        write_source_option(&writer, context, i);
    }
    plankey_write_end(&writer);
    plankey_write_end(&writer);
    return pk_writer_finish(&writer, out);
}
