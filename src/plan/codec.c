/* A plan as msgpack. */
#include "context/context.h"
#include "plan/one_pass.h"

static void write_params(plankey_writer *writer, const plankey_plan *plan, pk_piece params) {
    if (params.present) {
        plankey_write_string(writer, "params");
        pk_write_canonical(writer, pk_plan_span(plan, params));
    }
}

static void write_table(plankey_writer *writer, const plankey_plan *plan,
                        const pk_plan_table *table) {
    const pk_placed_shard *shards = PK_ITEMS(&plan->shards, pk_placed_shard) + table->first_shard;
    plankey_write_map(writer);
    pk_write_text_field(writer, "fqn", pk_plan_span(plan, table->fqn));
    write_params(writer, plan, table->params);
    plankey_write_string(writer, "shards");
    plankey_write_array(writer);
    for (size_t i = 0; i < table->shard_count; i++) {
        plankey_write_map(writer);
        pk_write_int_field(writer, "rank", shards[i].rank);
        pk_write_shard_fields(writer, &shards[i].shard, table->dims);
        plankey_write_end(writer);
    }
    plankey_write_end(writer);
    pk_write_text_field(writer, "sharding_type", pk_plan_span(plan, table->sharding_type));
    pk_write_text_field(writer, "compute_kernel", pk_plan_span(plan, table->compute_kernel));
    plankey_write_end(writer);
}

static void write_table_fields(plankey_writer *writer, const plankey_plan *plan) {
    pk_write_text_field(writer, "format", pk_span_of(PK_PLAN_FORMAT));
    write_params(writer, plan, plan->params);
    plankey_write_string(writer, "tables");
    plankey_write_array(writer);
    for (size_t i = 0; i < plankey_plan_table_count(plan); i++) {
        write_table(writer, plan, &PK_ITEMS(&plan->tables, pk_plan_table)[i]);
    }
    plankey_write_end(writer);
}

static void write_general_fields(plankey_writer *writer, const plankey_plan *plan) {
    if (pk_amounts_count(&plan->usage)) {
        plankey_write_string(writer, "usage");
        pk_amounts_write(writer, &plan->usage, false);
    }
    plankey_write_string(writer, "value");
    pk_write_canonical(writer, pk_plan_span(plan, plan->value));
    pk_write_text_field(writer, "format", pk_span_of(PK_GENERAL_PLAN_FORMAT));
    write_params(writer, plan, plan->params);
}

plankey_status plankey_plan_encode(const plankey_plan *plan, plankey_bytes **out) {
    PK_NEED_OUT(out, plan);
    plankey_writer writer = {0};
    PK_TRY(pk_plan_status(plan));
    plankey_write_map(&writer);
    (pk_plan_is_general(plan) ? write_general_fields : write_table_fields)(&writer, plan);
    if (plan->producer.present) {
        pk_write_text_field(&writer, "producer", pk_plan_span(plan, plan->producer));
    }
    plankey_write_end(&writer);
    return pk_writer_finish(&writer, out);
}

static plankey_status read_table(plankey_plan *plan, const msgpack_object *object,
                                 const pk_path *path) {
    static const char *const names[] = {"fqn", "sharding_type", "compute_kernel", "shards",
                                        "params"};
    static const char *const shard_names[] = {"size", "offset", "storage", "rank"};
    const pk_path *list = PK_FIELD(path, "shards");
    const msgpack_object *fields[PK_COUNT(names)];
    const msgpack_object *shards = NULL;
    pk_span texts[3];
    size_t count = 0;
    size_t dims = 0;
    PK_TRY(pk_read_fields(object, path, names, PK_COUNT(names), 4, fields));
    for (size_t i = 0; i < PK_COUNT(texts); i++) {
        PK_TRY(pk_read_string(fields[i], PK_FIELD(path, names[i]), &texts[i]));
    }
    PK_TRY(pk_read_array(fields[3], list, &shards, &count));
    if (count == 0) {
        return pk_invalid(list, "a table needs a shard");
    }
    for (size_t i = 0; i < count; i++) {
        const pk_path *place = PK_INDEX(list, i);
        const msgpack_object *shard_fields[PK_COUNT(shard_names)];
        plankey_shard shard = {0};
        int64_t rank = 0;
        PK_TRY(pk_read_fields(&shards[i], place, shard_names, 4, 4, shard_fields));
        PK_TRY(pk_read_shard(shard_fields, place, &shard, &dims));
        PK_TRY(pk_read_int(shard_fields[3], PK_FIELD(place, "rank"), &rank));
        if (i == 0) { /* the first shard says how many dimensions the table has */
            PK_TRY(pk_plan_add_table(plan, texts, dims, fields[4]));
        }
        PK_TRY(pk_plan_add_shard(plan, rank, &shard));
    }
    return PLANKEY_OK;
}

static plankey_status read_producer(plankey_plan *plan, const msgpack_object *producer) {
    const pk_path *path = PK_FIELD(NULL, "producer");
    pk_span name;
    if (!producer) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_read_string(producer, path, &name));
    return pk_plan_keep_name(plan, name, path, &plan->producer);
}

static plankey_status read_table_plan(plankey_plan *plan, const msgpack_object *root) {
    static const char *const names[] = {"tables", "params", "producer", "format"};
    const msgpack_object *fields[PK_COUNT(names)];
    const msgpack_object *tables = NULL;
    size_t count = 0;
    PK_TRY(pk_read_fields(root, NULL, names, PK_COUNT(names), 1, fields));
    PK_TRY(pk_plan_keep_params(plan, fields[1], PK_FIELD(NULL, "params"), &plan->params));
    PK_TRY(read_producer(plan, fields[2]));
    PK_TRY(pk_read_array(fields[0], PK_FIELD(NULL, "tables"), &tables, &count));
    for (size_t i = 0; i < count; i++) {
        PK_TRY(read_table(plan, &tables[i], PK_INDEX(PK_FIELD(NULL, "tables"), i)));
    }
    return PLANKEY_OK;
}

static plankey_status read_general_plan(plankey_plan *plan, const msgpack_object *root) {
    static const char *const names[] = {"value", "usage", "producer", "params", "format"};
    const msgpack_object *fields[PK_COUNT(names)];
    PK_TRY(pk_read_fields(root, NULL, names, PK_COUNT(names), 1, fields));
    PK_TRY(pk_amounts_read(&plan->usage, fields[1], PK_FIELD(NULL, "usage"), false));
    PK_TRY(read_producer(plan, fields[2]));
    PK_TRY(pk_plan_keep_params(plan, fields[3], PK_FIELD(NULL, "params"), &plan->params));
    return pk_plan_keep_object(plan, fields[0], PK_FIELD(NULL, "value"), &plan->value);
}

static plankey_status read_plan(plankey_plan *plan, const msgpack_object *root,
                                const plankey_context *context) {
    const msgpack_object *format = pk_object_field(root, "format");
    if (root->type != MSGPACK_OBJECT_MAP) {
        return pk_invalid(NULL, "a plan is a map, not %s", pk_type_name(pk_object_type(root)));
    }
    bool general = !pk_object_field(root, "tables") &&
                   (pk_object_field(root, "value") || pk_object_field(root, "usage") ||
                    (context && pk_context_is_general(context)));
    const char *known = general ? PK_GENERAL_PLAN_FORMAT : PK_PLAN_FORMAT;
    if (format && !pk_span_equal(pk_object_span(format), pk_span_of(known))) {
        return pk_invalid(PK_FIELD(NULL, "format"), "this release reads only %s", known);
    }
    return (general ? read_general_plan : read_table_plan)(plan, root);
}

plankey_status pk_plan_read(plankey_plan *plan, pk_span data, const plankey_context *context) {
    pk_document document;
    PK_TRY(pk_document_read(&document, data));
    plankey_status status = read_plan(plan, pk_document_root(&document), context);
    pk_document_free(&document);
    return status;
}

/* Finds the value in an encoded general plan without parsing it. The fields come in the order
 * usage, value, format, so the value ends at the bytes of the format field, if those occur once. */
static bool find_value(pk_span data, pk_span *value) {
    static const char format[] = "\xa6"
                                 "format"
                                 "\xae" PK_GENERAL_PLAN_FORMAT;
    const size_t format_size = sizeof format - 1;
    size_t usage_size = 0;
    if (data.size < 7 + format_size) {
        return false;
    }
    size_t start = 1;
    if (memcmp(data.data + start, "\xa5usage", 6) == 0 &&
        pk_encoded_size((pk_span){data.data + 7, data.size - 7}, &usage_size) == PLANKEY_OK) {
        start += 6 + usage_size;
    }
    if (data.size - start < 6 + format_size || memcmp(data.data + start, "\xa5value", 6) != 0) {
        return false;
    }
    start += 6;
    const char *end = memmem(data.data + start, data.size - start, format, format_size);
    if (!end || memmem(end + 1, data.size - (size_t)(end + 1 - data.data), format, format_size)) {
        return false;
    }
    *value = (pk_span){data.data + start, (size_t)(end - data.data) - start};
    return value->size > 0;
}

plankey_status pk_plan_read_encoded(plankey_plan *plan, pk_span data) {
    pk_span value;
    if (pk_plan_read_in_one_pass(plan, data)) {
        return PLANKEY_OK;
    }
    if (!find_value(data, &value)) {
        return pk_plan_read(plan, data, NULL);
    }
    /* The rest is read as a plan whose value is null. */
    pk_buffer rest = {0};
    plankey_status status = pk_splice_null(data, value, &rest);
    if (status == PLANKEY_OK) {
        status = pk_plan_read(plan, pk_buffer_span(&rest), NULL);
    }
    pk_buffer_free(&rest);
    return status == PLANKEY_OK ? pk_plan_keep(plan, value, &plan->value) : status;
}

plankey_status plankey_plan_decode(const void *data, size_t size, plankey_plan **out) {
    PK_NEED_OUT(out);
    PK_TRY(plankey_plan_new(out));
    plankey_status status = pk_plan_read(*out, (pk_span){data, size}, NULL);
    if (status != PLANKEY_OK) {
        plankey_plan_free(*out);
        *out = NULL;
    }
    return status;
}
