#include "context/sizes.h"

#include <inttypes.h>

const char *const pk_tier_names[PK_TIERS] = {"hbm", "ddr", "ssd"};

/* This rounds up from two thirds of the way between two steps, not from halfway. Real memory sizes
 * lie near whole numbers of GiB, and none of those is near such a point, so hosts that differ by a
 * few megabytes round alike. */
int64_t pk_memory_step(int64_t size) {
    uint64_t x = (uint64_t)size;
    if (x < 64) {
        return size;
    }
    uint64_t step = UINT64_C(1) << (64 - __builtin_clzll(x) - 6);
    return (int64_t)(((3 * x) + step) / (3 * step) * step);
}

static void add_saturating(int64_t *sum, int64_t more) {
    *sum = *sum > INT64_MAX - more ? INT64_MAX : *sum + more;
}

void pk_memory_add(plankey_memory *sum, const plankey_memory *more) {
    add_saturating(&sum->hbm, more->hbm);
    add_saturating(&sum->ddr, more->ddr);
    add_saturating(&sum->ssd, more->ssd);
}

plankey_status pk_check_size(int64_t size, const pk_path *path) {
    if (size < 0) {
        return pk_invalid(path, "must not be negative, and is %" PRId64, size);
    }
    if (size >= PK_SIZE_LIMIT) {
        return pk_invalid(path, "must be below 2^62, and is %" PRId64, size);
    }
    return PLANKEY_OK;
}

plankey_status pk_check_sizes(const int64_t *sizes, size_t count, const pk_path *path) {
    for (size_t i = 0; i < count; i++) {
        PK_TRY(pk_check_size(sizes[i], PK_INDEX(path, i)));
    }
    return PLANKEY_OK;
}

plankey_status pk_check_memory(const plankey_memory *memory, const pk_path *path) {
    for (size_t tier = 0; tier < PK_TIERS; tier++) {
        PK_TRY(pk_check_size(pk_tier(memory, tier), PK_FIELD(path, pk_tier_names[tier])));
    }
    return PLANKEY_OK;
}

plankey_status pk_check_dims(size_t dims, const pk_path *path) {
    if (dims < 1 || dims > PLANKEY_MAX_DIMS) {
        return pk_invalid(path, "must have 1 to %d dimensions, and has %zu", PLANKEY_MAX_DIMS,
                          dims);
    }
    return PLANKEY_OK;
}

plankey_status pk_check_shard(const plankey_shard *shard, size_t dims, const pk_path *path) {
    if (!shard) {
        return pk_invalid(path, "the shard is NULL");
    }
    if (pk_shard_in_range(shard, dims)) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_check_sizes(shard->size, dims, PK_FIELD(path, "size")));
    PK_TRY(pk_check_sizes(shard->offset, dims, PK_FIELD(path, "offset")));
    return pk_check_memory(&shard->storage, PK_FIELD(path, "storage"));
}

plankey_status pk_read_dims(const msgpack_object *object, const pk_path *path, int64_t *out,
                            size_t *dims) {
    const msgpack_object *items = NULL;
    size_t count = 0;
    PK_TRY(pk_read_array(object, path, &items, &count));
    if (*dims && count != *dims) {
        return pk_invalid(path, "must have %zu dimensions, and has %zu", *dims, count);
    }
    PK_TRY(pk_check_dims(count, path));
    *dims = count;
    for (size_t i = 0; i < count; i++) {
        PK_TRY(pk_read_int(&items[i], PK_INDEX(path, i), &out[i]));
    }
    return PLANKEY_OK;
}

plankey_status pk_read_memory(const msgpack_object *object, const pk_path *path,
                              plankey_memory *out) {
    const msgpack_object *fields[PK_TIERS];
    PK_TRY(pk_read_fields(object, path, pk_tier_names, PK_TIERS, PK_TIERS, fields));
    PK_TRY(pk_read_int(fields[0], PK_FIELD(path, "hbm"), &out->hbm));
    PK_TRY(pk_read_int(fields[1], PK_FIELD(path, "ddr"), &out->ddr));
    return pk_read_int(fields[2], PK_FIELD(path, "ssd"), &out->ssd);
}

plankey_status pk_read_shard(const msgpack_object *const *fields, const pk_path *path,
                             plankey_shard *out, size_t *dims) {
    PK_TRY(pk_read_dims(fields[0], PK_FIELD(path, "size"), out->size, dims));
    PK_TRY(pk_read_dims(fields[1], PK_FIELD(path, "offset"), out->offset, dims));
    return pk_read_memory(fields[2], PK_FIELD(path, "storage"), &out->storage);
}

plankey_status pk_field_value(const plankey_writer *writer, const pk_path *path, pk_span *out) {
    if (!writer) {
        return pk_invalid(path, "the writer is NULL");
    }
    PK_TRY(pk_writer_span_at(writer, path, out));
    if (!writer->reached_limit) {
        return PLANKEY_OK;
    }
    /* Writing it again one level down gives the error, with its path. */
    plankey_writer nested = {.outer_depth = 1};
    pk_span same;
    plankey_write_msgpack(&nested, out->data, out->size);
    plankey_status status = pk_writer_span_at(&nested, path, &same);
    pk_writer_release(&nested);
    return status;
}

void pk_write_memory(plankey_writer *writer, const plankey_memory *memory, bool rounded) {
    static const size_t canonical_order[PK_TIERS] = {1, 0, 2};
    plankey_write_map(writer);
    for (size_t i = 0; i < PK_TIERS; i++) {
        int64_t size = pk_tier(memory, canonical_order[i]);
        pk_write_int_field(writer, pk_tier_names[canonical_order[i]],
                           rounded ? pk_memory_step(size) : size);
    }
    plankey_write_end(writer);
}

void pk_write_shard_fields(plankey_writer *writer, const plankey_shard *shard, size_t dims) {
    plankey_write_string(writer, "size");
    pk_write_ints(writer, shard->size, dims);
    plankey_write_string(writer, "offset");
    pk_write_ints(writer, shard->offset, dims);
    plankey_write_string(writer, "storage");
    pk_write_memory(writer, &shard->storage, false);
}
