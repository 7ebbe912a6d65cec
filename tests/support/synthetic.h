/* Synthetic planner inputs of any size, for benchmarks. */
#ifndef TESTS_SUPPORT_SYNTHETIC_H
#define TESTS_SUPPORT_SYNTHETIC_H

#include <plankey/plankey.h>

enum { SYNTHETIC_PERF = 6, SYNTHETIC_OPTIONS = 10 };

extern const char *const synthetic_perf_names[SYNTHETIC_PERF];

typedef struct synthetic_shard {
    plankey_shard box;
    double perf[SYNTHETIC_PERF];
} synthetic_shard;

typedef struct synthetic_option {
    const char *type;
    const char *kernel;
    size_t count;
    const synthetic_shard *shards;
} synthetic_option;

typedef struct synthetic_table {
    char fqn[32];
    int64_t shape[2];
    synthetic_option options[SYNTHETIC_OPTIONS];
} synthetic_table;

/* Shaped like TorchRec's search space on 8 ranks a host: ten options a table, of which those that
 * split rows end in a shorter shard. */
typedef struct synthetic {
    size_t table_count;
    size_t ranks;
    size_t shard_count;
    synthetic_table *tables;
    synthetic_shard *shards;
} synthetic;

synthetic synthetic_new(size_t tables, size_t ranks);
void synthetic_free(synthetic *self);

/* The estimates are scaled by the batch size over 512. */
plankey_context *synthetic_context(const synthetic *self, int64_t batch_size);

/* Every table by rows. */
plankey_plan *synthetic_plan(const synthetic *self);

#endif
