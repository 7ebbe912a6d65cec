/* Where the shards of a plan lie: in their tables, and on which ranks. A shard's box is its offset
 * and size: the rectangle of the table that it covers. */
#ifndef PK_PLAN_BOXES_H
#define PK_PLAN_BOXES_H

#include "plan/plan.h"

static inline const pk_plan_table *pk_plan_table_at(const plankey_plan *plan, size_t table) {
    return &PK_ITEMS(&plan->tables, pk_plan_table)[table];
}

static inline const pk_placed_shard *pk_plan_shards(const plankey_plan *plan, size_t table) {
    return PK_ITEMS(&plan->shards, pk_placed_shard) + pk_plan_table_at(plan, table)->first_shard;
}

/* Order points, and shards by offset and then by size. Dimensions that the table lacks must be
 * zero. */
int pk_compare_dims(const int64_t *a, const int64_t *b);
int pk_compare_boxes(const plankey_shard *a, const plankey_shard *b);

/* The least shape that holds the table's shards. `shape` has PLANKEY_MAX_DIMS items. */
void pk_plan_table_shape(const plankey_plan *plan, size_t table, int64_t *shape);

/* Appends "0-7" or "2,5,6", in the order of the shards, and stops with "..." after `room` bytes. */
void pk_plan_table_ranks(pk_buffer *out, const plankey_plan *plan, size_t table, size_t room);

/* One more than the highest rank that holds a shard. */
size_t pk_plan_rank_count(const plankey_plan *plan);

/* Adds each shard's storage to used[rank], up to INT64_MAX. Ranks from `count` up are left out. */
void pk_plan_rank_usage(const plankey_plan *plan, plankey_memory *used, size_t count);

#endif
