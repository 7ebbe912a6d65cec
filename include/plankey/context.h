/* The planner context: everything that a sharding plan depends on. */
#ifndef PLANKEY_CONTEXT_H
#define PLANKEY_CONTEXT_H

#include <plankey/key.h>

#define PLANKEY_MAX_RANKS 1048576
#define PLANKEY_MAX_TABLES 1048576
#define PLANKEY_MAX_DIMS 4

/* For an optional size in bytes that is not given. */
#define PLANKEY_UNSET INT64_MIN

/* Sizes in bytes, each from 0 to 2^62 - 1. */
typedef struct plankey_memory {
    int64_t hbm;
    int64_t ddr;
    int64_t ssd;
} plankey_memory;

/* A box of a table and the memory it takes. Dimensions that the table lacks are ignored. */
typedef struct plankey_shard {
    int64_t size[PLANKEY_MAX_DIMS];
    int64_t offset[PLANKEY_MAX_DIMS];
    plankey_memory storage;
} plankey_shard;

/* A context is of one of two kinds. A table context has a topology, a batch size, a reservation, a
 * planner, tables and a search space. A general context has a planner, inputs of any shape and, if
 * memory matters, budgets. Giving it parts of both kinds is an error.
 *
 * Parts may be given in any order, save that a table comes before its options. Setting a part again
 * replaces it. The first error sticks, as in a writer, and the call that uses the context reports
 * it. A `params`, `fields` or `settings` argument is a writer that holds a map with string keys;
 * NULL is the empty map.
 *
 * Using a context ends its last option and memoises its key, hence no `const` below. */
typedef struct plankey_context plankey_context;

PLANKEY_API plankey_status plankey_context_new(plankey_context **out);
PLANKEY_API void plankey_context_free(plankey_context *context);

/* Reads a context from msgpack: either its source form, or the canonical bytes that
 * plankey_context_encode gives. Those lack exact memory sizes, so they cannot check a plan. */
PLANKEY_API plankey_status plankey_context_decode(const void *data, size_t size,
                                                  plankey_context **out);

/* Both kinds name their planner. `settings` holds whatever else steers the search. With
 * "option_order_matters": false in it, each table's options count as a set. */
PLANKEY_API void plankey_context_set_planner(plankey_context *context, const char *name,
                                             const char *version, const plankey_writer *settings);

/* General contexts. */

/* Copies the value in `inputs`, which counts exactly: 1 and 1.0 differ. */
PLANKEY_API void plankey_context_set_inputs(plankey_context *context, const plankey_writer *inputs);

/* Says that a plan may use `bytes`, from 0 to 2^62 - 1, of the memory called `name`, such as "gpu0"
 * or "host". The key counts budgets in steps of 2 to 3%, and plans are checked against them
 * exactly. */
PLANKEY_API void plankey_context_set_budget(plankey_context *context, const char *name,
                                            int64_t bytes);

/* Table contexts. */

/* `devices` has `world_size` items. */
PLANKEY_API void plankey_context_set_topology(plankey_context *context, int64_t world_size,
                                              int64_t local_world_size, int64_t intra_group_size,
                                              const char *compute_device,
                                              const plankey_memory *devices,
                                              const plankey_writer *params);

PLANKEY_API void plankey_context_set_batch_size(plankey_context *context, int64_t batch_size);

/* The memory that the reservation policy leaves for tables, one item a rank. */
PLANKEY_API void plankey_context_set_available(plankey_context *context,
                                               const plankey_memory *available, size_t count);

/* The reservation policy: any one by name and settings, or one of TorchRec's five. A percentage is
 * from 0 to 1. dense_tensor_estimate and model_base_bytes may be PLANKEY_UNSET. */
PLANKEY_API void plankey_context_reserve(plankey_context *context, const char *policy,
                                         const plankey_writer *params);
PLANKEY_API void plankey_context_reserve_fixed_percentage(plankey_context *context,
                                                          double percentage);
PLANKEY_API void plankey_context_reserve_fixed_absolute(plankey_context *context,
                                                        int64_t hbm_reserved_bytes);
PLANKEY_API void plankey_context_reserve_heuristical(plankey_context *context, double percentage,
                                                     double parameter_multiplier,
                                                     int64_t dense_tensor_estimate);
PLANKEY_API void plankey_context_reserve_sku_aware(plankey_context *context, int64_t margin_bytes,
                                                   int64_t runtime_overhead_bytes,
                                                   double parameter_multiplier,
                                                   int64_t model_base_bytes,
                                                   int64_t dense_tensor_estimate);
PLANKEY_API void plankey_context_reserve_inference(plankey_context *context, double percentage,
                                                   int64_t dense_tensor_estimate);

/* Optional. In `fields`, "sharding_types" and "compute_kernels" count as sets. */
PLANKEY_API void plankey_context_add_constraint(plankey_context *context, const char *table,
                                                const plankey_writer *fields);

/* The order of tables counts. */
PLANKEY_API void plankey_context_add_table(plankey_context *context, const char *fqn,
                                           const int64_t *shape, size_t dims);

/* Starts the search space, which may stay empty, and names the cost estimates that each shard
 * carries. Calling it again changes the names for later options, and keeps the earlier options. */
PLANKEY_API void plankey_context_begin_search_space(plankey_context *context,
                                                    const char *const *perf_names, size_t count);

/* Starts one way to shard the table `fqn`. Its shards follow. */
PLANKEY_API void plankey_context_add_option(plankey_context *context, const char *fqn,
                                            const char *sharding_type, const char *compute_kernel,
                                            const plankey_writer *params);

/* `perf` has one number for each name. Shards fold as they arrive, so a regular split takes the
 * same memory for any number of ranks. */
PLANKEY_API void plankey_context_add_shard(plankey_context *context, const plankey_shard *shard,
                                           const double *perf);

/* Adds a regular split in constant time: `count` shards that equal `first`, except that the offset
 * of each is `step` more than that of the one before. `step` has one number for each dimension of
 * the table, which may be negative; NULL is all zeros, as for replicas. All share the estimates
 * `perf`. The key is the same as if each were added by itself, so a shorter last shard can follow
 * with plankey_context_add_shard. A count of 0 does nothing. Since release 1.1. */
PLANKEY_API void plankey_context_add_shards(plankey_context *context, const plankey_shard *first,
                                            const int64_t *step, size_t count, const double *perf);

/* Both kinds. */

/* The canonical bytes, borrowed until the context is changed or freed. */
PLANKEY_API plankey_status plankey_context_encode(plankey_context *context, const uint8_t **data,
                                                  size_t *size);
PLANKEY_API plankey_status plankey_context_key(plankey_context *context, plankey_key *out);

#endif
