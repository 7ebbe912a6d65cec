#include "context/runs.h"

#include "canon/emit.h"

/* The canonical form of a run is an array of these items. */
enum { COUNT, SIZE, OFFSET, STEP, STORAGE, PERF, ITEMS };

/* At least the number of integers and array heads in that form. */
enum { MOST_HEADS = ITEMS + (3 * PLANKEY_MAX_DIMS) + PK_TIERS };

plankey_shard pk_run_shard(const pk_run *run, size_t dims, int64_t index) {
    plankey_shard shard = run->first;
    for (size_t i = 0; i < dims; i++) {
        shard.offset[i] += index * run->step[i];
    }
    return shard;
}

bool pk_run_in_range(const pk_run *run, size_t dims) {
    for (size_t i = 0; i < dims; i++) {
        int64_t last = 0;
        if (__builtin_mul_overflow(run->count - 1, run->step[i], &last) ||
            __builtin_add_overflow(last, run->first.offset[i], &last) || last < 0 ||
            last >= PK_SIZE_LIMIT) {
            return false;
        }
    }
    return true;
}

PK_INLINE uint8_t *put_ints(uint8_t *at, const int64_t *values, size_t count) {
    msgpack_pack_array(PK_PACKER(at), count);
    for (size_t i = 0; i < count; i++) {
        at = pk_put_int(at, values[i]);
    }
    return at;
}

/* A run has a fixed layout and needs no checks, so this does without a writer, which is slower. */
PK_FLATTEN void pk_run_append(pk_buffer *out, const pk_run *run, size_t dims, pk_span perf) {
    const plankey_memory *storage = &run->first.storage;
    if (!pk_reserve(out, ((size_t)MOST_HEADS * PK_HEAD_ROOM) + perf.size)) {
        return;
    }
    uint8_t *at = out->data + out->size;
    msgpack_pack_array(PK_PACKER(at), ITEMS);
    at = pk_put_int(at, run->count);
    at = put_ints(at, run->first.size, dims);
    at = put_ints(at, run->first.offset, dims);
    at = put_ints(at, run->step, dims);
    at = put_ints(at, (const int64_t[]){storage->hbm, storage->ddr, storage->ssd}, PK_TIERS);
    out->size = (size_t)(pk_copy_short(at, perf.data, perf.size) - out->data);
}

plankey_status pk_read_run(const msgpack_object *object, const pk_path *path, size_t dims,
                           pk_run *run, const msgpack_object **perf) {
    const msgpack_object *items = NULL;
    size_t count = 0;
    size_t tiers = PK_TIERS;
    int64_t storage[PLANKEY_MAX_DIMS] = {0};
    *run = (pk_run){0};
    PK_TRY(pk_read_array(object, path, &items, &count));
    if (count != ITEMS) {
        return pk_invalid(path, "a run has %d items, not %zu", ITEMS, count);
    }
    PK_TRY(pk_read_int(&items[COUNT], path, &run->count));
    PK_TRY(pk_read_dims(&items[SIZE], path, run->first.size, &dims));
    PK_TRY(pk_read_dims(&items[OFFSET], path, run->first.offset, &dims));
    PK_TRY(pk_read_dims(&items[STEP], path, run->step, &dims));
    PK_TRY(pk_read_dims(&items[STORAGE], path, storage, &tiers));
    run->first.storage = (plankey_memory){storage[0], storage[1], storage[2]};
    *perf = &items[PERF];
    PK_TRY(pk_check_shard(&run->first, dims, path));
    PK_TRY(run->count ? pk_check_size(run->count, path) : pk_invalid(path, "an empty run"));
    return pk_run_in_range(run, dims) ? PLANKEY_OK
                                      : pk_invalid(path, "the run's offsets are out of range");
}
