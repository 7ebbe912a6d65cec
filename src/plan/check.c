/* Checking a plan against a context: its tables, and its exact available memory or budgets. */
#include "base/text.h"
#include "plan/boxes.h"
#include "plan/estimates.h"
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

typedef struct checking {
    const plankey_plan *plan;
    const plankey_context *limits;
    bool trusts_shards; /* they were checked when the plan was stored */
    bool *seen;         /* for each table of the context */
    bool *offered;      /* for each table of the plan; NULL until some shards are in doubt */
    pk_buffer scratch;
} checking;

static plankey_status check_boxes(checking *self, size_t index, const pk_shape *shape,
                                  const pk_path *path) {
    const pk_plan_table *table = pk_plan_table_at(self->plan, index);
    const pk_placed_shard *shards = pk_plan_shards(self->plan, index);
    pk_span fqn = pk_plan_span(self->plan, table->fqn);
    for (size_t i = 0; i < table->shard_count; i++) {
        const plankey_shard *shard = &shards[i].shard;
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
    return pk_plan_check_tiling(shards, table->shard_count, shape, fqn, path, &self->scratch);
}

static plankey_status check_table(checking *self, size_t index, const pk_shape *shape) {
    const pk_plan_table *table = pk_plan_table_at(self->plan, index);
    const pk_placed_shard *shards = pk_plan_shards(self->plan, index);
    const pk_path *path = PK_FIELD(PK_INDEX(PK_FIELD(NULL, "tables"), index), "shards");
    size_t world_size = PK_LENGTH(&self->limits->available, plankey_memory);
    if (table->dims != shape->dims) {
        return unfit(path, "%.*s has %zu dimensions, and its shards have %zu",
                     PK_SPAN_ARGS(pk_plan_span(self->plan, table->fqn)), shape->dims, table->dims);
    }
    for (size_t i = 0; i < table->shard_count; i++) {
        if ((size_t)shards[i].rank >= world_size) {
            return unfit(PK_FIELD(PK_INDEX(path, i), "rank"),
                         "rank %" PRId64 " is out of range for a world size of %zu", shards[i].rank,
                         world_size);
        }
    }
    plankey_status status =
        self->trusts_shards ? PLANKEY_OK : check_boxes(self, index, shape, path);
    if (status != PLANKEY_UNFIT) {
        return status;
    }
    /* The context itself may offer placeholders, as for a table that grows while the job runs. */
    if (!self->offered) {
        PK_TRY(pk_plan_find_offered(self->plan, self->limits, &self->offered));
    }
    return self->offered[index] ? PLANKEY_OK : check_boxes(self, index, shape, path);
}

static plankey_status check_tables(checking *self) {
    const plankey_plan *plan = self->plan;
    const plankey_context *limits = self->limits;
    bool *seen = self->seen;
    const pk_path *path = PK_FIELD(NULL, "tables");
    for (size_t i = 0; i < plankey_plan_table_count(plan); i++) {
        pk_span fqn = pk_span_of(plankey_plan_table_fqn(plan, i));
        size_t table = pk_names_find(&limits->table_names, fqn);
        if (table == PK_NOT_FOUND || seen[table]) {
            return unfit(PK_FIELD(PK_INDEX(path, i), "fqn"), "%.*s is %s", PK_SPAN_ARGS(fqn),
                         table == PK_NOT_FOUND ? "not a table of the context" : "planned twice");
        }
        seen[table] = true;
        PK_TRY(check_table(self, i, &PK_ITEMS(&limits->shapes, pk_shape)[table]));
    }
    for (size_t i = 0; i < pk_names_count(&limits->table_names); i++) {
        if (!seen[i]) {
            pk_span fqn = pk_names_get(&limits->table_names, i);
            return unfit(path, "the plan lacks %.*s", PK_SPAN_ARGS(fqn));
        }
    }
    return PLANKEY_OK;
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

static plankey_status check_table_plan(const plankey_plan *plan, const plankey_context *limits,
                                       bool trusts_shards) {
    size_t ranks = PK_LENGTH(&limits->available, plankey_memory);
    PK_TRY(pk_context_check_available(limits));

    checking self = {.plan = plan, .limits = limits, .trusts_shards = trusts_shards};
    self.seen = calloc(pk_names_count(&limits->table_names) + 1, sizeof *self.seen);
    plankey_memory *used = calloc(ranks + 1, sizeof *used);
    plankey_status status = self.seen && used ? check_tables(&self) : pk_no_memory();
    if (status == PLANKEY_OK) {
        pk_plan_rank_usage(plan, used, ranks);
        status = check_memory(used, PK_ITEMS(&limits->available, plankey_memory), ranks);
    }
    free(used);
    free(self.seen);
    free(self.offered);
    pk_buffer_free(&self.scratch);
    return status;
}

plankey_status pk_plan_check(const plankey_plan *plan, const plankey_context *limits,
                             bool trusts_shards) {
    bool general = pk_context_is_general(limits);
    PK_TRY(pk_plan_status(plan));
    PK_TRY(pk_context_status(limits));
    PK_TRY(pk_context_require_exact(limits));
    if (general != pk_plan_is_general(plan)) {
        return unfit(PK_FIELD(NULL, general ? "value" : "tables"),
                     "missing: a %s context needs a %s plan", general ? "general" : "table",
                     general ? "general" : "table");
    }
    return general ? check_usage(&plan->usage, &limits->budgets)
                   : check_table_plan(plan, limits, trusts_shards);
}

plankey_status plankey_plan_check(const plankey_plan *plan, const plankey_context *limits) {
    PK_NEED(plan, limits);
    return pk_plan_check(plan, limits, false);
}
