/* A hit on a general plan, beside the least that it must do: one read and one SHA-256. */
#include "support/bench.h"
#include "support/files.h"

#include <plankey/plankey.h>

#include <stdio.h>
#include <stdlib.h>

typedef struct job {
    plankey_cache *cache;
    plankey_writer *inputs;
    plankey_context *stored;
} job;

static const char *const budgets[] = {"gpu0", "gpu1", "gpu2", "gpu3",
                                      "gpu4", "gpu5", "gpu6", "gpu7"};

static void write_layers(plankey_writer *writer, int count) {
    plankey_write_array(writer);
    for (int i = 0; i < count; i++) {
        plankey_write_map(writer);
        plankey_write_string(writer, "layer");
        plankey_write_int(writer, i);
        plankey_write_string(writer, "cost");
        plankey_write_float(writer, 0.1 * i);
        plankey_write_string(writer, "stage");
        plankey_write_int(writer, i % 8);
        plankey_write_end(writer);
    }
    plankey_write_end(writer);
}

static plankey_context *describe(const job *self) {
    plankey_context *context = NULL;
    bench_require(plankey_context_new(&context));
    plankey_context_set_planner(context, "stages", "1", NULL);
    plankey_context_set_inputs(context, self->inputs);
    for (size_t i = 0; i < PK_COUNT(budgets); i++) {
        plankey_context_set_budget(context, budgets[i], INT64_C(80) << 30);
    }
    return context;
}

static plankey_status make_plan(void *user, plankey_plan *plan) {
    plankey_writer *value = NULL;
    (void)user;
    bench_require(plankey_writer_new(&value));
    write_layers(value, 1020);
    plankey_plan_set_value(plan, value);
    for (size_t i = 0; i < PK_COUNT(budgets); i++) {
        plankey_plan_set_usage(plan, budgets[i], INT64_C(70) << 30);
    }
    plankey_writer_free(value);
    return PLANKEY_OK;
}

/* From the written inputs to the checked plan, as a planner meets it. */
static void hit(void *user) {
    const job *self = user;
    plankey_context *context = describe(self);
    plankey_plan *plan = NULL;
    bench_require(plankey_planner_get(self->cache, context, NULL, &plan, NULL));
    plankey_plan_free(plan);
    plankey_context_free(context);
}

static void hash_and_get(void *user) {
    const job *self = user;
    const uint8_t *data = NULL;
    size_t size = 0;
    plankey_key key;
    plankey_result *result = NULL;
    bench_require(plankey_context_encode(self->stored, &data, &size));
    bench_require(plankey_key_of_bytes(data, size, &key));
    bench_require(plankey_cache_get(self->cache, &key, NULL, &result));
    plankey_result_free(result);
}

int main(void) {
    char root[] = "/tmp/plankey-bench-XXXXXX";
    job self = {0};
    bench_require(mkdtemp(root) ? plankey_cache_open(root, NULL, &self.cache) : PLANKEY_FAILED);
    for (int layers = 10; layers <= 10000; layers *= 10) {
        char what[96];
        plankey_result *result = NULL;
        bench_require(plankey_writer_new(&self.inputs));
        write_layers(self.inputs, layers);
        self.stored = describe(&self);
        bench_require(
            plankey_planner_run(self.cache, self.stored, make_plan, NULL, NULL, NULL, &result));
        bench_side ours = {hit, &self, 0};
        bench_side floor = {hash_and_get, &self, 0};
        bench_pair(&ours, &floor, 31, 200);
        (void)snprintf(what, sizeof what, "general hit, %zu B plan, %d layers / get + SHA-256",
                       plankey_result_size(result), layers);
        bench_at_most(what, ours.seconds, floor.seconds, 2);
        plankey_result_free(result);
        plankey_context_free(self.stored);
        plankey_writer_free(self.inputs);
    }
    plankey_cache_close(self.cache);
    remove_tree(root);
    return 0;
}
