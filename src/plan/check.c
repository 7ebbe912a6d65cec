/* Checking a plan against a context: its tables, and its exact available memory or budgets. */
#include "base/text.h"
#include "plan/tiling.h"

#include <inttypes.h>
#include <stdlib.h>

#define unfit(path, ...) pk_fail_at(PLANKEY_UNFIT, (path), __VA_ARGS__)

static bool is_empty(const plankey_shard *shard, size_t dims) {
    bool empty = false;
    for (size_t i = 0; i < dims; i++) {
        empty = empty || shard->size[i] == 0;
    }
    return empty;
}

static plankey_status check_table(const plankey_plan *plan, size_t index, const pk_shape *shape,
                                  size_t world_size, pk_buffer *scratch) {
    const pk_plan_table *table = &PK_ITEMS(&plan->tables, pk_plan_table)[index];
    const pk_placed_shard *shards = PK_ITEMS(&plan->shards, pk_placed_shard) + table->first_shard;
    const pk_path *path = PK_FIELD(PK_INDEX(PK_FIELD(NULL, "tables"), index), "shards");
    pk_span fqn = pk_plan_span(plan, table->fqn);
    if (table->dims != shape->dims) {
        return unfit(path, "%.*s has %zu dimensions, and its shards have %zu", PK_SPAN_ARGS(fqn),
                     shape->dims, table->dims);
    }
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
    }
    return pk_plan_check_tiling(shards, table->shard_count, shape, fqn, path, scratch);
}

/* `seen` has a flag for each table of the context. */
static plankey_status check_tables(const plankey_plan *plan, const plankey_context *limits,
                                   bool *seen, pk_buffer *scratch) {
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
                           PK_LENGTH(&limits->available, plankey_memory), scratch));
    }
    for (size_t i = 0; i < pk_names_count(&limits->table_names); i++) {
        if (!seen[i]) {
            pk_span fqn = pk_names_get(&limits->table_names, i);
            return unfit(path, "the plan lacks %.*s", PK_SPAN_ARGS(fqn));
        }
    }
    return PLANKEY_OK;
}

void pk_plan_rank_usage(const plankey_plan *plan, plankey_memory *used, size_t count) {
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

static plankey_status check_usage(const pk_amounts *usage, const pk_amounts *budgets) {
    for (size_t i = 0; i < pk_amounts_count(usage); i++) {
        pk_span name = pk_names_get(&usage->names, i);
        int64_t needs = pk_amounts_size(usage, i);
        int64_t has = pk_amounts_find(budgets, name);
        if (has < 0) {
            return unfit(PK_SPAN_FIELD(PK_FIELD(NULL, "usage"), name),
                         "the context has no budget of this name");
        }
        if (needs > has) {
            return unfit(PK_SPAN_FIELD(PK_FIELD(NULL, "budgets"), name),
                         "the plan does not fit by %s: it needs %" PRId64
                         " bytes, and the budget is %" PRId64,
                         pk_format_size((uint64_t)(needs - has)).text, needs, has);
        }
    }
    return PLANKEY_OK;
}

static plankey_status check_table_plan(const plankey_plan *plan, const plankey_context *limits) {
    size_t ranks = PK_LENGTH(&limits->available, plankey_memory);
    PK_TRY(pk_context_check_available(limits));

    pk_buffer scratch = {0};
    bool *seen = calloc(pk_names_count(&limits->table_names) + 1, sizeof *seen);
    plankey_memory *used = calloc(ranks + 1, sizeof *used);
    plankey_status status =
        seen && used ? check_tables(plan, limits, seen, &scratch) : pk_no_memory();
    if (status == PLANKEY_OK) {
        pk_plan_rank_usage(plan, used, ranks);
        status = check_memory(used, PK_ITEMS(&limits->available, plankey_memory), ranks);
    }
    free(used);
    free(seen);
    pk_buffer_free(&scratch);
    return status;
}

plankey_status plankey_plan_check(const plankey_plan *plan, const plankey_context *limits) {
    bool general = pk_context_is_general(limits);
    PK_TRY(pk_plan_status(plan));
    PK_TRY(pk_context_status(limits));
    PK_TRY(pk_context_require_exact(limits));
    if (general != pk_plan_is_general(plan)) {
        return unfit(PK_FIELD(NULL, general ? "value" : "tables"),
                     "missing: a %s context needs a %s plan", general ? "general" : "table",
                     general ? "general" : "table");
    }
    return general ? check_usage(&plan->usage, &limits->budgets) : check_table_plan(plan, limits);
}
