#include "support/small.h"

#include "canon/writer.h"
#include "support/suite.h"

#define GIB(count) ((int64_t)(count) << 30)

typedef struct builder {
    plankey_context *context;
    plankey_writer map;
    uint64_t seed;
} builder;

static size_t pick(builder *self, size_t count) {
    return (size_t)(next_random(&self->seed) >> 8) % count;
}

static void write_strings(builder *self, const char *name, const char *first, const char *second) {
    plankey_write_string(&self->map, name);
    plankey_write_array(&self->map);
    plankey_write_string(&self->map, first);
    plankey_write_string(&self->map, second);
    plankey_write_end(&self->map);
}

static void add_topology(builder *self) {
    const plankey_memory device = {GIB(80), GIB(128) - (int64_t)pick(self, 14000000), GIB(2)};
    for (size_t i = pick(self, 2), end = i + 2; i < end; i++) {
        plankey_write_string(&self->map, i % 2 ? "hbm_mem_bw" : "multiplier");
        plankey_write_float(&self->map, i % 2 ? 963146416.128 : 2);
    }
    plankey_write_end(&self->map);
    plankey_context_set_topology(self->context, 2, 2, 2, "cuda", (plankey_memory[]){device, device},
                                 &self->map);
}

static void add_batch_size(builder *self) {
    plankey_context_set_batch_size(self->context, 512);
}

static void add_policy(builder *self) {
    plankey_context_reserve_heuristical(self->context, 0.15, 6, PLANKEY_UNSET);
}

static void add_available(builder *self) {
    const plankey_memory left = {SMALL_AVAILABLE_HBM, GIB(128), GIB(2)};
    plankey_context_set_available(self->context, (plankey_memory[]){left, left}, 2);
}

static void add_planner(builder *self) {
    write_strings(self, "proposers", "grid", "greedy");
    plankey_write_string(&self->map, "option_order_matters");
    plankey_write_bool(&self->map, false);
    plankey_write_end(&self->map);
    plankey_context_set_planner(self->context, "example", "1.0", &self->map);
}

static void add_constraints(builder *self) {
    static const char *const types[] = {"table_wise", "row_wise"};
    size_t first = pick(self, 2);
    write_strings(self, "sharding_types", types[first], types[!first]);
    write_strings(self, "compute_kernels", "fused", "fused");
    plankey_write_string(&self->map, "pooling_factors");
    pk_write_ints(&self->map, (const int64_t[]){3}, 1);
    plankey_write_end(&self->map);
    plankey_context_add_constraint(self->context, "users", &self->map);
}

static void add_options(builder *self) {
    static const struct {
        const char *fqn, *type, *kernel, *partition;
        int64_t count, rows, columns, step;
        double perf[2];
    } options[] = {
        {"sparse.users", "row_wise", "fused", "uniform", 2, 500, 64, 500, {0.1, 2}},
        {"sparse.users", "table_wise", "fused", "device", 1, 1000, 64, 0, {0.2, 1}},
        {"sparse.items", "data_parallel", "dense", "uniform", 2, 10, 8, 0, {0.01, -0.0}},
    };
    static const char *const names[] = {"compute", "comms", "compute"};
    size_t swap = pick(self, 2);
    size_t stride = 1 + pick(self, 2);
    plankey_context_begin_search_space(self->context, names + swap, 2);
    for (size_t n = 0, i = pick(self, 3); n < 3; n++, i = (i + stride) % 3) {
        plankey_writer_reset(&self->map);
        plankey_write_map(&self->map);
        pk_write_text_field(&self->map, "partition_by", pk_span_of(options[i].partition));
        plankey_write_end(&self->map);
        plankey_context_add_option(self->context, options[i].fqn, options[i].type,
                                   options[i].kernel, &self->map);
        for (int64_t s = 0; s < options[i].count; s++) {
            plankey_shard shard = {{options[i].rows, options[i].columns},
                                   {s * options[i].step, 0},
                                   {.hbm = 4 * options[i].rows * options[i].columns}};
            shard.size[2] = (int64_t)pick(self, 100); /* a dimension that the table lacks */
            plankey_context_add_shard(self->context, &shard,
                                      (double[]){options[i].perf[swap], options[i].perf[!swap]});
        }
    }
}

void fill_small_context(plankey_context *context, uint64_t seed, unsigned omit) {
    static void (*const parts[])(builder *) = {add_topology,  add_batch_size, add_policy,
                                               add_available, add_planner,    add_constraints,
                                               add_options};
    builder self = {.context = context, .seed = (seed * 0x9e3779b97f4a7c15U) | 1};
    plankey_context_add_table(context, "sparse.users", (const int64_t[]){1000, 64}, 2);
    plankey_context_add_table(context, "sparse.items", (const int64_t[]){10, 8}, 2);
    size_t stride = 1 + pick(&self, 6);
    for (size_t n = 0, i = pick(&self, 7); n < 7; n++, i = (i + stride) % 7) {
        plankey_writer_reset(&self.map);
        plankey_write_map(&self.map);
        if (!(omit >> i & 1)) {
            parts[i](&self);
        }
    }
    pk_writer_release(&self.map);
}

void fill_small_plan(plankey_plan *plan, int64_t hbm) {
    plankey_plan_add_table(plan, "sparse.users", 2, "row_wise", "fused", NULL);
    plankey_plan_add_shard(plan, 0, &(plankey_shard){{500, 64}, {0, 0}, {.hbm = hbm - 320}});
    plankey_plan_add_shard(plan, 1, &(plankey_shard){{500, 64}, {500, 0}, {.hbm = 128000}});
    plankey_plan_add_table(plan, "sparse.items", 2, "data_parallel", "dense", NULL);
    for (int64_t rank = 0; rank < 2; rank++) {
        plankey_plan_add_shard(plan, rank, &(plankey_shard){{10, 8}, {0, 0}, {.hbm = 320}});
    }
}
