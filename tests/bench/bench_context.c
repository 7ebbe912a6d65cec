/* The key of a context from C structs, and how keys, diffs and checks grow. */
#include "canon/reader.h"
#include "support/bench.h"
#include "support/synthetic.h"

#include <malloc.h>
#include <stdio.h>

static void key_by_plankey(void *user) {
    plankey_context *context = synthetic_context(user, 512);
    plankey_key key;
    bench_require(plankey_context_key(context, &key));
    plankey_context_free(context);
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

int main(void) {
    static const size_t shapes[][2] = {{1770, 64}, {476, 256}};
    for (size_t i = 0; i < PK_COUNT(shapes); i++) {
        char name[128];
        synthetic inputs = synthetic_new(shapes[i][0], shapes[i][1]);
        bench_side plain = {key_by_packing, &inputs, 0};
        bench_side ours = {key_by_plankey, &inputs, 0};
        bench_pair(&plain, &ours, 15, 1);
        snprintf(name, sizeof name, "plain packing and SHA-256 / key, %zu shards on %zu ranks",
                 inputs.shard_count, inputs.ranks);
        bench_at_least(name, plain.seconds, ours.seconds, 2);
        synthetic_free(&inputs);
    }
    report_memory(200, 64);
    report_memory(2000, 64);
    report_memory(200, 1024);
    report_growth();
    return 0;
}
