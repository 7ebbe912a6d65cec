/* Building the search space. Each option is encoded as soon as it ends, and its shards are folded
 * into runs as they arrive, so no list of shards is ever held. */
#include "canon/emit.h"
#include "context/state.h"

static const pk_path search_space_path = {NULL, {"search_space", sizeof "search_space" - 1}, 0};

/* For errors: the path of the open option, counted in order of arrival, and of its next shard. */
#define OPTION_PATH(space) PK_INDEX(&search_space_path, PK_LENGTH(&(space)->options.ends, size_t))
#define SHARD_PATH(space) PK_INDEX(PK_FIELD(OPTION_PATH(space), "shards"), count_shards(space))

/* How many containers surround an option's params in the canonical form, and a run's estimates. */
enum { PARAMS_DEPTH = 4, PERF_DEPTH = 6 };

/* How many shards the open option has so far. */
static size_t count_shards(const pk_search_space *space) {
    return (size_t)(space->shards_in_runs + space->run.count);
}

static plankey_status end_run(pk_search_space *space) {
    if (space->run.count == 0) {
        return PLANKEY_OK;
    }
    pk_run_append(&space->runs, &space->run, space->dims, pk_buffer_span(&space->run_perf));
    space->run_count++;
    space->shards_in_runs += space->run.count;
    space->run.count = 0;
    return space->runs.failed ? pk_no_memory() : pk_context_check_size(space->runs.size);
}

/* An option is a map of four fields. "runs" has the shortest name, and so sorts first. */
PK_FLATTEN static plankey_status end_option(pk_search_space *space) {
    uint8_t head[2 * PK_HEAD_ROOM];
    uint8_t *at = head;
    PK_TRY(end_run(space));
    msgpack_pack_map(PK_PACKER(at), 4);
    at = pk_put_text(at, pk_span_of("runs"));
    msgpack_pack_array(PK_PACKER(at), space->run_count);
    const pk_span pieces[] = {{(const char *)head, (size_t)(at - head)},
                              pk_buffer_span(&space->runs),
                              pk_buffer_span(&space->fields)};
    return pk_values_add(&space->options, pieces, PK_COUNT(pieces));
}

void pk_context_end_option(plankey_context *context) {
    if (context->space.open && context->error.status == PLANKEY_OK) {
        context->space.open = false;
        pk_error_keep(&context->error, end_option(&context->space));
    }
}

/* Writing a map from each name to its index checks the names, encodes them and sorts them, once for
 * all the shards that follow. */
static plankey_status set_perf_names(plankey_context *context, const char *const *names,
                                     size_t count) {
    pk_search_space *space = &context->space;
    plankey_writer *writer = pk_context_scratch(context, 0, PK_NUMBERS_EXACT);
    pk_document document;
    pk_buffer_clear(&space->perf_fields);
    space->has_perf_numbers = false;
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
    PK_NEED_OR(, context);
    pk_context_end_option(context);
    if (pk_context_edit(context)) {
        context->space.begun = true;
        pk_error_keep(&context->error, set_perf_names(context, perf_names, count));
    }
}

/* Encodes the other three fields of an option, in canonical order, from checked strings and the
 * canonical bytes of `params`. */
PK_FLATTEN static plankey_status encode_fields(pk_buffer *out, pk_span params,
                                               pk_span sharding_type, pk_span compute_kernel) {
    enum { NAMES_AND_HEADS = 64 };
    out->size = 0;
    if (!pk_reserve(out,
                    NAMES_AND_HEADS + params.size + sharding_type.size + compute_kernel.size)) {
        return pk_no_memory();
    }
    uint8_t *at = pk_put_text(out->data, pk_span_of("params"));
    at = pk_copy_short(at, params.data, params.size);
    at = pk_put_text(pk_put_text(at, pk_span_of("sharding_type")), sharding_type);
    at = pk_put_text(pk_put_text(at, pk_span_of("compute_kernel")), compute_kernel);
    out->size = (size_t)(at - out->data);
    return PLANKEY_OK;
}

static plankey_status begin_option(plankey_context *context, pk_span fqn, pk_span sharding_type,
                                   pk_span compute_kernel, const msgpack_object *params) {
    pk_search_space *space = &context->space;
    const pk_path *path = OPTION_PATH(space);
    pk_span encoded = pk_span_of("\x80"); /* the empty map */
    if (!space->begun) {
        return pk_invalid(path, "call plankey_context_begin_search_space first");
    }
    size_t table = fqn.data ? pk_names_find(&context->table_names, fqn) : PK_NOT_FOUND;
    if (table == PK_NOT_FOUND) {
        PK_TRY(pk_check_name(fqn, PK_FIELD(path, "fqn")));
        return pk_invalid(PK_FIELD(path, "fqn"), "no table is named %.*s", PK_SPAN_ARGS(fqn));
    }
    PK_TRY(pk_check_text(sharding_type, PK_FIELD(path, "sharding_type")));
    PK_TRY(pk_check_text(compute_kernel, PK_FIELD(path, "compute_kernel")));
    if (params) {
        PK_TRY(pk_check_string_map(params, PK_FIELD(path, "params")));
        pk_write_object(pk_context_scratch(context, PARAMS_DEPTH, PK_NUMBERS_BY_VALUE), params);
        PK_TRY(pk_writer_span_at(&context->scratch, PK_FIELD(path, "params"), &encoded));
    }
    PK_TRY(encode_fields(&space->fields, encoded, sharding_type, compute_kernel));
    space->open = true;
    space->dims = PK_ITEMS(&context->shapes, pk_shape)[table].dims;
    space->runs.size = 0;
    space->run_count = 0;
    space->shards_in_runs = 0;
    return pk_buffer_append(&space->tables, &table, sizeof table) ? PLANKEY_OK : pk_no_memory();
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
    PK_NEED_OR(, context);
    pk_document document = {0};
    const msgpack_object *map = NULL;
    if (params) {
        pk_context_end_option(context); /* so that an error has the new option's index */
        pk_error_keep(&context->error,
                      pk_read_writer(params, PK_FIELD(OPTION_PATH(&context->space), "params"),
                                     &document, &map));
    }
    pk_context_add_option(context, pk_span_of(fqn), pk_span_of(sharding_type),
                          pk_span_of(compute_kernel), map);
    pk_document_free(&document);
}

/* Counts a shard into the open run if it continues that run, and says whether it did. The caller
 * has found that their estimates are equal. The shard need not have been checked: it is refused if
 * an offset is out of range, and all else in it must equal the run's first shard. */
PK_INLINE bool extend_run(pk_run *run, const plankey_shard *shard, size_t dims) {
    const plankey_shard *first = &run->first;
    int64_t count = run->count;
    int64_t bits = count + 1; /* the OR of every number that must be from 0 to 2^62 - 1 */
    if (count == 0 || shard->storage.hbm != first->storage.hbm ||
        shard->storage.ddr != first->storage.ddr || shard->storage.ssd != first->storage.ssd) {
        return false;
    }
    for (size_t i = 0; i < dims; i++) {
        /* The run's last offset and its step are both below 2^62, so this cannot overflow. */
        if (shard->size[i] != first->size[i] ||
            (count > 1 && shard->offset[i] != first->offset[i] + (count * run->step[i]))) {
            return false;
        }
        bits |= shard->offset[i];
    }
    if ((uint64_t)bits >= PK_SIZE_LIMIT) {
        return false;
    }
    for (size_t i = 0; count == 1 && i < dims; i++) { /* the second shard sets the step */
        run->step[i] = shard->offset[i] - first->offset[i];
    }
    run->count = count + 1;
    return true;
}

static plankey_status check_run(const pk_search_space *space, const plankey_shard *first,
                                int64_t count) {
    if (!space->open) {
        return pk_invalid(&search_space_path, "call plankey_context_add_option before its shards");
    }
    if (count >= PK_SIZE_LIMIT - (int64_t)count_shards(space)) {
        return pk_invalid(OPTION_PATH(space), "an option must have fewer than 2^62 shards");
    }
    if (!first) {
        return pk_invalid(SHARD_PATH(space), "the shard is NULL");
    }
    return pk_shard_in_range(first, space->dims)
               ? PLANKEY_OK
               : pk_check_shard(first, space->dims, SHARD_PATH(space));
}

/* Adds the shards of a checked run, whose estimates are in `new_perf`, with the same result as if
 * they came one by one. Its first two shards may join the run that is open, even if that has
 * another step. But after the third, the open run has this one's step, and the rest only add to its
 * count. */
static plankey_status add_run(pk_search_space *space, const pk_run *run) {
    enum { ONE_BY_ONE = 3 };
    if (!pk_span_equal(pk_buffer_span(&space->new_perf), pk_buffer_span(&space->run_perf))) {
        PK_TRY(end_run(space));
        pk_buffer spare = space->run_perf;
        space->run_perf = space->new_perf;
        space->new_perf = spare;
    }
    plankey_shard shard = run->first;
    for (int64_t i = 0; i < run->count && i < ONE_BY_ONE; i++) {
        for (size_t dim = 0; i && dim < space->dims; dim++) {
            shard.offset[dim] += run->step[dim];
        }
        if (!extend_run(&space->run, &shard, space->dims)) {
            PK_TRY(end_run(space));
            space->run.count = 1;
            space->run.first = shard;
            memset(space->run.step, 0, sizeof space->run.step);
        }
    }
    space->run.count += run->count > ONE_BY_ONE ? run->count - ONE_BY_ONE : 0;
    return PLANKEY_OK;
}

/* Encodes a caller's estimates into `new_perf`, and keeps the numbers for is_last_perf. */
PK_FLATTEN static plankey_status encode_perf(pk_search_space *space, const double *perf) {
    const pk_perf_field *fields = PK_ITEMS(&space->perf_fields, pk_perf_field);
    size_t count = PK_LENGTH(&space->perf_fields, pk_perf_field);
    if (count && !perf) {
        return pk_invalid(PK_FIELD(SHARD_PATH(space), "perf"), "the estimates are NULL");
    }
    space->new_perf.size = 0;
    space->perf_numbers.size = 0;
    space->has_perf_numbers =
        pk_buffer_append(&space->perf_numbers, perf, count * sizeof *perf) &&
        pk_reserve(&space->new_perf, space->perf_names.size + ((count + 1) * PK_HEAD_ROOM));
    if (!space->has_perf_numbers) {
        return pk_no_memory();
    }
    uint8_t *at = space->new_perf.data;
    msgpack_pack_map(PK_PACKER(at), count);
    for (size_t i = 0; i < count; i++) {
        at = pk_copy_short(at, fields[i].name.data, fields[i].name.size);
        at = pk_put_number(at, perf[fields[i].index], PK_NUMBERS_SINGLE);
    }
    space->new_perf.size = (size_t)(at - space->new_perf.data);
    return PLANKEY_OK;
}

static plankey_status add_shards(pk_search_space *space, const plankey_shard *first,
                                 const int64_t *step, size_t count, const double *perf) {
    pk_run run;
    run.count = count < (size_t)PK_SIZE_LIMIT ? (int64_t)count : PK_SIZE_LIMIT;
    PK_TRY(check_run(space, first, run.count));
    run.first = *first;
    for (size_t i = 0; i < PLANKEY_MAX_DIMS; i++) {
        run.step[i] = step && i < space->dims ? step[i] : 0;
    }
    if (step && !pk_run_in_range(&run, space->dims)) {
        return pk_invalid(PK_FIELD(SHARD_PATH(space), "offset"),
                          "with this step, the offset of the last of %zu shards is not from 0 to "
                          "2^62 - 1",
                          count);
    }
    PK_TRY(encode_perf(space, perf));
    return add_run(space, &run);
}

void plankey_context_add_shards(plankey_context *context, const plankey_shard *first,
                                const int64_t *step, size_t count, const double *perf) {
    PK_NEED_OR(, context);
    if (count && pk_context_edit(context)) {
        pk_error_keep(&context->error, add_shards(&context->space, first, step, count, perf));
    }
}

static bool is_last_perf(const pk_search_space *space, const double *perf) {
    size_t size = space->perf_numbers.size;
    return space->has_perf_numbers &&
           (size == 0 || (perf && memcmp(perf, space->perf_numbers.data, size) == 0));
}

/* Most shards continue the open run, and are only counted. That needs no pk_context_edit: taking a
 * key ends the option, so no key is kept while a run is open. */
void plankey_context_add_shard(plankey_context *context, const plankey_shard *shard,
                               const double *perf) {
    PK_NEED_OR(, context);
    pk_search_space *space = &context->space;
    if (!shard || !is_last_perf(space, perf) || !extend_run(&space->run, shard, space->dims)) {
        plankey_context_add_shards(context, shard, NULL, 1, perf);
    }
}

plankey_status pk_add_run(plankey_context *context, const pk_run *run, const msgpack_object *perf) {
    pk_search_space *space = &context->space;
    const pk_path *path = PK_FIELD(SHARD_PATH(space), "perf");
    PK_TRY(check_run(space, &run->first, run->count));
    PK_TRY(pk_check_string_map(perf, path));
    pk_write_map_or_empty(pk_context_scratch(context, PERF_DEPTH, PK_NUMBERS_SINGLE), perf);
    PK_TRY(pk_writer_take(&context->scratch, path, &space->new_perf));
    space->has_perf_numbers = false;
    return add_run(space, run);
}
