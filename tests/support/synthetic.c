#include "support/synthetic.h"

#include "canon/writer.h"
#include "support/bench.h"
#include "support/suite.h"

#include <stdio.h>
#include <stdlib.h>

const char *const synthetic_perf_names[SYNTHETIC_PERF] = {
    "fwd_compute", "fwd_comms", "bwd_compute", "bwd_comms", "input_dist_comms", "prefetch_compute"};

static void split_rows(synthetic *self, synthetic_option *option, int64_t rows, bool replicas) {
    int64_t block = replicas ? rows : (rows + (int64_t)option->count - 1) / (int64_t)option->count;
    option->shards = self->shards + self->shard_count;
    for (int64_t i = 0; i < (int64_t)option->count; i++) {
        synthetic_shard *shard = &self->shards[self->shard_count++];
        int64_t offset = replicas ? 0 : (i * block < rows ? i * block : rows);
        int64_t size = rows - offset < block ? rows - offset : block;
        shard->box = (plankey_shard){{size, 128}, {offset, 0}, {.hbm = (size * 512) + 33554432}};
        for (size_t p = 0; p < SYNTHETIC_PERF; p++) {
            shard->perf[p] = (double)(size + 1) / (3e5 * (double)(p + strlen(option->kernel)));
        }
    }
}

synthetic synthetic_new(size_t tables, size_t ranks) {
    static const char *const types[] = {"row_wise", "table_wise", "table_row_wise",
                                        "data_parallel"};
    static const char *const kernels[] = {"fused", "fused_uvm", "fused_uvm_caching"};
    const size_t counts[] = {ranks, 1, 8, ranks};
    synthetic self = {tables, ranks, 0, calloc(tables, sizeof *self.tables),
                      calloc(tables * ((4 * ranks) + 27), sizeof *self.shards)};
    uint64_t seed = 1;
    if (!self.tables || !self.shards) {
        abort();
    }
    for (size_t t = 0; t < tables; t++) {
        synthetic_table *table = &self.tables[t];
        snprintf(table->fqn, sizeof table->fqn, "sparse.table_%zu", t);
        table->shape[0] = 1000 + (int64_t)(next_random(&seed) % (1000U << (t % 14)));
        table->shape[1] = 128;
        for (size_t i = 0; i < SYNTHETIC_OPTIONS; i++) {
            table->options[i] =
                (synthetic_option){types[i / 3], kernels[i % 3], counts[i / 3], NULL};
            split_rows(&self, &table->options[i], table->shape[0], i == 9);
        }
    }
    return self;
}

void synthetic_free(synthetic *self) {
    free(self->tables);
    free(self->shards);
}

plankey_context *synthetic_context(const synthetic *self, int64_t batch_size) {
    plankey_context *context = NULL;
    plankey_writer settings = {0};
    pk_buffer devices = {0};
    int64_t ranks = (int64_t)self->ranks;
    bench_require(plankey_context_new(&context));
    for (int64_t rank = 0; rank < ranks; rank++) {
        pk_buffer_append(&devices, &(plankey_memory){.hbm = INT64_C(1) << 44},
                         sizeof(plankey_memory));
    }
    plankey_context_set_topology(context, ranks, 8, 8, "cuda", PK_ITEMS(&devices, plankey_memory),
                                 NULL);
    plankey_context_set_available(context, PK_ITEMS(&devices, plankey_memory), self->ranks);
    plankey_context_reserve_fixed_percentage(context, 0);
    plankey_context_set_batch_size(context, batch_size);
    plankey_write_map(&settings);
    plankey_write_string(&settings, "option_order_matters");
    plankey_write_bool(&settings, false);
    plankey_write_end(&settings);
    plankey_context_set_planner(context, "synthetic", "1", &settings);
    plankey_context_begin_search_space(context, synthetic_perf_names, SYNTHETIC_PERF);
    for (const synthetic_table *table = self->tables; table < self->tables + self->table_count;
         table++) {
        plankey_context_add_table(context, table->fqn, table->shape, 2);
        for (size_t i = 0; i < SYNTHETIC_OPTIONS; i++) {
            const synthetic_option *option = &table->options[i];
            plankey_context_add_option(context, table->fqn, option->type, option->kernel, NULL);
            for (size_t s = 0; s < option->count; s++) {
                const synthetic_shard *shard = &option->shards[s];
                double scaled[SYNTHETIC_PERF];
                for (size_t p = 0; batch_size != 512 && p < SYNTHETIC_PERF; p++) {
                    scaled[p] = shard->perf[p] * (double)batch_size / 512;
                }
                plankey_context_add_shard(context, &shard->box,
                                          batch_size == 512 ? shard->perf : scaled);
            }
        }
    }
    pk_writer_release(&settings);
    pk_buffer_free(&devices);
    return context;
}

plankey_plan *synthetic_plan(const synthetic *self) {
    plankey_plan *plan = NULL;
    bench_require(plankey_plan_new(&plan));
    for (size_t t = 0; t < self->table_count; t++) {
        const synthetic_option *option = &self->tables[t].options[0];
        plankey_plan_add_table(plan, self->tables[t].fqn, 2, option->type, option->kernel, NULL);
        for (size_t s = 0; s < option->count; s++) {
            plankey_plan_add_shard(plan, (int64_t)s, &option->shards[s].box);
        }
    }
    return plan;
}
