#include "plan/boxes.h"

#include <inttypes.h>

int pk_compare_dims(const int64_t *a, const int64_t *b) {
    for (size_t i = 0; i < PLANKEY_MAX_DIMS; i++) {
        if (a[i] != b[i]) {
            return a[i] < b[i] ? -1 : 1;
        }
    }
    return 0;
}

int pk_compare_boxes(const plankey_shard *a, const plankey_shard *b) {
    int order = pk_compare_dims(a->offset, b->offset);
    return order ? order : pk_compare_dims(a->size, b->size);
}

void pk_plan_table_shape(const plankey_plan *plan, size_t table, int64_t *shape) {
    const pk_placed_shard *shards = pk_plan_shards(plan, table);
    for (size_t dim = 0; dim < PLANKEY_MAX_DIMS; dim++) {
        shape[dim] = 0;
        for (size_t i = 0; i < plankey_plan_shard_count(plan, table); i++) {
            /* A shard of no rows may start past the table's end. */
            int64_t size = shards[i].shard.size[dim];
            int64_t end = size ? shards[i].shard.offset[dim] + size : 0;
            shape[dim] = end > shape[dim] ? end : shape[dim];
        }
    }
}

void pk_plan_table_ranks(pk_buffer *out, const plankey_plan *plan, size_t table, size_t room) {
    const pk_placed_shard *shards = pk_plan_shards(plan, table);
    size_t count = plankey_plan_shard_count(plan, table);
    size_t start = out->size;
    for (size_t i = 0; i < count; i++) {
        if (out->size - start > room) {
            pk_buffer_puts(out, ",...");
            return;
        }
        size_t first = i;
        pk_buffer_printf(out, "%s%" PRId64, i ? "," : "", shards[i].rank);
        while (i + 1 < count && shards[i + 1].rank == shards[i].rank + 1) {
            i++;
        }
        if (i != first) {
            pk_buffer_printf(out, "-%" PRId64, shards[i].rank);
        }
    }
}

size_t pk_plan_rank_count(const plankey_plan *plan) {
    int64_t last = -1;
    for (size_t i = 0; i < PK_LENGTH(&plan->shards, pk_placed_shard); i++) {
        int64_t rank = PK_ITEMS(&plan->shards, pk_placed_shard)[i].rank;
        last = rank > last ? rank : last;
    }
    return (size_t)(last + 1);
}

void pk_plan_rank_usage(const plankey_plan *plan, plankey_memory *used, size_t count) {
    for (size_t i = 0; i < PK_LENGTH(&plan->shards, pk_placed_shard); i++) {
        const pk_placed_shard *placed = &PK_ITEMS(&plan->shards, pk_placed_shard)[i];
        if ((size_t)placed->rank < count) {
            pk_memory_add(&used[placed->rank], &placed->shard.storage);
        }
    }
}
