#include "plan/estimates.h"

#include "base/text.h"
#include "context/state.h"
#include "plan/boxes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A shard of a plan or of an option. */
typedef struct estimate {
    plankey_shard shard;
    double time;
    size_t index; /* its place before sorting */
} estimate;

typedef struct matching {
    const plankey_plan *plan;
    const plankey_context *context;
    size_t *tables;   /* for each table of the context, the plan's index plus one, or 0 */
    bool *matched;    /* for each table of the plan */
    estimate *shards; /* the plan's, sorted within each table; the context's figures once matched */
    pk_buffer option; /* estimate */
} matching;

static int by_box(const void *a, const void *b) {
    const estimate *left = a;
    const estimate *right = b;
    int order = pk_compare_boxes(&left->shard, &right->shard);
    return order ? order : (left->index > right->index) - (left->index < right->index);
}

/* The distribution of inputs is left out of the total, as it overlaps other work. */
static double total_time(const msgpack_object *perf) {
    const msgpack_object *left_out = pk_object_field(perf, "input_dist_comms");
    double total = 0;
    for (size_t i = 0; perf->type == MSGPACK_OBJECT_MAP && i < perf->via.map.size; i++) {
        const msgpack_object *field = &perf->via.map.ptr[i].val;
        double time = 0;
        total += field != left_out && pk_object_number(field, &time) ? time : 0;
    }
    return total;
}

/* Lists an option's shards in self->option, sorted, or none if it has more than the table. */
static plankey_status unfold(matching *self, const msgpack_object *runs,
                             const pk_plan_table *table) {
    size_t count = 0;
    size_t index = 0;
    const msgpack_object *items = pk_object_items(runs, &count);
    pk_buffer_clear(&self->option);
    for (size_t i = 0; i < count; i++) {
        pk_run run;
        const msgpack_object *perf = NULL;
        PK_TRY(pk_read_run(&items[i], NULL, table->dims, &run, &perf));
        if ((uint64_t)run.count > table->shard_count - index) {
            pk_buffer_clear(&self->option);
            return PLANKEY_OK;
        }
        double time = total_time(perf);
        for (int64_t j = 0; j < run.count; j++) {
            estimate shard = {pk_run_shard(&run, table->dims, j), time, index++};
            pk_buffer_append(&self->option, &shard, sizeof shard);
        }
    }
    pk_buffer_sort(&self->option, sizeof(estimate), by_box);
    return pk_buffer_status(&self->option);
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static void take_if_same(matching *self, size_t index) {
    const pk_plan_table *table = pk_plan_table_at(self->plan, index);
    const estimate *offered = PK_ITEMS(&self->option, estimate);
    estimate *own = self->shards + table->first_shard;
    if (PK_LENGTH(&self->option, estimate) != table->shard_count) {
        return;
    }
    for (size_t i = 0; i < table->shard_count; i++) {
        if (pk_compare_boxes(&own[i].shard, &offered[i].shard) != 0) {
            return;
        }
    }
    for (size_t i = 0; i < table->shard_count; i++) {
        const estimate *known = self->matched[index] ? &own[i] : &offered[i];
        const plankey_memory *a = &known->shard.storage;
        const plankey_memory *b = &offered[i].shard.storage;
        own[i].time = fmin(known->time, offered[i].time);
        own[i].shard.storage =
            (plankey_memory){least(a->hbm, b->hbm), least(a->ddr, b->ddr), least(a->ssd, b->ssd)};
    }
    self->matched[index] = true;
}

static bool has_text(pk_span option, const char *field, pk_span text) {
    pk_span own;
    return pk_encoded_string(pk_encoded_field(option, field), &own) && pk_span_equal(own, text);
}

static plankey_status try_option(matching *self, pk_span option, size_t index) {
    const pk_plan_table *table = pk_plan_table_at(self->plan, index);
    pk_document runs;
    if (!has_text(option, "sharding_type", pk_plan_span(self->plan, table->sharding_type)) ||
        !has_text(option, "compute_kernel", pk_plan_span(self->plan, table->compute_kernel))) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_document_read(&runs, pk_encoded_field(option, "runs")));
    plankey_status status = unfold(self, pk_document_root(&runs), table);
    if (status == PLANKEY_OK) {
        take_if_same(self, index);
    }
    pk_document_free(&runs);
    return status;
}

static void add_table(matching *self, size_t index) {
    const pk_plan_table *table = pk_plan_table_at(self->plan, index);
    const plankey_context *context = self->context;
    size_t known = pk_names_find(&context->table_names, pk_plan_span(self->plan, table->fqn));
    if (known != PK_NOT_FOUND && PK_ITEMS(&context->shapes, pk_shape)[known].dims == table->dims) {
        self->tables[known] = index + 1;
    }
    for (size_t i = table->first_shard; i < table->first_shard + table->shard_count; i++) {
        self->shards[i] = (estimate){PK_ITEMS(&self->plan->shards, pk_placed_shard)[i].shard, 0, i};
    }
    qsort(self->shards + table->first_shard, table->shard_count, sizeof(estimate), by_box);
}

static plankey_status match(matching *self) {
    const pk_search_space *space = &self->context->space;
    size_t tables = plankey_plan_table_count(self->plan);
    PK_TRY(pk_plan_status(self->plan));
    self->tables = calloc(pk_names_count(&self->context->table_names) + 1, sizeof *self->tables);
    self->matched = calloc(tables + 1, sizeof *self->matched);
    self->shards = calloc(PK_LENGTH(&self->plan->shards, pk_placed_shard) + 1, sizeof(estimate));
    if (!self->tables || !self->matched || !self->shards) {
        return pk_no_memory();
    }
    for (size_t i = 0; i < tables; i++) {
        add_table(self, i);
    }
    for (size_t i = 0; i < PK_LENGTH(&space->options.ends, size_t); i++) {
        size_t table = self->tables[PK_ITEMS(&space->tables, size_t)[i]];
        PK_TRY(table ? try_option(self, pk_values_get(&space->options, i), table - 1) : PLANKEY_OK);
    }
    return PLANKEY_OK;
}

static void matching_free(matching *self) {
    free(self->tables);
    free(self->matched);
    free(self->shards);
    pk_buffer_free(&self->option);
}

plankey_status pk_plan_find_offered(const plankey_plan *plan, const plankey_context *context,
                                    bool **out) {
    matching self = {.plan = plan, .context = context};
    plankey_status status = match(&self);
    *out = self.matched;
    self.matched = NULL;
    matching_free(&self);
    return status;
}

static const pk_placed_shard *placed(const matching *self, const estimate *shard) {
    return &PK_ITEMS(&self->plan->shards, pk_placed_shard)[shard->index];
}

/* By how much the context's estimate is over the plan's own. A plan may need more than its option
 * did, as when a proposer has enlarged a cache. */
static plankey_memory excess(const matching *self, const estimate *shard) {
    const plankey_memory *a = &shard->shard.storage;
    const plankey_memory *b = &placed(self, shard)->shard.storage;
    return (plankey_memory){a->hbm - least(a->hbm, b->hbm), a->ddr - least(a->ddr, b->ddr),
                            a->ssd - least(a->ssd, b->ssd)};
}

/* Names the table that the plan understates most on this rank. */
static plankey_status refuse(const matching *self, size_t rank, size_t tier, int64_t needs,
                             int64_t has) {
    size_t worst = 0;
    int64_t worst_excess = 0;
    int64_t worst_stated = 0;
    for (size_t i = 0; i < plankey_plan_table_count(self->plan); i++) {
        const pk_plan_table *table = pk_plan_table_at(self->plan, i);
        plankey_memory more = {0};
        plankey_memory stated = {0};
        for (size_t j = 0; j < table->shard_count; j++) {
            const estimate *shard = &self->shards[table->first_shard + j];
            if ((size_t)placed(self, shard)->rank == rank) {
                plankey_memory own = excess(self, shard);
                pk_memory_add(&more, &own);
                pk_memory_add(&stated, &placed(self, shard)->shard.storage);
            }
        }
        if (pk_tier(&more, tier) > worst_excess) {
            worst = i;
            worst_excess = pk_tier(&more, tier);
            worst_stated = pk_tier(&stated, tier);
        }
    }
    pk_span fqn = pk_span_of(plankey_plan_table_fqn(self->plan, worst));
    return pk_fail_at(
        PLANKEY_UNFIT, PK_INDEX(PK_FIELD(NULL, "tables"), worst),
        "the plan says that %.*s takes %s of %s on rank %zu, and the context "
        "estimates %s for the same option, so it does not fit: the rank needs "
        "%" PRId64 " bytes, and %" PRId64 " are available",
        PK_SPAN_ARGS(fqn), pk_format_size((uint64_t)worst_stated).text, pk_tier_names[tier], rank,
        pk_format_size((uint64_t)worst_stated + (uint64_t)worst_excess).text, needs, has);
}

/* `stated` and `more` have an item for each of the `ranks`. */
static plankey_status check_ranks(const matching *self, plankey_memory *stated,
                                  plankey_memory *more, size_t ranks) {
    pk_plan_rank_usage(self->plan, stated, ranks);
    for (size_t i = 0; i < PK_LENGTH(&self->plan->shards, pk_placed_shard); i++) {
        size_t rank = (size_t)placed(self, &self->shards[i])->rank;
        plankey_memory own = excess(self, &self->shards[i]);
        if (rank < ranks) {
            pk_memory_add(&more[rank], &own);
        }
    }
    for (size_t rank = 0; rank < ranks; rank++) {
        pk_memory_add(&more[rank], &stated[rank]);
        for (size_t tier = 0; tier < PK_TIERS; tier++) {
            int64_t has = pk_tier(&PK_ITEMS(&self->context->available, plankey_memory)[rank], tier);
            if (pk_tier(&stated[rank], tier) <= has && pk_tier(&more[rank], tier) > has) {
                return refuse(self, rank, tier, pk_tier(&more[rank], tier), has);
            }
        }
    }
    return PLANKEY_OK;
}

plankey_status pk_plan_check_estimates(const plankey_plan *plan, const plankey_context *context) {
    matching self = {.plan = plan, .context = context};
    size_t ranks = PK_LENGTH(&context->available, plankey_memory);
    plankey_memory *sums = calloc((2 * ranks) + 1, sizeof *sums);
    plankey_status status = sums ? match(&self) : pk_no_memory();
    if (status == PLANKEY_OK) {
        status = check_ranks(&self, sums, sums + ranks, ranks);
    }
    free(sums);
    matching_free(&self);
    return status;
}

static plankey_status sum_times(const matching *self, pk_buffer *times) {
    size_t ranks = PK_LENGTH(&self->context->available, plankey_memory);
    bool any = false;
    for (size_t i = 0; i < plankey_plan_table_count(self->plan); i++) {
        if (!self->matched[i]) {
            return PLANKEY_OK;
        }
    }
    for (size_t i = 0; i < ranks; i++) {
        pk_buffer_append(times, &(double){0}, sizeof(double));
    }
    PK_TRY(pk_buffer_status(times));
    for (size_t i = 0; i < PK_LENGTH(&self->plan->shards, pk_placed_shard); i++) {
        size_t rank = (size_t)placed(self, &self->shards[i])->rank;
        if (rank < ranks) {
            PK_ITEMS(times, double)[rank] += self->shards[i].time;
            any = any || self->shards[i].time != 0;
        }
    }
    times->size = any ? times->size : 0;
    return PLANKEY_OK;
}

plankey_status pk_plan_rank_times(const plankey_plan *plan, const plankey_context *context,
                                  pk_buffer *times) {
    matching self = {.plan = plan, .context = context};
    plankey_status status = match(&self);
    if (status == PLANKEY_OK) {
        status = sum_times(&self, times);
    }
    matching_free(&self);
    return status;
}
