/* Checking a plan against the tables and the exact available memory of a context. */
#include "base/text.h"
#include "context/state.h"
#include "plan/plan.h"

#include <inttypes.h>
#include <stdlib.h>

#define unfit(path, ...) pk_fail_at(PLANKEY_UNFIT, (path), __VA_ARGS__)

/* A box is the signed sum of the orthants at its corners. So boxes tile a table exactly when their
 * corners and the table's, taken with the other sign, cancel. That takes one sort, where comparing
 * shards pairwise would take quadratic time. */
typedef struct corner {
    int64_t at[PLANKEY_MAX_DIMS];
    int64_t sign;
} corner;

static int compare_corners(const void *a, const void *b) {
    const int64_t *left = ((const corner *)a)->at;
    const int64_t *right = ((const corner *)b)->at;
    for (size_t i = 0; i < PLANKEY_MAX_DIMS; i++) {
        if (left[i] != right[i]) {
            return left[i] < right[i] ? -1 : 1;
        }
    }
    return 0;
}

/* Corners on the table's far faces start orthants that lie outside it, and are left out. */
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

/* The first corner that does not cancel is the first element that is not covered once. */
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
        for (size_t j = 0; j < dims; j++) {
            pk_buffer_printf(&place, "%s%" PRId64, j ? ", " : "", items[i].at[j]);
        }
        pk_error_format(path, "the shards of %.*s %s at [%s]", PK_SPAN_ARGS(fqn),
                        sum > 0 ? "overlap" : "leave a gap", pk_buffer_string(&place));
        pk_buffer_free(&place);
        return PLANKEY_UNFIT;
    }
    return PLANKEY_OK;
}

static bool is_empty(const plankey_shard *shard, size_t dims) {
    bool empty = false;
    for (size_t i = 0; i < dims; i++) {
        empty = empty || shard->size[i] == 0;
    }
    return empty;
}

static plankey_status check_table(const plankey_plan *plan, size_t index, const pk_shape *shape,
                                  size_t world_size, pk_buffer *corners) {
    const pk_plan_table *table = &PK_ITEMS(&plan->tables, pk_plan_table)[index];
    const pk_placed_shard *shards = PK_ITEMS(&plan->shards, pk_placed_shard) + table->first_shard;
    const pk_path *path = PK_FIELD(PK_INDEX(PK_FIELD(NULL, "tables"), index), "shards");
    pk_span fqn = pk_plan_span(plan, table->fqn);
    plankey_shard whole = {0};
    size_t parts = 0;
    size_t replicas = 0;
    if (table->dims != shape->dims) {
        return unfit(path, "%.*s has %zu dimensions, and its shards have %zu", PK_SPAN_ARGS(fqn),
                     shape->dims, table->dims);
    }
    memcpy(whole.size, shape->size, sizeof whole.size);
    pk_buffer_clear(corners);
    add_corners(corners, &whole, shape, -1);
    for (size_t i = 0; i < table->shard_count; i++) {
        const plankey_shard *shard = &shards[i].shard;
        if ((size_t)shards[i].rank >= world_size) {
            return unfit(PK_FIELD(PK_INDEX(path, i), "rank"),
                         "rank %" PRId64 " is out of range for a world size of %zu", shards[i].rank,
                         world_size);
        }
        if (is_empty(shard, shape->dims)) {
            continue;
        }
        for (size_t j = 0; j < shape->dims; j++) {
            if (shard->offset[j] + shard->size[j] > shape->size[j]) {
                return unfit(
                    PK_INDEX(path, i), "ends at %" PRId64 " in dimension %zu, and %.*s at %" PRId64,
                    shard->offset[j] + shard->size[j], j, PK_SPAN_ARGS(fqn), shape->size[j]);
            }
        }
        parts++;
        replicas += memcmp(shard->size, whole.size, sizeof whole.size) == 0;
        add_corners(corners, shard, shape, 1);
    }
    return parts && replicas == parts ? PLANKEY_OK : check_corners(corners, shape->dims, path, fqn);
}

/* `seen` has a flag for each table of the context. */
static plankey_status check_tables(const plankey_plan *plan, const plankey_context *limits,
                                   bool *seen, pk_buffer *corners) {
    const pk_path *path = PK_FIELD(NULL, "tables");
    for (size_t i = 0; i < plankey_plan_table_count(plan); i++) {
        pk_span fqn = pk_span_of(plankey_plan_table_fqn(plan, i));
        size_t table = pk_names_find(&limits->table_names, fqn);
        if (table == PK_NOT_FOUND || seen[table]) {
            return unfit(PK_FIELD(PK_INDEX(path, i), "fqn"), "%.*s is %s", PK_SPAN_ARGS(fqn),
                         table == PK_NOT_FOUND ? "not a table of the context" : "planned twice");
        }
        seen[table] = true;
        PK_TRY(check_table(plan, i, &PK_ITEMS(&limits->shapes, pk_shape)[table],
                           PK_LENGTH(&limits->available, plankey_memory), corners));
    }
    for (size_t i = 0; i < pk_names_count(&limits->table_names); i++) {
        if (!seen[i]) {
            pk_span fqn = pk_names_get(&limits->table_names, i);
            return unfit(path, "the plan lacks %.*s", PK_SPAN_ARGS(fqn));
        }
    }
    return PLANKEY_OK;
}

void pk_plan_usage(const plankey_plan *plan, plankey_memory *used, size_t count) {
    for (size_t i = 0; i < PK_LENGTH(&plan->shards, pk_placed_shard); i++) {
        const pk_placed_shard *placed = &PK_ITEMS(&plan->shards, pk_placed_shard)[i];
        if ((size_t)placed->rank < count) {
            pk_memory_add(&used[placed->rank], &placed->shard.storage);
        }
    }
}

static plankey_status check_memory(const plankey_memory *used, const plankey_memory *available,
                                   size_t count) {
    for (size_t rank = 0; rank < count; rank++) {
        for (size_t tier = 0; tier < PK_TIERS; tier++) {
            int64_t needs = pk_tier(&used[rank], tier);
            int64_t has = pk_tier(&available[rank], tier);
            if (needs > has) {
                const pk_path *path =
                    PK_INDEX(PK_FIELD(PK_FIELD(NULL, "reservation"), "available"), rank);
                return unfit(PK_FIELD(path, pk_tier_names[tier]),
                             "the plan does not fit rank %zu by %s: it needs %" PRId64
                             " bytes, and %" PRId64 " are available",
                             rank, pk_format_size((uint64_t)(needs - has)).text, needs, has);
            }
        }
    }
    return PLANKEY_OK;
}

plankey_status plankey_plan_check(const plankey_plan *plan, const plankey_context *limits) {
    size_t ranks = PK_LENGTH(&limits->available, plankey_memory);
    PK_TRY(pk_plan_status(plan));
    PK_TRY(pk_context_status(limits));
    PK_TRY(pk_context_require_exact(limits));
    PK_TRY(pk_context_check_available(limits));

    pk_buffer corners = {0};
    bool *seen = calloc(pk_names_count(&limits->table_names) + 1, sizeof *seen);
    plankey_memory *used = calloc(ranks + 1, sizeof *used);
    plankey_status status =
        seen && used ? check_tables(plan, limits, seen, &corners) : pk_no_memory();
    if (status == PLANKEY_OK) {
        pk_plan_usage(plan, used, ranks);
        status = check_memory(used, PK_ITEMS(&limits->available, plankey_memory), ranks);
    }
    free(used);
    free(seen);
    pk_buffer_free(&corners);
    return status;
}
