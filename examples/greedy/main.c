/* Puts plankey around a planner: streams its inputs into a context, and plans only on a miss.
 *
 * Usage: greedy_planner [HBM_GIB [MISSING_DDR_MB [SHUFFLE_SEED]]]
 */
#include "planner.h"

#include <plankey/plankey.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const double reserved_share = 0.15;

static const char *table_name(int index, char name[static 32]) {
    snprintf(name, 32, "sparse.cat_%d", index);
    return name;
}

static plankey_shard convert(const shard *piece) {
    return (plankey_shard){.size = {piece->rows, piece->columns},
                           .offset = {piece->row, piece->column},
                           .storage = {.hbm = piece->hbm, .ddr = piece->ddr}};
}

/* The regular shards go in with one call, and the rest one by one. The key would be the same if all
 * went in one by one. */
static void add_shards(plankey_context *context, const option *way) {
    const shard *first = &way->shards[0];
    const shard *second = way->regular > 1 ? first + 1 : first;
    const int64_t step[] = {second->row - first->row, second->column - first->column};
    plankey_shard converted = convert(first);
    plankey_context_add_shards(context, &converted, step, (size_t)way->regular,
                               (const double[]){first->compute_ms, first->comms_ms});
    for (const shard *next = first + way->regular; next < first + way->shard_count; next++) {
        converted = convert(next);
        plankey_context_add_shard(context, &converted,
                                  (const double[]){next->compute_ms, next->comms_ms});
    }
}

/* Errors stick to the context and the writer, so none of these calls needs a check. */
static void describe(const problem *inputs, plankey_memory device, plankey_writer *scratch,
                     plankey_context *context) {
    static const char *const estimates[] = {"compute_ms", "comms_ms"};
    plankey_memory devices[RANKS];
    plankey_memory available[RANKS];
    char name[32];
    for (int r = 0; r < RANKS; r++) {
        devices[r] = device;
        available[r] = (plankey_memory){.hbm = inputs->hbm, .ddr = inputs->ddr};
    }
    plankey_context_set_topology(context, RANKS, RANKS, RANKS, "cuda", devices, NULL);
    plankey_context_set_batch_size(context, BATCH);
    plankey_context_reserve_fixed_percentage(context, reserved_share);
    plankey_context_set_available(context, available, RANKS);

    plankey_write_map(scratch);
    plankey_write_string(scratch, "searched_tables");
    plankey_write_int(scratch, SEARCHED_TABLES);
    plankey_write_string(scratch, "option_order_matters"); /* order only breaks ties */
    plankey_write_bool(scratch, false);
    plankey_write_end(scratch);
    plankey_context_set_planner(context, "greedy-example", "1", scratch);

    plankey_context_begin_search_space(context, estimates, 2);
    for (int t = 0; t < TABLES; t++) {
        table_name(t, name);
        plankey_context_add_table(context, name, (const int64_t[]){criteo[t].rows, DIMENSION}, 2);
        plankey_writer_reset(scratch);
        plankey_write_map(scratch);
        plankey_write_string(scratch, "pooling_factor");
        plankey_write_float(scratch, criteo[t].pooling);
        plankey_write_end(scratch);
        plankey_context_add_constraint(context, name, scratch);
        for (const option *way = inputs->options[t]; way < inputs->options[t] + OPTIONS; way++) {
            plankey_context_add_option(context, name, way->type, way->kernel, NULL);
            add_shards(context, way);
        }
    }
}

/* Called on a miss, in one of the processes that share the cache. */
static plankey_status make_plan(void *user, plankey_plan *plan) {
    const problem *inputs = user;
    solution best;
    char name[32];
    if (!search(inputs, &best)) {
        return plankey_error_set(PLANKEY_FAILED, "the tables do not fit these devices");
    }
    for (int t = 0; t < TABLES; t++) {
        const option *way = &inputs->options[t][best.choice[t]];
        plankey_plan_add_table(plan, table_name(t, name), 2, way->type, way->kernel, NULL);
        for (int s = 0; s < way->shard_count; s++) {
            plankey_shard converted = convert(&way->shards[s]);
            plankey_plan_add_shard(plan, best.ranks[t][s], &converted);
        }
    }
    return PLANKEY_OK;
}

/* Real enumerators give their options in an order that differs between processes. */
static void shuffle_options(problem *inputs, uint64_t seed) {
    for (int t = 0; seed && t < TABLES; t++) {
        for (unsigned i = OPTIONS - 1; i > 0; i--) {
            seed = (seed * 6364136223846793005U) + 1442695040888963407U;
            option *other = &inputs->options[t][(seed >> 33) % (i + 1)];
            option moved = *other;
            *other = inputs->options[t][i];
            inputs->options[t][i] = moved;
        }
    }
}

static double now_ms(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return ((double)now.tv_sec * 1e3) + ((double)now.tv_nsec / 1e6);
}

static plankey_status report(plankey_context *context, const plankey_plan *plan,
                             const plankey_result *result, double ms) {
    static const char *const outcomes[] = {"hit", "planned", "planned, but second", "uncached"};
    plankey_key keys[2];
    char hex[2][PLANKEY_HEX_SIZE];
    size_t shards = 0;
    plankey_status status = plankey_context_key(context, &keys[0]);
    if (status == PLANKEY_OK) {
        status = plankey_key_of_bytes(plankey_result_data(result), plankey_result_size(result),
                                      &keys[1]);
    }
    if (status != PLANKEY_OK) {
        return status;
    }
    for (size_t t = 0; t < plankey_plan_table_count(plan); t++) {
        shards += plankey_plan_shard_count(plan, t);
    }
    plankey_key_to_hex(&keys[0], hex[0]);
    plankey_key_to_hex(&keys[1], hex[1]);
    printf("key %.12s  plan %.12s  %zu shards  %7.1f ms  %s\n", hex[0], hex[1], shards, ms,
           outcomes[plankey_result_outcome(result)]);
    if (plankey_result_outcome(result) == PLANKEY_UNCACHED) {
        fprintf(stderr, "not cached: %s\n", plankey_result_reason(result));
    }
    return PLANKEY_OK;
}

int main(int argc, char **argv) {
    static problem inputs;
    long numbers[] = {80, 0, 0};
    for (int i = 1; i < argc; i++) {
        char *end = NULL;
        long number = strtol(argv[i], &end, 10);
        if (i > 3 || end == argv[i] || *end || number < 0 || number > 100000) {
            fputs("usage: greedy_planner [HBM_GIB [MISSING_DDR_MB [SHUFFLE_SEED]]]\n", stderr);
            return 2;
        }
        numbers[i - 1] = number;
    }
    plankey_memory device = {.hbm = (int64_t)numbers[0] << 30,
                             .ddr = (INT64_C(128) << 30) - ((int64_t)numbers[1] * 1000000)};
    inputs.hbm = (int64_t)((double)device.hbm * (1 - reserved_share));
    inputs.ddr = device.ddr;

    double start = now_ms();
    enumerate_options(&inputs);
    shuffle_options(&inputs, (uint64_t)numbers[2]);

    plankey_cache *cache = NULL;
    plankey_context *context = NULL;
    plankey_writer *scratch = NULL;
    plankey_plan *plan = NULL;
    plankey_result *result = NULL;
    bool ok = plankey_cache_open(NULL, NULL, &cache) == PLANKEY_OK &&
              plankey_context_new(&context) == PLANKEY_OK &&
              plankey_writer_new(&scratch) == PLANKEY_OK;
    if (ok) {
        describe(&inputs, device, scratch, context);
        ok = plankey_planner_run(cache, context, make_plan, &inputs, NULL, &plan, &result) ==
                 PLANKEY_OK &&
             report(context, plan, result, now_ms() - start) == PLANKEY_OK;
    }
    if (!ok) {
        fprintf(stderr, "greedy_planner: %s\n", plankey_error_message());
    }
    plankey_result_free(result);
    plankey_plan_free(plan);
    plankey_writer_free(scratch);
    plankey_context_free(context);
    plankey_cache_close(cache);
    return ok ? 0 : 1;
}
