/* Building a plan, and reading its fields. */
#include "plan/plan.h"

#include <inttypes.h>
#include <stdlib.h>

#define TABLE_PATH(index) PK_INDEX(PK_FIELD(NULL, "tables"), (index))

plankey_status plankey_plan_new(plankey_plan **out) {
    PK_NEED_OUT(out);
    *out = calloc(1, sizeof **out);
    return *out ? PLANKEY_OK : pk_no_memory();
}

void plankey_plan_free(plankey_plan *plan) {
    if (plan) {
        pk_buffer_free(&plan->text);
        pk_amounts_free(&plan->usage);
        pk_buffer_free(&plan->tables);
        pk_buffer_free(&plan->shards);
        free(plan);
    }
}

plankey_status pk_plan_status(const plankey_plan *plan) {
    PK_TRY(pk_error_raise(&plan->error));
    if (pk_plan_is_general(plan) && plan->tables.size) {
        return pk_invalid(PK_FIELD(NULL, plan->value.present ? "value" : "usage"),
                          "belongs to a general plan, and this one has tables too");
    }
    if (pk_plan_is_general(plan) && !plan->value.present) {
        return pk_invalid(PK_FIELD(NULL, "value"), "missing");
    }
    for (size_t i = 0; i < plankey_plan_table_count(plan); i++) {
        if (plankey_plan_shard_count(plan, i) == 0) {
            return pk_invalid(PK_FIELD(TABLE_PATH(i), "shards"), "a table needs a shard");
        }
    }
    return PLANKEY_OK;
}

/* Copies a caller's `count` strings into `copies`, and points `out` at them. The caller may have
 * borrowed them from this plan, whose memory moves as it grows. */
static plankey_status copy_strings(const char *const *strings, size_t count, pk_buffer *copies,
                                   pk_span *out) {
    size_t total = 1;
    for (size_t i = 0; i < count; i++) {
        out[i] = pk_span_of(strings[i]);
        total += out[i].size;
    }
    if (!pk_buffer_grow(copies, total)) {
        return pk_no_memory();
    }
    for (size_t i = 0; i < count; i++) {
        const char *copy = (const char *)copies->data + copies->size;
        pk_buffer_append(copies, out[i].data, out[i].size);
        out[i].data = out[i].data ? copy : NULL;
    }
    return PLANKEY_OK;
}

plankey_status pk_plan_keep(plankey_plan *plan, pk_span bytes, pk_piece *out) {
    size_t start = plan->text.size;
    pk_buffer_append(&plan->text, bytes.data, bytes.size);
    *out = (pk_piece){start, bytes.size, pk_buffer_append(&plan->text, "", 1)};
    return pk_buffer_status(&plan->text);
}

plankey_status pk_plan_keep_name(plankey_plan *plan, pk_span name, const pk_path *path,
                                 pk_piece *out) {
    PK_TRY(pk_check_name(name, path));
    return pk_plan_keep(plan, name, out);
}

plankey_status pk_plan_keep_object(plankey_plan *plan, const msgpack_object *object,
                                   const pk_path *path, pk_piece *out) {
    plankey_writer writer = {0};
    pk_span canonical;
    for (const pk_path *step = path; step; step = step->parent) {
        writer.outer_depth++;
    }
    pk_write_object(&writer, object);
    plankey_status status = pk_writer_span_at(&writer, path, &canonical);
    if (status == PLANKEY_OK) {
        status = pk_plan_keep(plan, canonical, out);
    }
    pk_writer_release(&writer);
    return status;
}

plankey_status pk_plan_keep_params(plankey_plan *plan, const msgpack_object *params,
                                   const pk_path *path, pk_piece *out) {
    *out = (pk_piece){0};
    PK_TRY(pk_check_string_map(params, path));
    return params ? pk_plan_keep_object(plan, params, path, out) : PLANKEY_OK;
}

void plankey_plan_set_producer(plankey_plan *plan, const char *producer) {
    PK_NEED_OR(, plan);
    pk_buffer copies = {0};
    pk_span name;
    if (pk_error_keep(&plan->error, copy_strings(&producer, 1, &copies, &name))) {
        pk_error_keep(&plan->error,
                      pk_plan_keep_name(plan, name, PK_FIELD(NULL, "producer"), &plan->producer));
    }
    pk_buffer_free(&copies);
}

void plankey_plan_set_value(plankey_plan *plan, const plankey_writer *value) {
    PK_NEED_OR(, plan);
    pk_span bytes;
    if (pk_error_keep(&plan->error, pk_field_value(value, PK_FIELD(NULL, "value"), &bytes))) {
        pk_error_keep(&plan->error, pk_plan_keep(plan, bytes, &plan->value));
    }
}

void plankey_plan_set_usage(plankey_plan *plan, const char *name, int64_t bytes) {
    PK_NEED_OR(, plan);
    pk_buffer copies = {0};
    pk_span copy;
    if (pk_error_keep(&plan->error, copy_strings(&name, 1, &copies, &copy))) {
        pk_error_keep(&plan->error,
                      pk_amounts_set(&plan->usage, copy, bytes, PK_FIELD(NULL, "usage")));
    }
    pk_buffer_free(&copies);
}

void plankey_plan_set_params(plankey_plan *plan, const plankey_writer *params) {
    PK_NEED_OR(, plan);
    const pk_path *path = PK_FIELD(NULL, "params");
    pk_document document;
    const msgpack_object *map = NULL;
    if (pk_error_keep(&plan->error, pk_read_writer(params, path, &document, &map))) {
        pk_error_keep(&plan->error, pk_plan_keep_params(plan, map, path, &plan->params));
    }
    pk_document_free(&document);
}

plankey_status pk_plan_add_table(plankey_plan *plan, const pk_span names[3], size_t dims,
                                 const msgpack_object *params) {
    size_t count = plankey_plan_table_count(plan);
    const pk_path *path = TABLE_PATH(count);
    pk_plan_table table = {.dims = dims, .first_shard = PK_LENGTH(&plan->shards, pk_placed_shard)};
    if (count == PLANKEY_MAX_TABLES) {
        return pk_invalid(path, "over the limit of %d tables", PLANKEY_MAX_TABLES);
    }
    PK_TRY(pk_check_dims(dims, path));
    PK_TRY(pk_plan_keep_name(plan, names[0], PK_FIELD(path, "fqn"), &table.fqn));
    PK_TRY(
        pk_plan_keep_name(plan, names[1], PK_FIELD(path, "sharding_type"), &table.sharding_type));
    PK_TRY(
        pk_plan_keep_name(plan, names[2], PK_FIELD(path, "compute_kernel"), &table.compute_kernel));
    PK_TRY(pk_plan_keep_params(plan, params, PK_FIELD(path, "params"), &table.params));
    pk_buffer_append(&plan->tables, &table, sizeof table);
    return pk_buffer_status(&plan->tables);
}

void plankey_plan_add_table(plankey_plan *plan, const char *fqn, size_t dims,
                            const char *sharding_type, const char *compute_kernel,
                            const plankey_writer *params) {
    PK_NEED_OR(, plan);
    const char *const strings[] = {fqn, sharding_type, compute_kernel};
    pk_span names[PK_COUNT(strings)];
    pk_buffer copies = {0};
    const pk_path *path = PK_FIELD(TABLE_PATH(plankey_plan_table_count(plan)), "params");
    pk_document document;
    const msgpack_object *map = NULL;
    if (pk_error_keep(&plan->error, pk_read_writer(params, path, &document, &map)) &&
        pk_error_keep(&plan->error, copy_strings(strings, PK_COUNT(strings), &copies, names))) {
        pk_error_keep(&plan->error, pk_plan_add_table(plan, names, dims, map));
    }
    pk_buffer_free(&copies);
    pk_document_free(&document);
}

plankey_status pk_plan_add_shard(plankey_plan *plan, int64_t rank, const plankey_shard *shard) {
    size_t count = plankey_plan_table_count(plan);
    if (count == 0) {
        return pk_invalid(NULL, "call plankey_plan_add_table before its shards");
    }
    pk_plan_table *table = &PK_ITEMS(&plan->tables, pk_plan_table)[count - 1];
    const pk_path *path = PK_INDEX(PK_FIELD(TABLE_PATH(count - 1), "shards"), table->shard_count);
    if (rank < 0 || rank >= PLANKEY_MAX_RANKS) {
        return pk_invalid(PK_FIELD(path, "rank"), "must be from 0 to %d, and is %" PRId64,
                          PLANKEY_MAX_RANKS - 1, rank);
    }
    PK_TRY(pk_check_shard(shard, table->dims, path));
    pk_placed_shard placed = {.rank = rank, .shard.storage = shard->storage};
    memcpy(placed.shard.size, shard->size, table->dims * sizeof(int64_t));
    memcpy(placed.shard.offset, shard->offset, table->dims * sizeof(int64_t));
    table->shard_count += pk_buffer_append(&plan->shards, &placed, sizeof placed);
    return pk_buffer_status(&plan->shards);
}

void plankey_plan_add_shard(plankey_plan *plan, int64_t rank, const plankey_shard *shard) {
    PK_NEED_OR(, plan);
    if (plan->error.status == PLANKEY_OK) {
        pk_error_keep(&plan->error, pk_plan_add_shard(plan, rank, shard));
    }
}

pk_span pk_plan_span(const plankey_plan *plan, pk_piece piece) {
    return (pk_span){piece.present ? (const char *)plan->text.data + piece.start : NULL,
                     piece.present ? piece.size : 0};
}

static const uint8_t *bytes_of(const plankey_plan *plan, pk_piece piece, size_t *size) {
    pk_span bytes = pk_plan_span(plan, piece);
    PK_SET(size, bytes.size);
    return (const uint8_t *)bytes.data;
}

/* An empty table if the index is out of range. */
static const pk_plan_table *table_at(const plankey_plan *plan, size_t index) {
    static const pk_plan_table none;
    return index < plankey_plan_table_count(plan) ? &PK_ITEMS(&plan->tables, pk_plan_table)[index]
                                                  : &none;
}

const char *plankey_plan_producer(const plankey_plan *plan) {
    return plan ? pk_plan_span(plan, plan->producer).data : NULL;
}

const uint8_t *plankey_plan_value(const plankey_plan *plan, size_t *size) {
    return bytes_of(plan, plan ? plan->value : (pk_piece){0}, size);
}

size_t plankey_plan_usage_count(const plankey_plan *plan) {
    return plan ? pk_amounts_count(&plan->usage) : 0;
}

const char *plankey_plan_usage(const plankey_plan *plan, size_t index, int64_t *bytes) {
    bool present = index < plankey_plan_usage_count(plan);
    if (bytes) {
        *bytes = present ? pk_amounts_size(&plan->usage, index) : 0;
    }
    return present ? pk_names_get(&plan->usage.names, index).data : NULL;
}

const uint8_t *plankey_plan_params(const plankey_plan *plan, size_t *size) {
    return bytes_of(plan, plan ? plan->params : (pk_piece){0}, size);
}

size_t plankey_plan_table_count(const plankey_plan *plan) {
    return plan ? PK_LENGTH(&plan->tables, pk_plan_table) : 0;
}

const char *plankey_plan_table_fqn(const plankey_plan *plan, size_t table) {
    return pk_plan_span(plan, table_at(plan, table)->fqn).data;
}

size_t plankey_plan_table_dims(const plankey_plan *plan, size_t table) {
    return table_at(plan, table)->dims;
}

const char *plankey_plan_table_sharding_type(const plankey_plan *plan, size_t table) {
    return pk_plan_span(plan, table_at(plan, table)->sharding_type).data;
}

const char *plankey_plan_table_compute_kernel(const plankey_plan *plan, size_t table) {
    return pk_plan_span(plan, table_at(plan, table)->compute_kernel).data;
}

const uint8_t *plankey_plan_table_params(const plankey_plan *plan, size_t table, size_t *size) {
    return bytes_of(plan, table_at(plan, table)->params, size);
}

size_t plankey_plan_shard_count(const plankey_plan *plan, size_t table) {
    return table_at(plan, table)->shard_count;
}

const plankey_shard *plankey_plan_shard(const plankey_plan *plan, size_t table, size_t shard,
                                        int64_t *rank) {
    const pk_plan_table *owner = table_at(plan, table);
    const pk_placed_shard *placed =
        shard < owner->shard_count
            ? &PK_ITEMS(&plan->shards, pk_placed_shard)[owner->first_shard + shard]
            : NULL;
    if (rank) {
        *rank = placed ? placed->rank : 0;
    }
    return placed ? &placed->shard : NULL;
}
