#include "planner.h"

#include <math.h>

/* From the MLCommons training repository. */
const table criteo[TABLES] = {
    {40000000, 3}, {39060, 2},     {17295, 1},      {7424, 2},      {20265, 6},   {3, 1},
    {7122, 1},     {1543, 1},      {63, 1},         {40000000, 7},  {3067956, 3}, {405282, 8},
    {10, 1},       {2209, 6},      {11938, 9},      {155, 5},       {4, 1},       {976, 1},
    {14, 1},       {40000000, 12}, {40000000, 100}, {40000000, 27}, {590152, 10}, {12973, 3},
    {108, 1},      {36, 1}};

/* In bytes a millisecond. */
static const double hbm_speed = 900e6;
static const double uvm_speed = 30e6;
static const double link_speed = 600e6;

/* Splits a table by rows or by columns, not both. With `uvm` its weights stay in host memory. */
static option split(const table *source, const char *type, int by_rows, int by_columns, bool uvm) {
    option out = {type, uvm ? "fused_uvm" : "fused", by_rows * by_columns, by_columns, {{0}}};
    int64_t block = (source->rows + by_rows - 1) / by_rows;
    if (by_rows > 1) {
        out.regular = (int)(source->rows / block); /* the rest have fewer rows, or none */
    }
    for (int i = 0; i < out.shard_count; i++) {
        shard *piece = &out.shards[i];
        piece->row = block * (i % by_rows) < source->rows ? block * (i % by_rows) : source->rows;
        piece->rows = source->rows - piece->row < block ? source->rows - piece->row : block;
        piece->columns = DIMENSION / by_columns;
        piece->column = piece->columns * (i / by_rows);

        int64_t weights = piece->rows * piece->columns * 4;
        int64_t output = piece->columns * 4 * BATCH * RANKS;
        piece->hbm = output + (uvm ? 0 : weights);
        piece->ddr = uvm ? weights : 0;
        piece->compute_ms =
            3 * (double)output * source->pooling / by_rows / (uvm ? uvm_speed : hbm_speed);
        piece->comms_ms = 2 * (double)output / link_speed;
    }
    return out;
}

static option replicate(const table *source) {
    option out = {"data_parallel", "dense", RANKS, RANKS, {{0}}};
    int64_t weights = source->rows * DIMENSION * 4;
    for (int i = 0; i < RANKS; i++) {
        out.shards[i] =
            (shard){.rows = source->rows,
                    .columns = DIMENSION,
                    .hbm = 2 * weights,
                    .compute_ms = (double)(12 * DIMENSION * BATCH) * source->pooling / hbm_speed,
                    .comms_ms = 2 * (double)weights / link_speed};
    }
    return out;
}

void enumerate_options(problem *inputs) {
    for (int t = 0; t < TABLES; t++) {
        inputs->options[t][0] = split(&criteo[t], "table_wise", 1, 1, false);
        inputs->options[t][1] = split(&criteo[t], "table_wise", 1, 1, true);
        inputs->options[t][2] = split(&criteo[t], "row_wise", RANKS, 1, false);
        inputs->options[t][3] = split(&criteo[t], "column_wise", 1, 4, false);
        inputs->options[t][4] = replicate(&criteo[t]);
    }
}

static double cost(const option *way) {
    return way->shard_count * (way->shards[0].compute_ms + way->shards[0].comms_ms);
}

/* Greedy: each shard, costliest table first, goes to the least busy rank that has room. */
static bool partition(const problem *inputs, const int *order, solution *plan) {
    double busy[RANKS] = {0};
    int64_t hbm[RANKS] = {0};
    int64_t ddr[RANKS] = {0};
    plan->step_ms = 0;
    for (int i = 0; i < TABLES; i++) {
        int t = order[i];
        const option *way = &inputs->options[t][plan->choice[t]];
        for (int s = 0; s < way->shard_count; s++) {
            const shard *piece = &way->shards[s];
            int chosen = -1;
            for (int r = 0; r < RANKS; r++) {
                bool allowed = way->shard_count < RANKS || r == s;
                bool room =
                    hbm[r] + piece->hbm <= inputs->hbm && ddr[r] + piece->ddr <= inputs->ddr;
                if (allowed && room && (chosen < 0 || busy[r] < busy[chosen])) {
                    chosen = r;
                }
            }
            if (chosen < 0) {
                return false;
            }
            plan->ranks[t][s] = chosen;
            hbm[chosen] += piece->hbm;
            ddr[chosen] += piece->ddr;
            busy[chosen] += piece->compute_ms + piece->comms_ms;
            plan->step_ms = busy[chosen] > plan->step_ms ? busy[chosen] : plan->step_ms;
        }
    }
    return true;
}

bool search(const problem *inputs, solution *best) {
    solution trial = {0};
    int order[TABLES];
    for (int t = 0; t < TABLES; t++) {
        const option *ways = inputs->options[t];
        for (int i = 1; i < OPTIONS; i++) {
            trial.choice[t] = cost(&ways[i]) < cost(&ways[trial.choice[t]]) ? i : trial.choice[t];
        }
        int at = t;
        for (; at && criteo[order[at - 1]].pooling < criteo[t].pooling; at--) {
            order[at] = order[at - 1];
        }
        order[at] = t;
    }
    long proposals = 1;
    for (int i = 0; i < SEARCHED_TABLES; i++) {
        proposals *= OPTIONS;
    }
    best->step_ms = INFINITY;
    for (long proposal = 0; proposal < proposals; proposal++) {
        long digits = proposal;
        for (int i = 0; i < SEARCHED_TABLES; i++, digits /= OPTIONS) {
            trial.choice[order[i]] = (int)(digits % OPTIONS);
        }
        if (partition(inputs, order, &trial) && trial.step_ms < best->step_ms) {
            *best = trial;
        }
    }
    return best->step_ms < INFINITY;
}
