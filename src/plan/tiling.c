#include "plan/tiling.h"

#include "base/text.h"
#include "plan/boxes.h"

/* Comparing every pair of boxes would take quadratic time, so this works on their corners, with one
 * sort.
 *
 * A corner with the sign +1 or -1 adds that number to every element at or beyond it in all
 * dimensions. In one dimension, a box from a to b is +1 at a and -1 at b. In more, it has a corner
 * for each choice of near or far end, and the sign flips with each far end. Their sum is 1 inside
 * the box and 0 elsewhere. So the boxes cover the table exactly once if their corners cancel
 * against those of the whole table, taken with the opposite sign. */
typedef struct corner {
    int64_t at[PLANKEY_MAX_DIMS];
    int64_t sign;
} corner;

static int compare_corners(const void *a, const void *b) {
    return pk_compare_dims(((const corner *)a)->at, ((const corner *)b)->at);
}

/* Appends the corners of `box`. Those at the table's far ends affect no element, and are left
 * out. */
static void add_corners(pk_buffer *corners, const plankey_shard *box, const pk_shape *shape,
                        int64_t sign) {
    for (unsigned far = 0; far < 1U << shape->dims; far++) {
        corner next = {.sign = __builtin_parity(far) ? -sign : sign};
        bool inside = true;
        for (size_t i = 0; i < shape->dims; i++) {
            next.at[i] = box->offset[i] + (far >> i & 1 ? box->size[i] : 0);
            inside = inside && next.at[i] < shape->size[i];
        }
        if (inside) {
            pk_buffer_append(corners, &next, sizeof next);
        }
    }
}

/* In sorted order, the first place where the signs do not cancel is the first element that is
 * covered twice or not at all. */
static plankey_status check_corners(pk_buffer *corners, size_t dims, const pk_path *path,
                                    pk_span fqn) {
    corner *items = PK_ITEMS(corners, corner);
    size_t count = PK_LENGTH(corners, corner);
    int64_t sum = 0;
    PK_TRY(pk_buffer_status(corners));
    pk_buffer_sort(corners, sizeof *items, compare_corners);
    for (size_t i = 0; i < count; i++) {
        sum += items[i].sign;
        if (sum == 0 || (i + 1 < count && compare_corners(&items[i], &items[i + 1]) == 0)) {
            continue;
        }
        pk_buffer place = {0};
        pk_print_dims(&place, items[i].at, dims);
        pk_error_format(path, "the shards of %.*s %s at %s", PK_SPAN_ARGS(fqn),
                        sum > 0 ? "overlap" : "leave a gap", pk_buffer_string(&place));
        pk_buffer_free(&place);
        return PLANKEY_UNFIT;
    }
    return PLANKEY_OK;
}

static plankey_status check_cover(const pk_placed_shard *shards, size_t count,
                                  const pk_shape *shape, pk_span fqn, const pk_path *path,
                                  pk_buffer *corners) {
    plankey_shard whole = {0};
    memcpy(whole.size, shape->size, sizeof whole.size);
    pk_buffer_clear(corners);
    add_corners(corners, &whole, shape, -1);
    for (size_t i = 0; i < count; i++) {
        add_corners(corners, &shards[i].shard, shape, 1);
    }
    return check_corners(corners, shape->dims, path, fqn);
}

static int by_box_and_rank(const void *a, const void *b) {
    const pk_placed_shard *left = a;
    const pk_placed_shard *right = b;
    int order = pk_compare_boxes(&left->shard, &right->shard);
    return order ? order : (left->rank > right->rank) - (left->rank < right->rank);
}

/* Keeps one shard of each box. A box that one rank holds twice is kept twice, and so is reported as
 * an overlap, unless it is the whole table. */
static void drop_replicas(pk_buffer *list, const pk_shape *shape) {
    pk_placed_shard *shards = PK_ITEMS(list, pk_placed_shard);
    size_t kept = 0;
    pk_buffer_sort(list, sizeof *shards, by_box_and_rank);
    for (size_t i = 0; shards && i < PK_LENGTH(list, pk_placed_shard); i++) {
        bool whole = memcmp(shards[i].shard.size, shape->size, sizeof shape->size) == 0;
        bool replica = kept && pk_compare_boxes(&shards[kept - 1].shard, &shards[i].shard) == 0 &&
                       (whole || shards[kept - 1].rank != shards[i].rank);
        shards[replica ? kept - 1 : kept++] = shards[i];
    }
    list->size = kept * sizeof *shards;
}

plankey_status pk_plan_check_tiling(const pk_placed_shard *shards, size_t count,
                                    const pk_shape *shape, pk_span fqn, const pk_path *path,
                                    pk_buffer *scratch) {
    /* Most tables are split with no replicas, or are whole on every rank, so try that first. */
    size_t alike = 1;
    while (alike < count && pk_compare_boxes(&shards[0].shard, &shards[alike].shard) == 0) {
        alike++;
    }
    plankey_status status =
        check_cover(shards, alike == count ? 1 : count, shape, fqn, path, scratch);
    if (status != PLANKEY_UNFIT) {
        return status;
    }
    pk_buffer distinct = {0};
    pk_buffer_append(&distinct, shards, count * sizeof *shards);
    status = pk_buffer_status(&distinct);
    if (status == PLANKEY_OK) {
        drop_replicas(&distinct, shape);
        status = check_cover(PK_ITEMS(&distinct, pk_placed_shard),
                             PK_LENGTH(&distinct, pk_placed_shard), shape, fqn, path, scratch);
    }
    pk_buffer_free(&distinct);
    return status;
}
