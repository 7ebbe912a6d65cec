#include "plan/moves.h"

#include "plan/boxes.h"

#include <math.h>

/* A new box is compared with each box that its rank had. Real tables stay far below this. */
#define MAX_PAIRS (UINT64_C(1) << 26)

static int by_rank_and_box(const void *a, const void *b) {
    const pk_placed_shard *left = a;
    const pk_placed_shard *right = b;
    if (left->rank != right->rank) {
        return left->rank < right->rank ? -1 : 1;
    }
    return pk_compare_boxes(&left->shard, &right->shard);
}

/* The first of the sorted shards that does not come before `shard`. */
static size_t lower_bound(const pk_placed_shard *held, size_t count, const pk_placed_shard *shard) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + ((count - low) / 2);
        if (by_rank_and_box(&held[middle], shard) < 0) {
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return low;
}

static double share_inside(const plankey_shard *shard, const plankey_shard *box, size_t dims) {
    double share = 1;
    for (size_t i = 0; i < dims; i++) {
        int64_t start = shard->offset[i] > box->offset[i] ? shard->offset[i] : box->offset[i];
        int64_t end = shard->offset[i] + shard->size[i];
        end = end < box->offset[i] + box->size[i] ? end : box->offset[i] + box->size[i];
        share *= end > start ? (double)(end - start) / (double)shard->size[i] : 0;
    }
    return share;
}

/* The share of a shard that is new to its rank. An empty shard has nothing to move. */
static double new_share(const pk_buffer *sorted, const pk_placed_shard *shard, size_t dims,
                        uint64_t *pairs) {
    const pk_placed_shard *held = PK_ITEMS(sorted, pk_placed_shard);
    size_t count = PK_LENGTH(sorted, pk_placed_shard);
    size_t same = lower_bound(held, count, shard);
    if (same < count && by_rank_and_box(&held[same], shard) == 0) {
        return 0;
    }
    double share = share_inside(&shard->shard, &shard->shard, dims);
    size_t first = lower_bound(held, count, &(pk_placed_shard){.rank = shard->rank});
    for (size_t i = first; i < count && held[i].rank == shard->rank; i++, ++*pairs) {
        share -= share_inside(&shard->shard, &held[i].shard, dims);
    }
    return share > 1e-12 ? share : 0;
}

plankey_status pk_moved_bytes(const plankey_plan *a, size_t in_a, const plankey_plan *b,
                              size_t in_b, int64_t *out) {
    const pk_plan_table *table = pk_plan_table_at(b, in_b);
    const pk_placed_shard *shards = pk_plan_shards(b, in_b);
    pk_buffer sorted = {0};
    uint64_t pairs = 0;
    double bytes = 0;
    pk_buffer_append(&sorted, pk_plan_shards(a, in_a),
                     plankey_plan_shard_count(a, in_a) * sizeof *shards);
    PK_TRY(pk_buffer_status(&sorted));
    pk_buffer_sort(&sorted, sizeof *shards, by_rank_and_box);
    for (size_t i = 0; i < table->shard_count && pairs <= MAX_PAIRS; i++) {
        const plankey_memory *storage = &shards[i].shard.storage;
        bytes += new_share(&sorted, &shards[i], table->dims, &pairs) *
                 ((double)storage->hbm + (double)storage->ddr + (double)storage->ssd);
    }
    pk_buffer_free(&sorted);
    *out = bytes < (double)PK_SIZE_LIMIT ? llround(bytes) : PK_SIZE_LIMIT - 1;
    if (pairs > MAX_PAIRS) {
        pk_span fqn = pk_plan_span(b, table->fqn);
        return pk_invalid(NULL,
                          "%.*s is split anew, and ranks hold over 2^26 pairs of an old and "
                          "a new shard, which is the limit",
                          PK_SPAN_ARGS(fqn));
    }
    return PLANKEY_OK;
}
