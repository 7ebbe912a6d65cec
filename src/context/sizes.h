/* Sizes, memory and shards: the numbers that contexts and plans have in common. */
#ifndef PK_CONTEXT_SIZES_H
#define PK_CONTEXT_SIZES_H

#include "canon/fields.h"

#include <plankey/context.h>

/* Every size is below this, so that a sum or difference of two cannot overflow. */
#define PK_SIZE_LIMIT (INT64_C(1) << 62)

/* A tier is one of the three kinds of memory in a plankey_memory. */
enum { PK_TIERS = 3 };

/* "hbm", "ddr", "ssd". */
extern const char *const pk_tier_names[PK_TIERS];

static inline int64_t pk_tier(const plankey_memory *memory, size_t tier) {
    return (const int64_t[]){memory->hbm, memory->ddr, memory->ssd}[tier];
}

/* Rounds a size to its memory step: one of 32 values from each power of two to the next, 1.6 to
 * 3.1% apart. Keys hold these, since hosts of one type report slightly different memory. */
int64_t pk_memory_step(int64_t size);

/* A valid size that rounds to the memory step `step`. That is the step itself, with one exception:
 * the largest sizes round up to 2^62, which is not a valid size, so it gives 2^62 - 1. */
static inline int64_t pk_size_in_step(int64_t step) {
    return step - (step == PK_SIZE_LIMIT);
}

/* Adds `more` to `sum` in each tier. A sum that would overflow stays at INT64_MAX. */
void pk_memory_add(plankey_memory *sum, const plankey_memory *more);

/* Each returns PLANKEY_INVALID, under `path`, if a number is out of range. */
plankey_status pk_check_size(int64_t size, const pk_path *path);
plankey_status pk_check_sizes(const int64_t *sizes, size_t count, const pk_path *path);
plankey_status pk_check_memory(const plankey_memory *memory, const pk_path *path);
plankey_status pk_check_dims(size_t dims, const pk_path *path);
plankey_status pk_check_shard(const plankey_shard *shard, size_t dims, const pk_path *path);

/* Whether pk_check_shard would pass. It is quicker, since it needs no path. */
static inline bool pk_shard_in_range(const plankey_shard *shard, size_t dims) {
    int64_t bits = shard ? shard->storage.hbm | shard->storage.ddr | shard->storage.ssd : -1;
    for (size_t i = 0; shard && i < dims; i++) {
        bits |= shard->size[i] | shard->offset[i];
    }
    return bits >= 0 && bits < PK_SIZE_LIMIT;
}

/* The readers check types and lengths. The caller checks ranges, with the functions above. */

/* Reads an array of exactly *dims integers into `out`. If *dims is 0, it takes from 1 to
 * PLANKEY_MAX_DIMS and sets *dims. */
plankey_status pk_read_dims(const msgpack_object *object, const pk_path *path, int64_t *out,
                            size_t *dims);
plankey_status pk_read_memory(const msgpack_object *object, const pk_path *path,
                              plankey_memory *out);

/* `fields` are the values of a shard's size, offset and storage. `dims` is as for pk_read_dims. */
plankey_status pk_read_shard(const msgpack_object *const *fields, const pk_path *path,
                             plankey_shard *out, size_t *dims);

/* Borrows the value in a caller's writer, which is to become the field at `path` of a context or
 * plan. Inside that map it lies one level deeper, so this fails if it is at the limit of depth
 * already. */
plankey_status pk_field_value(const plankey_writer *writer, const pk_path *path, pk_span *out);

/* Writes it as a map; with `rounded`, in memory steps. */
void pk_write_memory(plankey_writer *writer, const plankey_memory *memory, bool rounded);

/* Writes the entries size, offset and storage into the map that the writer has open. */
void pk_write_shard_fields(plankey_writer *writer, const plankey_shard *shard, size_t dims);

#endif
