/* The search space: options stream in, and their shards fold into runs. */
#include "context/state.h"

static const pk_path search_space_path = {NULL, {"search_space", sizeof "search_space" - 1}, 0};

/* The open option, by its place in the order of arrival, and its next shard. */
#define OPTION_PATH(space) PK_INDEX(&search_space_path, PK_LENGTH(&(space)->options.ends, size_t))
#define SHARD_PATH(space) PK_INDEX(PK_FIELD(OPTION_PATH(space), "shards"), (space)->shard_count)

/* The levels around an option in the canonical form, and around a run's estimates. */
enum { OPTION_DEPTH = 3, PERF_DEPTH = 6 };

void pk_search_space_free(pk_search_space *space) {
    pk_buffer_free(&space->perf_fields);
    pk_buffer_free(&space->perf_names);
    pk_buffer_free(&space->options.data);
    pk_buffer_free(&space->options.ends);
    pk_buffer_free(&space->tables);
    pk_buffer_free(&space->run_perf);
    pk_buffer_free(&space->raw_perf);
    pk_writer_release(&space->option);
}

static void end_run(pk_search_space *space) {
    plankey_writer *writer = &space->option;
    const pk_run *run = &space->run;
    const plankey_memory *storage = &run->first.storage;
    if (run->count == 0) {
        return;
    }
    plankey_write_array(writer);
    plankey_write_int(writer, run->count);
    pk_write_ints(writer, run->first.size, space->dims);
    pk_write_ints(writer, run->first.offset, space->dims);
    pk_write_ints(writer, run->step, space->dims);
    pk_write_ints(writer, (const int64_t[]){storage->hbm, storage->ddr, storage->ssd}, PK_TIERS);
    pk_write_canonical(writer, pk_buffer_span(&space->run_perf));
    plankey_write_end(writer);
    space->run.count = 0;
}

void pk_context_end_option(plankey_context *context) {
    pk_search_space *space = &context->space;
    pk_span option;
    if (!space->open || context->error.status != PLANKEY_OK) {
        return;
    }
    space->open = false;
    end_run(space);
    plankey_write_end(&space->option);
    plankey_write_end(&space->option);
    if (pk_error_keep(&context->error,
                      pk_writer_span_at(&space->option, OPTION_PATH(space), &option))) {
        pk_error_keep(&context->error, pk_values_add(&space->options, option));
    }
}

/* The names are checked, encoded and ordered once, as the keys of a map to their places. */
static plankey_status set_perf_names(plankey_context *context, const char *const *names,
                                     size_t count) {
    pk_search_space *space = &context->space;
    plankey_writer *writer = pk_context_scratch(context, 0, PK_NUMBERS_EXACT);
    pk_document document;
    pk_buffer_clear(&space->perf_fields);
    pk_buffer_clear(&space->raw_perf);
    plankey_write_map(writer);
    for (size_t i = 0; i < count; i++) {
        pk_write_int_field(writer, names ? names[i] : NULL, (int64_t)i);
    }
    plankey_write_end(writer);
    PK_TRY(pk_writer_take(writer, PK_FIELD(&search_space_path, "perf"), &space->perf_names));
    PK_TRY(pk_document_read(&document, pk_buffer_span(&space->perf_names)));
    pk_cursor cursor = pk_cursor_open(pk_buffer_span(&space->perf_names));
    for (size_t i = 0; i < count; i++) {
        pk_perf_field field = {pk_cursor_next(&cursor),
                               (size_t)pk_document_root(&document)->via.map.ptr[i].val.via.u64};
        pk_cursor_next(&cursor);
        pk_buffer_append(&space->perf_fields, &field, sizeof field);
    }
    pk_document_free(&document);
    return pk_buffer_status(&space->perf_fields);
}

void plankey_context_begin_search_space(plankey_context *context, const char *const *perf_names,
                                        size_t count) {
    pk_context_end_option(context);
    if (pk_context_edit(context)) {
        context->space.begun = true;
        pk_error_keep(&context->error, set_perf_names(context, perf_names, count));
    }
}

static plankey_status begin_option(plankey_context *context, pk_span fqn, pk_span sharding_type,
                                   pk_span compute_kernel, const msgpack_object *params) {
    pk_search_space *space = &context->space;
    plankey_writer *writer = &space->option;
    const pk_path *path = OPTION_PATH(space);
    pk_span ignored;
    if (!space->begun) {
        return pk_invalid(path, "call plankey_context_begin_search_space first");
    }
    PK_TRY(pk_check_name(fqn, PK_FIELD(path, "fqn")));
    PK_TRY(pk_check_open_map(params, PK_FIELD(path, "params")));
    size_t table = pk_names_find(&context->table_names, fqn);
    if (table == PK_NOT_FOUND) {
        return pk_invalid(PK_FIELD(path, "fqn"), "no table is named %.*s", PK_SPAN_ARGS(fqn));
    }
    space->open = true;
    space->dims = PK_ITEMS(&context->shapes, pk_shape)[table].dims;
    space->shard_count = 0;

    plankey_writer_reset(writer);
    writer->numbers = PK_NUMBERS_BY_VALUE;
    writer->outer_depth = OPTION_DEPTH;
    plankey_write_map(writer);
    pk_write_text_field(writer, "sharding_type", sharding_type);
    pk_write_text_field(writer, "compute_kernel", compute_kernel);
    plankey_write_string(writer, "params");
    pk_write_open_map(writer, params);
    plankey_write_string(writer, "runs");
    plankey_write_array(writer);
    if (!pk_writer_ok(writer)) {
        return pk_writer_span_at(writer, path, &ignored);
    }
    pk_buffer_append(&space->tables, &table, sizeof table);
    return pk_buffer_status(&space->tables);
}

void pk_context_add_option(plankey_context *context, pk_span fqn, pk_span sharding_type,
                           pk_span compute_kernel, const msgpack_object *params) {
    pk_context_end_option(context);
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error,
                      begin_option(context, fqn, sharding_type, compute_kernel, params));
    }
}

void plankey_context_add_option(plankey_context *context, const char *fqn,
                                const char *sharding_type, const char *compute_kernel,
                                const plankey_writer *params) {
    pk_document document;
    const msgpack_object *map = NULL;
    pk_context_end_option(context);
    pk_error_keep(
        &context->error,
        pk_read_writer(params, PK_FIELD(OPTION_PATH(&context->space), "params"), &document, &map));
    pk_context_add_option(context, pk_span_of(fqn), pk_span_of(sharding_type),
                          pk_span_of(compute_kernel), map);
    pk_document_free(&document);
}

/* Takes in a shard whose estimates equal the run's, if it continues the run. */
static inline bool extend_run(pk_search_space *space, const plankey_shard *shard) {
    pk_run *run = &space->run;
    if (run->count == 0 || shard->storage.hbm != run->first.storage.hbm ||
        shard->storage.ddr != run->first.storage.ddr ||
        shard->storage.ssd != run->first.storage.ssd) {
        return false;
    }
    for (size_t i = 0; i < space->dims; i++) {
        /* The run's last offset is in range, so one step more cannot overflow. */
        int64_t next = run->first.offset[i] + (run->count * run->step[i]);
        if (shard->size[i] != run->first.size[i] || (run->count > 1 && shard->offset[i] != next)) {
            return false;
        }
    }
    for (size_t i = 0; run->count == 1 && i < space->dims; i++) {
        run->step[i] = shard->offset[i] - run->first.offset[i];
    }
    run->count++;
    space->shard_count++;
    return true;
}

/* `perf` holds the shard's estimates. */
static plankey_status fold_shard(pk_search_space *space, const plankey_shard *shard,
                                 const plankey_writer *perf) {
    pk_span encoded;
    PK_TRY(pk_writer_span_at(perf, PK_FIELD(SHARD_PATH(space), "perf"), &encoded));
    if (pk_span_equal(encoded, pk_buffer_span(&space->run_perf)) && extend_run(space, shard)) {
        return PLANKEY_OK;
    }
    end_run(space);
    space->run = (pk_run){.count = 1, .first = *shard};
    space->shard_count++;
    return pk_writer_take(perf, NULL, &space->run_perf);
}

static plankey_status check_shard(const pk_search_space *space, const plankey_shard *shard) {
    if (!space->open) {
        return pk_invalid(&search_space_path, "call plankey_context_add_option before its shards");
    }
    return pk_check_shard(shard, space->dims, SHARD_PATH(space));
}

static plankey_status add_numbers(plankey_context *context, const plankey_shard *shard,
                                  const double *perf) {
    pk_search_space *space = &context->space;
    size_t count = PK_LENGTH(&space->perf_fields, pk_perf_field);
    pk_span raw = {(const char *)perf, count * sizeof *perf};
    PK_TRY(check_shard(space, shard));
    if (count && !perf) {
        return pk_invalid(PK_FIELD(SHARD_PATH(space), "perf"), "the estimates are NULL");
    }
    plankey_writer *writer = pk_context_scratch(context, PERF_DEPTH, PK_NUMBERS_SINGLE);
    plankey_write_map(writer);
    for (size_t i = 0; i < count; i++) {
        const pk_perf_field *field = &PK_ITEMS(&space->perf_fields, pk_perf_field)[i];
        pk_write_canonical(writer, field->name);
        plankey_write_float(writer, perf[field->index]);
    }
    plankey_write_end(writer);
    pk_buffer_clear(&space->raw_perf);
    pk_buffer_append(&space->raw_perf, raw.data, raw.size);
    PK_TRY(pk_buffer_status(&space->raw_perf));
    return fold_shard(space, shard, writer);
}

void plankey_context_add_shard(plankey_context *context, const plankey_shard *shard,
                               const double *perf) {
    pk_search_space *space = &context->space;
    /* Most shards repeat their neighbour's estimates bit for bit, and need no encoding. While a run
     * is open nothing is memoised, so there is nothing for an edit to drop either. */
    if (space->raw_perf.size && perf && pk_shard_in_range(shard, space->dims) &&
        memcmp(perf, space->raw_perf.data, space->raw_perf.size) == 0 && extend_run(space, shard)) {
        return;
    }
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error, add_numbers(context, shard, perf));
    }
}

static plankey_status add_map(plankey_context *context, const plankey_shard *shard,
                              const msgpack_object *perf) {
    pk_search_space *space = &context->space;
    PK_TRY(check_shard(space, shard));
    PK_TRY(pk_check_open_map(perf, PK_FIELD(SHARD_PATH(space), "perf")));
    pk_write_open_map(pk_context_scratch(context, PERF_DEPTH, PK_NUMBERS_SINGLE), perf);
    pk_buffer_clear(&space->raw_perf);
    return fold_shard(space, shard, &context->scratch);
}

void pk_context_add_shard(plankey_context *context, const plankey_shard *shard,
                          const msgpack_object *perf) {
    if (pk_context_edit(context)) {
        pk_error_keep(&context->error, add_map(context, shard, perf));
    }
}

plankey_shard pk_run_shard(const pk_run *run, size_t dims, int64_t index) {
    plankey_shard shard = run->first;
    for (size_t i = 0; i < dims; i++) {
        shard.offset[i] += index * run->step[i];
    }
    return shard;
}

void pk_context_add_run(plankey_context *context, const pk_run *run, const msgpack_object *perf) {
    pk_search_space *space = &context->space;
    /* After three shards the open run has this run's step, however the first two were folded. */
    for (int64_t i = 0; i < run->count && i < 3; i++) {
        plankey_shard shard = pk_run_shard(run, space->dims, i);
        pk_context_add_shard(context, &shard, perf);
    }
    if (run->count > 3 && pk_context_edit(context)) {
        if (space->run.count > PK_SIZE_LIMIT - run->count) {
            pk_error_keep(&context->error, pk_invalid(OPTION_PATH(space), "too many shards"));
            return;
        }
        space->run.count += run->count - 3;
    }
}

plankey_status pk_read_run(const msgpack_object *object, const pk_path *path, size_t dims,
                           pk_run *run, const msgpack_object **perf) {
    const msgpack_object *items = NULL;
    size_t count = 0;
    size_t tiers = PK_TIERS;
    int64_t storage[PLANKEY_MAX_DIMS] = {0};
    *run = (pk_run){0};
    PK_TRY(pk_read_array(object, path, &items, &count));
    if (count != PK_RUN_PERF + 1) {
        return pk_invalid(path, "a run has %d items, not %zu", PK_RUN_PERF + 1, count);
    }
    PK_TRY(pk_read_int(&items[PK_RUN_COUNT], path, &run->count));
    PK_TRY(pk_read_dims(&items[PK_RUN_SIZE], path, run->first.size, &dims));
    PK_TRY(pk_read_dims(&items[PK_RUN_OFFSET], path, run->first.offset, &dims));
    PK_TRY(pk_read_dims(&items[PK_RUN_STEP], path, run->step, &dims));
    PK_TRY(pk_read_dims(&items[PK_RUN_STORAGE], path, storage, &tiers));
    run->first.storage = (plankey_memory){storage[0], storage[1], storage[2]};
    *perf = &items[PK_RUN_PERF];
    PK_TRY(pk_check_shard(&run->first, dims, path));
    PK_TRY(run->count ? pk_check_size(run->count, path) : pk_invalid(path, "an empty run"));
    for (size_t i = 0; i < dims; i++) {
        int64_t last = 0;
        if (__builtin_mul_overflow(run->count - 1, run->step[i], &last) ||
            __builtin_add_overflow(last, run->first.offset[i], &last) || last < 0 ||
            last >= PK_SIZE_LIMIT) {
            return pk_invalid(path, "the run's offsets are out of range");
        }
    }
    return PLANKEY_OK;
}
