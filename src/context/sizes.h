/* Sizes, memory and shards: the numbers that contexts and plans have in common. */
#ifndef PK_CONTEXT_SIZES_H
#define PK_CONTEXT_SIZES_H

#include "canon/fields.h"

#include <plankey/context.h>

/* Every size is below this, so that a sum or difference of two cannot overflow. */
#define PK_SIZE_LIMIT (INT64_C(1) << 62)

enum { PK_TIERS = 3 };

/* "hbm", "ddr", "ssd". */
extern const char *const pk_tier_names[PK_TIERS];

static inline int64_t pk_tier(const plankey_memory *memory, size_t tier) {
    return (const int64_t[]){memory->hbm, memory->ddr, memory->ssd}[tier];
}

/* Rounds to a step of 1.6 to 3.1%, since hosts of one type report slightly different memory. */
int64_t pk_memory_step(int64_t size);

/* A size that rounds to `step`. That is the step itself, except for the last step, 2^62, which is
 * one more than the largest size. */
static inline int64_t pk_size_of_step(int64_t step) {
    return step - (step == PK_SIZE_LIMIT);
}

/* Stops at INT64_MAX. */
void pk_memory_add(plankey_memory *sum, const plankey_memory *more);

plankey_status pk_check_size(int64_t size, const pk_path *path);
plankey_status pk_check_sizes(const int64_t *sizes, size_t count, const pk_path *path);
plankey_status pk_check_memory(const plankey_memory *memory, const pk_path *path);
plankey_status pk_check_dims(size_t dims, const pk_path *path);
plankey_status pk_check_shard(const plankey_shard *shard, size_t dims, const pk_path *path);

/* pk_check_shard without the error, for loops that cannot afford to make its path. */
static inline bool pk_shard_in_range(const plankey_shard *shard, size_t dims) {
    int64_t bits = shard ? shard->storage.hbm | shard->storage.ddr | shard->storage.ssd : -1;
    for (size_t i = 0; shard && i < dims; i++) {
        bits |= shard->size[i] | shard->offset[i];
    }
    return bits >= 0 && bits < PK_SIZE_LIMIT;
}

/* The readers check the layout, and leave the ranges to the functions above. */

/* An array of exactly *dims integers; or, if *dims is 0, of 1 to PLANKEY_MAX_DIMS. */
plankey_status pk_read_dims(const msgpack_object *object, const pk_path *path, int64_t *out,
                            size_t *dims);
plankey_status pk_read_memory(const msgpack_object *object, const pk_path *path,
                              plankey_memory *out);

/* `fields` are a shard's size, offset and storage. */
plankey_status pk_read_shard(const msgpack_object *const *fields, const pk_path *path,
                             plankey_shard *out, size_t *dims);

/* The value in a caller's writer, which is to be the field at `path` of a context or plan. It may
 * nest one level less than a value that stands alone. */
plankey_status pk_field_value(const plankey_writer *writer, const pk_path *path, pk_span *out);

void pk_write_memory(plankey_writer *writer, const plankey_memory *memory, bool stepped);

/* The size, offset and storage entries of an open map. */
void pk_write_shard_fields(plankey_writer *writer, const plankey_shard *shard, size_t dims);

#endif
