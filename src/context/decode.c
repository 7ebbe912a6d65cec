/* Reading a context from its source form, its canonical form or a saved context. */
#include "context/state.h"

static plankey_status read_memories(const plankey_context *context, const msgpack_object *object,
                                    const pk_path *path, pk_buffer *out) {
    const msgpack_object *items = NULL;
    size_t count = 0;
    PK_TRY(pk_read_array(object, path, &items, &count));
    for (size_t i = 0; i < count; i++) {
        plankey_memory memory;
        PK_TRY(pk_read_memory(&items[i], PK_INDEX(path, i), &memory));
        if (!context->exact) {
            memory = (plankey_memory){pk_size_in_step(memory.hbm), pk_size_in_step(memory.ddr),
                                      pk_size_in_step(memory.ssd)};
        }
        pk_buffer_append(out, &memory, sizeof memory);
    }
    return pk_buffer_status(out);
}

static plankey_status read_topology(plankey_context *context, const msgpack_object *object) {
    static const char *const names[] = {"world_size",     "local_world_size", "intra_group_size",
                                        "compute_device", "devices",          "params"};
    const pk_path *path = PK_FIELD(NULL, "topology");
    const msgpack_object *fields[PK_COUNT(names)];
    pk_topology topology = {0};
    pk_buffer devices = {0};
    PK_TRY(pk_read_fields(object, path, names, PK_COUNT(names), 5, fields));
    PK_TRY(pk_read_int(fields[0], PK_FIELD(path, names[0]), &topology.world_size));
    PK_TRY(pk_read_int(fields[1], PK_FIELD(path, names[1]), &topology.local_world_size));
    PK_TRY(pk_read_int(fields[2], PK_FIELD(path, names[2]), &topology.intra_group_size));
    PK_TRY(pk_read_string(fields[3], PK_FIELD(path, names[3]), &topology.compute_device));
    plankey_status status = read_memories(context, fields[4], PK_FIELD(path, names[4]), &devices);
    if (status == PLANKEY_OK) {
        topology.devices = PK_ITEMS(&devices, plankey_memory);
        topology.device_count = PK_LENGTH(&devices, plankey_memory);
        topology.params = fields[5];
        status = pk_set_topology(context, &topology);
    }
    pk_buffer_free(&devices);
    return status;
}

static plankey_status read_batch_size(plankey_context *context, const msgpack_object *object) {
    int64_t batch_size = 0;
    PK_TRY(pk_read_int(object, PK_FIELD(NULL, "batch_size"), &batch_size));
    plankey_context_set_batch_size(context, batch_size);
    return pk_context_status(context);
}

static plankey_status read_reservation(plankey_context *context, const msgpack_object *object) {
    static const char *const names[] = {"policy", "available", "params"};
    const pk_path *path = PK_FIELD(NULL, "reservation");
    const msgpack_object *fields[PK_COUNT(names)];
    pk_span policy;
    pk_buffer available = {0};
    PK_TRY(pk_read_fields(object, path, names, PK_COUNT(names), 2, fields));
    PK_TRY(pk_read_string(fields[0], PK_FIELD(path, names[0]), &policy));
    PK_TRY(pk_set_policy(context, policy, fields[2]));
    plankey_status status = read_memories(context, fields[1], PK_FIELD(path, names[1]), &available);
    if (status == PLANKEY_OK) {
        status = pk_set_available(context, PK_ITEMS(&available, plankey_memory),
                                  PK_LENGTH(&available, plankey_memory));
    }
    pk_buffer_free(&available);
    return status;
}

static plankey_status read_constraints(plankey_context *context, const msgpack_object *object) {
    PK_TRY(pk_check_string_map(object, PK_FIELD(NULL, "constraints")));
    for (size_t i = 0; i < object->via.map.size; i++) {
        const msgpack_object_kv *entry = &object->via.map.ptr[i];
        PK_TRY(pk_add_constraint(context, pk_object_span(&entry->key), &entry->val));
    }
    return PLANKEY_OK;
}

static plankey_status read_tables(plankey_context *context, const msgpack_object *object) {
    static const char *const names[] = {"fqn", "shape"};
    const pk_path *parent = PK_FIELD(NULL, "tables");
    const msgpack_object *items = NULL;
    size_t count = 0;
    PK_TRY(pk_read_array(object, parent, &items, &count));
    if (count > PLANKEY_MAX_TABLES) {
        return pk_invalid(parent, "%zu is over the limit of %d tables", count, PLANKEY_MAX_TABLES);
    }
    for (size_t i = 0; i < count; i++) {
        const pk_path *path = PK_INDEX(parent, i);
        const msgpack_object *fields[PK_COUNT(names)];
        pk_span fqn;
        pk_shape shape = {0};
        PK_TRY(pk_read_fields(&items[i], path, names, 2, 2, fields));
        PK_TRY(pk_read_string(fields[0], PK_FIELD(path, "fqn"), &fqn));
        PK_TRY(pk_read_dims(fields[1], PK_FIELD(path, "shape"), shape.size, &shape.dims));
        PK_TRY(pk_add_table(context, fqn, shape.size, shape.dims));
    }
    return PLANKEY_OK;
}

static plankey_status read_shard(plankey_context *context, const msgpack_object *object,
                                 const pk_path *path) {
    static const char *const names[] = {"size", "offset", "storage", "perf"};
    const msgpack_object *fields[PK_COUNT(names)];
    pk_run run = {.count = 1};
    size_t dims = context->space.dims;
    PK_TRY(pk_read_fields(object, path, names, PK_COUNT(names), 3, fields));
    PK_TRY(pk_read_shard(fields, path, &run.first, &dims));
    return pk_add_run(context, &run, fields[3]);
}

static plankey_status read_run(plankey_context *context, const msgpack_object *object,
                               const pk_path *path) {
    pk_run run;
    const msgpack_object *perf = NULL;
    PK_TRY(pk_read_run(object, path, context->space.dims, &run, &perf));
    return pk_add_run(context, &run, perf);
}

/* In the source form an option names its table and lists shards, and `fqn` has NULL data. In the
 * canonical form it lists runs, and `fqn` is the table that it stands under. */
static plankey_status read_option(plankey_context *context, const msgpack_object *object,
                                  const pk_path *path, pk_span fqn) {
    bool source = !fqn.data;
    const char *const names[] = {"fqn", "sharding_type", "compute_kernel",
                                 source ? "shards" : "runs", "params"};
    const msgpack_object *fields[PK_COUNT(names)] = {0};
    const msgpack_object *items = NULL;
    size_t count = 0;
    size_t skip = source ? 0 : 1;
    pk_span sharding_type;
    pk_span compute_kernel;
    PK_TRY(pk_read_fields(object, path, names + skip, 5 - skip, 4 - skip, fields + skip));
    if (source) {
        PK_TRY(pk_read_string(fields[0], PK_FIELD(path, names[0]), &fqn));
    }
    PK_TRY(pk_read_string(fields[1], PK_FIELD(path, names[1]), &sharding_type));
    PK_TRY(pk_read_string(fields[2], PK_FIELD(path, names[2]), &compute_kernel));
    const pk_path *list = PK_FIELD(path, names[3]);
    PK_TRY(pk_read_array(fields[3], list, &items, &count));
    pk_context_add_option(context, fqn, sharding_type, compute_kernel, fields[4]);
    PK_TRY(pk_context_status(context));
    for (size_t i = 0; i < count; i++) {
        PK_TRY((source ? read_shard : read_run)(context, &items[i], PK_INDEX(list, i)));
    }
    return PLANKEY_OK;
}

static plankey_status read_search_space(plankey_context *context, const msgpack_object *object) {
    const pk_path *path = PK_FIELD(NULL, "search_space");
    const msgpack_object *items = NULL;
    size_t count = 0;
    PK_TRY(pk_read_array(object, path, &items, &count));
    context->space.begun = true;
    if (!context->exact && count != pk_names_count(&context->table_names)) {
        return pk_invalid(path, "must have one item a table in the canonical form");
    }
    for (size_t i = 0; i < count; i++) {
        if (context->exact) {
            PK_TRY(read_option(context, &items[i], PK_INDEX(path, i), (pk_span){NULL, 0}));
            continue;
        }
        size_t option_count = 0;
        const msgpack_object *options = pk_object_items(&items[i], &option_count);
        for (size_t j = 0; j < option_count; j++) {
            PK_TRY(read_option(context, &options[j], PK_INDEX(PK_INDEX(path, i), j),
                               pk_names_get(&context->table_names, i)));
        }
    }
    return PLANKEY_OK;
}

/* The fields of a table context. A general context has none of those before "planner". */
static const char *const field_names[] = {"topology", "batch_size",   "reservation", "constraints",
                                          "tables",   "search_space", "planner",     "format"};
enum { TABLE_ONLY_FIELDS = 6 };

static plankey_status read_table_context(plankey_context *context, const msgpack_object *source) {
    static const struct {
        size_t field;
        plankey_status (*read)(plankey_context *, const msgpack_object *);
    } readers[] = {{0, read_topology},    {1, read_batch_size}, {2, read_reservation},
                   {3, read_constraints}, {6, pk_set_planner},  {4, read_tables},
                   {5, read_search_space}};
    const msgpack_object *fields[PK_COUNT(field_names)] = {0};
    const msgpack_object *tables = pk_object_field(source, "tables");
    if (!tables || tables->type == MSGPACK_OBJECT_NIL) {
        return pk_invalid(PK_FIELD(NULL, "tables"), "missing");
    }
    /* "format" is the last name, and only the canonical form may have it. */
    PK_TRY(pk_read_fields(source, NULL, field_names, PK_COUNT(field_names) - context->exact, 0,
                          fields));
    for (size_t i = 0; i < PK_COUNT(readers); i++) {
        if (fields[readers[i].field]) {
            PK_TRY(readers[i].read(context, fields[readers[i].field]));
        }
    }
    return PLANKEY_OK;
}

/* A map that has neither `inputs` nor a field of a table context is read as general too. Its error
 * then lists the fields of a general context, which helps if `inputs` was misspelt. */
static bool is_general(const msgpack_object *source) {
    bool tabular = source->via.map.size == 0;
    for (size_t i = 0; i < TABLE_ONLY_FIELDS; i++) {
        tabular = tabular || pk_object_field(source, field_names[i]);
    }
    return !tabular || pk_object_field(source, "inputs");
}

static plankey_status read_whole(plankey_context *context, const msgpack_object *root,
                                 pk_span data) {
    const msgpack_object *format = pk_object_field(root, "format");
    const uint8_t *canonical = NULL;
    size_t size = 0;
    if (root->type != MSGPACK_OBJECT_MAP) {
        return pk_invalid(NULL, "a context is a map, not %s", pk_type_name(pk_object_type(root)));
    }
    if (format && !pk_span_equal(pk_object_span(format), pk_span_of(PK_CONTEXT_FORMAT)) &&
        !pk_span_equal(pk_object_span(format), pk_span_of(PK_GENERAL_CONTEXT_FORMAT))) {
        return pk_invalid(PK_FIELD(NULL, "format"),
                          "this release reads only " PK_CONTEXT_FORMAT
                          " and " PK_GENERAL_CONTEXT_FORMAT " as a context, and this is %.*s",
                          PK_SPAN_ARGS(pk_object_span(format)));
    }
    context->exact = !format;
    plankey_status status =
        (is_general(root) ? pk_general_read : read_table_context)(context, root);
    /* This is the only time that the context is encoded: it keeps the bytes for its key. It also
     * shows that the context is complete, and that bytes which claim to be canonical are. */
    if (status == PLANKEY_OK) {
        status = plankey_context_encode(context, &canonical, &size);
    }
    if (format && status != PLANKEY_NO_MEMORY &&
        !pk_span_equal((pk_span){(const char *)canonical, size}, data)) {
        return pk_invalid(PK_FIELD(NULL, "format"), "marks the canonical bytes of a context, and "
                                                    "these are not; the source form has no format");
    }
    return status;
}

plankey_status plankey_context_decode(const void *data, size_t size, plankey_context **out) {
    PK_NEED_OUT(out);
    pk_document document;
    pk_span bytes = {data, size};
    PK_TRY(pk_document_read(&document, bytes));
    plankey_status status = plankey_context_new(out);
    if (status == PLANKEY_OK) {
        status = read_whole(*out, pk_document_root(&document), bytes);
    }
    if (status != PLANKEY_OK) {
        plankey_context_free(*out);
        *out = NULL;
    }
    pk_document_free(&document);
    return status;
}

plankey_status pk_context_of_writer(const plankey_writer *writer, plankey_context **out) {
    pk_span source;
    *out = NULL;
    PK_TRY(pk_writer_span(writer, &source));
    /* `inputs` sorts first among the fields of a general context. The context is decoded with null
     * in their place, and then they are copied in. */
    pk_cursor fields = pk_cursor_open(source);
    if (pk_encoded_type(source) != PLANKEY_TYPE_MAP ||
        !pk_span_equal(pk_cursor_next(&fields), pk_span_of("\xa6inputs"))) {
        return plankey_context_decode(source.data, source.size, out);
    }
    pk_span inputs = pk_cursor_next(&fields);
    pk_buffer rest = {0};
    plankey_status status = pk_splice_null(source, inputs, &rest);
    if (status == PLANKEY_OK) {
        status = plankey_context_decode(rest.data, rest.size, out);
    }
    if (status == PLANKEY_OK && pk_context_edit(*out)) {
        status = pk_set_inputs(*out, inputs);
    }
    if (status != PLANKEY_OK) {
        plankey_context_free(*out);
        *out = NULL;
    }
    pk_buffer_free(&rest);
    return status;
}

/* Replaces the rounded sizes in `memories` with the exact ones that were saved under `name`. */
static plankey_status restore_memories(plankey_context *context, const msgpack_object *object,
                                       const char *name, pk_buffer *memories) {
    const pk_path *path = PK_FIELD(NULL, name);
    size_t count = 0;
    const msgpack_object *items = pk_object_items(pk_object_field(object, name), &count);
    if (count != (size_t)context->world_size) {
        return pk_invalid(path, "must have one item a rank");
    }
    for (size_t i = 0; i < count; i++) {
        plankey_memory *kept = &PK_ITEMS(memories, plankey_memory)[i];
        plankey_memory exact;
        PK_TRY(pk_read_memory(&items[i], PK_INDEX(path, i), &exact));
        PK_TRY(pk_check_memory(&exact, PK_INDEX(path, i)));
        for (size_t tier = 0; tier < PK_TIERS; tier++) {
            if (pk_memory_step(pk_tier(&exact, tier)) != pk_memory_step(pk_tier(kept, tier))) {
                return pk_invalid(PK_INDEX(path, i), "disagrees with the canonical form");
            }
        }
        *kept = exact;
    }
    return PLANKEY_OK;
}

static plankey_status restore_sizes(plankey_context *context, const msgpack_object *sizes) {
    if (pk_context_is_general(context)) {
        return pk_general_restore(context, pk_object_field(sizes, "budgets"));
    }
    PK_TRY(restore_memories(context, sizes, "devices", &context->devices));
    return restore_memories(context, sizes, "available", &context->available);
}

plankey_status pk_context_unpack(pk_span saved, plankey_context **out) {
    pk_document memory;
    size_t size = 0;
    plankey_context *context = NULL;
    *out = NULL;
    PK_TRY(pk_encoded_size(saved, &size));
    PK_TRY(pk_document_read(&memory, (pk_span){saved.data + size, saved.size - size}));
    const msgpack_object *root = pk_document_root(&memory);
    plankey_status status = plankey_context_decode(saved.data, size, &context);
    if (status == PLANKEY_OK) {
        status = restore_sizes(context, root);
    }
    if (status == PLANKEY_OK) {
        const msgpack_object *key = pk_object_field(root, "key");
        if (key && key->type == MSGPACK_OBJECT_BIN && key->via.bin.size == PLANKEY_KEY_SIZE) {
            memcpy(context->key.bytes, key->via.bin.ptr, PLANKEY_KEY_SIZE);
            context->has_key = true;
        }
        context->exact = true;
        *out = context;
    } else {
        plankey_context_free(context);
    }
    pk_document_free(&memory);
    return status;
}
