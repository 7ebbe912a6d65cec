/* The key of a context from C structs, and how keys, diffs and checks grow. */
#include "canon/reader.h"
#include "support/bench.h"
#include "support/synthetic.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

/* Frees the context. */
static uint64_t take_key(plankey_context *context) {
    plankey_key key;
    bench_require(plankey_context_key(context, &key));
    plankey_context_free(context);
    return plankey_key_to_u64(&key);
}

static void key_by_plankey(void *user) {
    take_key(synthetic_context(user, 512));
}

/* What a planner holds if it knows its splits, and so needs no list of shards. Each option has
 * three, of which some may be empty: equal blocks, a shorter one, and shards of no rows. */
typedef struct split {
    synthetic_shard first;
    int64_t step[2];
    size_t count;
} split;

typedef struct split_inputs {
    synthetic shards;
    split (*options)[3];
} split_inputs;

static split_inputs split_inputs_new(size_t tables, size_t ranks) {
    split_inputs self = {synthetic_new(tables, ranks),
                         calloc(tables * SYNTHETIC_OPTIONS, sizeof *self.options)};
    if (!self.options) {
        abort();
    }
    for (size_t i = 0; i < tables * SYNTHETIC_OPTIONS; i++) {
        const synthetic_table *table = &self.shards.tables[i / SYNTHETIC_OPTIONS];
        const synthetic_option *option = &table->options[i % SYNTHETIC_OPTIONS];
        int64_t rows = table->shape[0];
        int64_t block = option->shards[0].box.size[0];
        size_t equal = block == rows ? option->count : (size_t)(rows / block);
        size_t shorter = rows % block != 0;
        const size_t counts[] = {equal, shorter, option->count - equal - shorter};
        for (size_t j = 0, at = 0; at < option->count; at += counts[j++]) {
            self.options[i][j] =
                (split){option->shards[at], {j || block == rows ? 0 : block}, counts[j]};
        }
    }
    return self;
}

static void split_inputs_free(split_inputs *self) {
    synthetic_free(&self->shards);
    free(self->options);
}

static plankey_context *context_of_splits(const split_inputs *inputs) {
    plankey_context *context = synthetic_context(&(synthetic){.ranks = inputs->shards.ranks}, 512);
    for (size_t t = 0; t < inputs->shards.table_count; t++) {
        const synthetic_table *table = &inputs->shards.tables[t];
        plankey_context_add_table(context, table->fqn, table->shape, 2);
        for (size_t i = 0; i < SYNTHETIC_OPTIONS; i++) {
            const synthetic_option *option = &table->options[i];
            const split *splits = inputs->options[(t * SYNTHETIC_OPTIONS) + i];
            plankey_context_add_option(context, table->fqn, option->type, option->kernel, NULL);
            for (const split *s = splits; s < splits + 3; s++) {
                plankey_context_add_shards(context, &s->first.box, s->step, s->count,
                                           s->first.perf);
            }
        }
    }
    return context;
}

static void key_by_splits(void *user) {
    take_key(context_of_splits(user));
}

static void pack_text(msgpack_packer *packer, const char *text) {
    msgpack_pack_str_with_body(packer, text, strlen(text));
}

/* The cheapest plain way: bare arrays with no field names, and floats as binary32. */
static void key_by_packing(void *user) {
    const synthetic *inputs = user;
    msgpack_sbuffer buffer;
    msgpack_packer packer;
    plankey_key key;
    msgpack_sbuffer_init(&buffer);
    msgpack_packer_init(&packer, &buffer, msgpack_sbuffer_write);
    msgpack_pack_array(&packer, inputs->table_count * SYNTHETIC_OPTIONS);
    for (size_t i = 0; i < inputs->table_count * SYNTHETIC_OPTIONS; i++) {
        const synthetic_table *table = &inputs->tables[i / SYNTHETIC_OPTIONS];
        const synthetic_option *option = &table->options[i % SYNTHETIC_OPTIONS];
        msgpack_pack_array(&packer, 3 + option->count);
        pack_text(&packer, table->fqn);
        pack_text(&packer, option->type);
        pack_text(&packer, option->kernel);
        for (const synthetic_shard *s = option->shards; s < option->shards + option->count; s++) {
            const int64_t numbers[] = {s->box.size[0],    s->box.size[1],     s->box.offset[0],
                                       s->box.offset[1],  s->box.storage.hbm, s->box.storage.ddr,
                                       s->box.storage.ssd};
            msgpack_pack_array(&packer, PK_COUNT(numbers) + SYNTHETIC_PERF);
            for (size_t n = 0; n < PK_COUNT(numbers); n++) {
                msgpack_pack_int64(&packer, numbers[n]);
            }
            for (size_t n = 0; n < SYNTHETIC_PERF; n++) {
                msgpack_pack_float(&packer, (float)s->perf[n]);
            }
        }
    }
    bench_require(plankey_key_of_bytes(buffer.data, buffer.size, &key));
    msgpack_sbuffer_destroy(&buffer);
}

static double heap(void) {
    struct mallinfo2 info = mallinfo2();
    return (double)(info.uordblks + info.hblkhd);
}

static void report_memory(size_t tables, size_t ranks) {
    synthetic inputs = synthetic_new(tables, ranks);
    double before = heap();
    plankey_context *context = synthetic_context(&inputs, 512);
    plankey_key key;
    bench_require(plankey_context_key(context, &key));
    printf("context memory, %zu tables x %zu ranks, %zu shards: %.2f MB\n", tables, ranks,
           inputs.shard_count, (heap() - before) / 1e6);
    plankey_context_free(context);
    synthetic_free(&inputs);
}

typedef struct workload {
    synthetic inputs;
    plankey_context *contexts[2];
    plankey_plan *plan;
} workload;

static void run_key(void *user) {
    key_by_plankey(&((workload *)user)->inputs);
}

static void run_diff(void *user) {
    const workload *self = user;
    plankey_diff *diff = NULL;
    bench_require(plankey_diff_contexts(self->contexts[0], self->contexts[1], &diff));
    plankey_diff_free(diff);
}

static void run_check(void *user) {
    const workload *self = user;
    plankey_bytes *bytes = NULL;
    plankey_plan *plan = NULL;
    bench_require(plankey_plan_encode(self->plan, &bytes));
    bench_require(plankey_plan_decode(plankey_bytes_data(bytes), plankey_bytes_size(bytes), &plan));
    bench_require(plankey_plan_check(plan, self->contexts[0]));
    plankey_plan_free(plan);
    plankey_bytes_free(bytes);
}

static void report_growth(void) {
    static const char *const names[] = {"key, 2,000 tables / 200", "diff, 2,000 tables / 200",
                                        "plan written, read and checked, 2,000 tables / 200"};
    static void (*const runs[])(void *) = {run_key, run_diff, run_check};
    workload loads[2];
    for (size_t i = 0; i < 2; i++) {
        loads[i].inputs = synthetic_new(i ? 200 : 2000, 64);
        loads[i].contexts[0] = synthetic_context(&loads[i].inputs, 512);
        loads[i].contexts[1] = synthetic_context(&loads[i].inputs, 1024);
        loads[i].plan = synthetic_plan(&loads[i].inputs);
    }
    for (size_t i = 0; i < PK_COUNT(runs); i++) {
        bench_side large = {runs[i], &loads[0], 0};
        bench_side small = {runs[i], &loads[1], 0};
        bench_pair(&large, &small, 9, 1);
        bench_at_most(names[i], large.seconds, small.seconds, 15);
    }
    for (size_t i = 0; i < 2; i++) {
        plankey_context_free(loads[i].contexts[0]);
        plankey_context_free(loads[i].contexts[1]);
        plankey_plan_free(loads[i].plan);
        synthetic_free(&loads[i].inputs);
    }
}

static void report_key(size_t tables, size_t ranks) {
    static const char *const ways[] = {"one by one", "a split at a time"};
    split_inputs inputs = split_inputs_new(tables, ranks);
    bench_side ours[] = {{key_by_plankey, &inputs.shards, 0}, {key_by_splits, &inputs, 0}};
    if (take_key(context_of_splits(&inputs)) != take_key(synthetic_context(&inputs.shards, 512))) {
        bench_require(plankey_error_set(PLANKEY_FAILED, "the two ways give different keys"));
    }
    for (size_t way = 0; way < PK_COUNT(ways); way++) {
        char name[128];
        bench_side plain = {key_by_packing, &inputs.shards, 0};
        bench_pair(&plain, &ours[way], 15, 1);
        snprintf(name, sizeof name, "plain packing and SHA-256 / key, %zu shards on %zu ranks, %s",
                 inputs.shards.shard_count, ranks, ways[way]);
        bench_at_least(name, plain.seconds, ours[way].seconds, 3);
    }
    split_inputs_free(&inputs);
}

static void report_splits(void) {
    split_inputs inputs[] = {split_inputs_new(500, 1024), split_inputs_new(500, 64)};
    bench_side many = {key_by_splits, &inputs[0], 0};
    bench_side few = {key_by_splits, &inputs[1], 0};
    bench_pair(&many, &few, 15, 1);
    bench_at_most("key of 500 tables, a split at a time, 1,024 ranks / 64", many.seconds,
                  few.seconds, 1.5);
    split_inputs_free(&inputs[0]);
    split_inputs_free(&inputs[1]);
}

int main(void) {
    report_key(1770, 64);
    report_key(476, 256);
    report_splits();
    report_memory(200, 64);
    report_memory(2000, 64);
    report_memory(200, 1024);
    report_growth();
    return 0;
}
