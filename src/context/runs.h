/* Runs: how a context holds a regular split in the same few bytes for any number of ranks. */
#ifndef PK_CONTEXT_RUNS_H
#define PK_CONTEXT_RUNS_H

#include "context/sizes.h"

/* `count` neighbouring shards that are equal, except that the offset of each is `step` more than
 * that of the one before. They also share their cost estimates, which are kept beside the run. */
typedef struct pk_run {
    int64_t count;
    plankey_shard first;
    int64_t step[PLANKEY_MAX_DIMS];
} pk_run;

/* The shard at `index`, which is below the run's count. Here and below, `dims` is the number of
 * dimensions of the run's table. */
plankey_shard pk_run_shard(const pk_run *run, size_t dims, int64_t index);

/* Whether every offset of the run is a valid size, given that those of its first shard are. */
bool pk_run_in_range(const pk_run *run, size_t dims);

/* Appends the run's canonical form, in which `perf` is the canonical map of its estimates. A failed
 * allocation marks `out`. */
void pk_run_append(pk_buffer *out, const pk_run *run, size_t dims, pk_span perf);

/* Reads and checks that form, and points *perf at the estimates in it. `path` is for errors. */
plankey_status pk_read_run(const msgpack_object *object, const pk_path *path, size_t dims,
                           pk_run *run, const msgpack_object **perf);

#endif
