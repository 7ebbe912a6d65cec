/* A small sharding planner for the 26 Criteo tables of MLPerf DLRM-DCNv2. It knows nothing of
 * plankey; main.c puts the cache around it. */
#ifndef GREEDY_PLANNER_H
#define GREEDY_PLANNER_H

#include <stdbool.h>
#include <stdint.h>

enum { TABLES = 26, RANKS = 8, DIMENSION = 128, BATCH = 8192, OPTIONS = 5 };

/* The search tries every choice of options for this many of the costliest tables. */
enum { SEARCHED_TABLES = 8 };

typedef struct table {
    int64_t rows;
    double pooling;
} table;

extern const table criteo[TABLES];

typedef struct shard {
    int64_t rows, columns, row, column;
    int64_t hbm, ddr;
    double compute_ms, comms_ms;
} shard;

/* One way to shard a table. */
typedef struct option {
    const char *type;
    const char *kernel;
    int shard_count; /* with RANKS shards, each rank takes one */
    int regular;     /* this many, from the first on, differ only by a constant step in offset */
    shard shards[RANKS];
} option;

typedef struct problem {
    int64_t hbm, ddr; /* free on each rank */
    option options[TABLES][OPTIONS];
} problem;

typedef struct solution {
    int choice[TABLES];
    int ranks[TABLES][RANKS];
    double step_ms; /* of the busiest rank */
} solution;

void enumerate_options(problem *inputs);

/* False if the tables do not fit. */
bool search(const problem *inputs, solution *best);

#endif
