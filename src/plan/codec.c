/* A plan as msgpack. */
#include "plan/plan.h"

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

plankey_status plankey_plan_encode(const plankey_plan *plan, plankey_bytes **out) {
    plankey_writer writer = {0};
    *out = NULL;
    PK_TRY(pk_plan_status(plan));
    plankey_write_map(&writer);
    pk_write_text_field(&writer, "format", pk_span_of(PK_PLAN_FORMAT));
    write_params(&writer, plan, plan->params);
    plankey_write_string(&writer, "tables");
    plankey_write_array(&writer);
    for (size_t i = 0; i < plankey_plan_table_count(plan); i++) {
        write_table(&writer, plan, &PK_ITEMS(&plan->tables, pk_plan_table)[i]);
    }
    plankey_write_end(&writer);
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
        const msgpack_object *parts[PK_COUNT(shard_names)];
        plankey_shard shard = {0};
        int64_t rank = 0;
        PK_TRY(pk_read_fields(&shards[i], place, shard_names, 4, 4, parts));
        PK_TRY(pk_read_shard(parts, place, &shard, &dims));
        PK_TRY(pk_read_int(parts[3], PK_FIELD(place, "rank"), &rank));
        if (i == 0) { /* the first shard says how many dimensions the table has */
            PK_TRY(pk_plan_add_table(plan, texts, dims, fields[4]));
        }
        PK_TRY(pk_plan_add_shard(plan, rank, &shard));
    }
    return PLANKEY_OK;
}

static plankey_status read_plan(plankey_plan *plan, const msgpack_object *root) {
    static const char *const names[] = {"tables", "params", "producer", "format"};
    const msgpack_object *fields[PK_COUNT(names)];
    const msgpack_object *format = pk_object_field(root, "format");
    const msgpack_object *tables = NULL;
    size_t count = 0;
    pk_span producer;
    if (root->type != MSGPACK_OBJECT_MAP) {
        return pk_invalid(NULL, "a plan is a map, not %s", pk_type_name(pk_object_type(root)));
    }
    if (format && !pk_span_equal(pk_object_span(format), pk_span_of(PK_PLAN_FORMAT))) {
        return pk_invalid(PK_FIELD(NULL, "format"), "this release reads only " PK_PLAN_FORMAT);
    }
    PK_TRY(pk_read_fields(root, NULL, names, PK_COUNT(names), 1, fields));
    PK_TRY(pk_plan_keep_params(plan, fields[1], PK_FIELD(NULL, "params"), &plan->params));
    if (fields[2]) {
        PK_TRY(pk_read_string(fields[2], PK_FIELD(NULL, "producer"), &producer));
        PK_TRY(pk_plan_keep_name(plan, producer, PK_FIELD(NULL, "producer"), &plan->producer));
    }
    PK_TRY(pk_read_array(fields[0], PK_FIELD(NULL, "tables"), &tables, &count));
    for (size_t i = 0; i < count; i++) {
        PK_TRY(read_table(plan, &tables[i], PK_INDEX(PK_FIELD(NULL, "tables"), i)));
    }
    return PLANKEY_OK;
}

plankey_status pk_plan_read(plankey_plan *plan, pk_span data) {
    pk_document document;
    PK_TRY(pk_document_read(&document, data));
    plankey_status status = read_plan(plan, pk_document_root(&document));
    pk_document_free(&document);
    return status;
}

plankey_status plankey_plan_decode(const void *data, size_t size, plankey_plan **out) {
    PK_TRY(plankey_plan_new(out));
    plankey_status status = pk_plan_read(*out, (pk_span){data, size});
    if (status != PLANKEY_OK) {
        plankey_plan_free(*out);
        *out = NULL;
    }
    return status;
}
