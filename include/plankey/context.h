/* The planner context: everything that a sharding plan depends on. */
#ifndef PLANKEY_CONTEXT_H
#define PLANKEY_CONTEXT_H

#include <plankey/key.h>

#define PLANKEY_MAX_RANKS 1048576
#define PLANKEY_MAX_TABLES 1048576
#define PLANKEY_MAX_DIMS 4

/* For an optional size in bytes that is not given. */
#define PLANKEY_UNSET INT64_MIN

/* Bytes of device memory (hbm), host memory (ddr) and disk (ssd), each from 0 to 2^62 - 1. */
typedef struct plankey_memory {
    int64_t hbm;
    int64_t ddr;
    int64_t ssd;
} plankey_memory;

/* A rectangular piece of a table: its size and its first element's offset in each dimension, from 0
 * to 2^62 - 1, and the memory that it takes. Dimensions that the table lacks are ignored. */
typedef struct plankey_shard {
    int64_t size[PLANKEY_MAX_DIMS];
    int64_t offset[PLANKEY_MAX_DIMS];
    plankey_memory storage;
} plankey_shard;

/* A context is of one of two kinds. A table context has a topology, a batch size, a reservation, a
 * planner, tables and a search space. A general context has a planner, inputs of any shape and, if
 * memory matters, budgets. Giving it fields of both kinds is an error.
 *
 * Fields may be given in any order, except that a table comes before its options. Setting a field
 * again replaces it. The first error sticks, as in a writer, and the call that uses the context
 * returns it. A `params`, `fields` or `settings` argument is a writer that holds a map with string
 * keys; NULL is the empty map.
 *
 * Calls that use a context take it without `const`, because they finish its last option and keep
 * its key in it for next time. */
typedef struct plankey_context plankey_context;

/* Sets *out to an empty context. Returns PLANKEY_OK or PLANKEY_NO_MEMORY. */
PLANKEY_API plankey_status plankey_context_new(plankey_context **out);
PLANKEY_API void plankey_context_free(plankey_context *context);

/* Sets *out to the context in the `size` bytes of msgpack at `data`. They are either its source
 * form, which is what a context file holds, or the canonical bytes that plankey_context_encode
 * gives. Those have rounded memory sizes, so they cannot check a plan. Returns PLANKEY_INVALID,
 * with the place and the cause, if the bytes are no complete context. */
PLANKEY_API plankey_status plankey_context_decode(const void *data, size_t size,
                                                  plankey_context **out);

/* Both kinds need the `name` and `version` of their planner; change the version whenever its code
 * changes. `settings` holds whatever else steers the search. With "option_order_matters": false in
 * it, the order of each table's options does not count. */
PLANKEY_API void plankey_context_set_planner(plankey_context *context, const char *name,
                                             const char *version, const plankey_writer *settings);

/* General contexts. */

/* Copies the value in the writer `inputs`, which counts exactly: 1 and 1.0 differ. */
PLANKEY_API void plankey_context_set_inputs(plankey_context *context, const plankey_writer *inputs);

/* Says that a plan may use `bytes`, from 0 to 2^62 - 1, of the memory called `name`, such as "gpu0"
 * or "host". The key rounds budgets to steps of about 3%, and plans are checked against them
 * exactly. */
PLANKEY_API void plankey_context_set_budget(plankey_context *context, const char *name,
                                            int64_t bytes);

/* Reading a general context. What these return is borrowed until it is changed or freed. */

/* Returns the inputs, as *size bytes of canonical msgpack for a plankey_reader; NULL if unset. */
PLANKEY_API const uint8_t *plankey_context_inputs(const plankey_context *context, size_t *size);

/* Returns the bytes of the budget called `name`, or -1 if there is none. */
PLANKEY_API int64_t plankey_context_budget(const plankey_context *context, const char *name);

/* Returns the name of the budget at `index`, or NULL after the last. */
PLANKEY_API const char *plankey_context_budget_name(const plankey_context *context, size_t index);

/* Table contexts. */

/* Describes the job's devices. Each count is from 1 to PLANKEY_MAX_RANKS.
 *   world_size        the number of ranks
 *   local_world_size  the ranks on one host
 *   intra_group_size  the ranks that share the fastest links, usually those of one host
 *   compute_device    the kind of device, such as "cuda"
 *   devices           the whole memory of each rank: `world_size` items
 *   params            anything else about the hardware, such as bandwidths */
PLANKEY_API void plankey_context_set_topology(plankey_context *context, int64_t world_size,
                                              int64_t local_world_size, int64_t intra_group_size,
                                              const char *compute_device,
                                              const plankey_memory *devices,
                                              const plankey_writer *params);

/* `batch_size` is at least 1. */
PLANKEY_API void plankey_context_set_batch_size(plankey_context *context, int64_t batch_size);

/* `available` is the memory that the reservation leaves for tables on each rank, and `count` must
 * equal the world size. The key rounds it as it does a budget, and plans are checked against it
 * exactly. */
PLANKEY_API void plankey_context_set_available(plankey_context *context,
                                               const plankey_memory *available, size_t count);

/* Names the reservation `policy`: the rule that keeps some memory back from tables. `params` holds
 * its settings. The policy only counts in the key; plankey does not apply it. */
PLANKEY_API void plankey_context_reserve(plankey_context *context, const char *policy,
                                         const plankey_writer *params);

/* The same for five common policies, whose settings have the names of these arguments. A
 * percentage is from 0 to 1, and no other argument may be negative, except that
 * dense_tensor_estimate and model_base_bytes may be PLANKEY_UNSET. */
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

/* Optional, and at most once for each `table`, which is a name that need not be among the context's
 * tables. `fields` holds what the user demands of that table. Under "sharding_types" and
 * "compute_kernels", order and repeats do not count. */
PLANKEY_API void plankey_context_add_constraint(plankey_context *context, const char *table,
                                                const plankey_writer *fields);

/* Adds a table under `fqn`, its fully qualified name, which must be new. `shape` has its size in
 * each of its `dims` dimensions, from 1 to PLANKEY_MAX_DIMS. The order of tables counts. */
PLANKEY_API void plankey_context_add_table(plankey_context *context, const char *fqn,
                                           const int64_t *shape, size_t dims);

/* Starts the search space: the options that the planner chooses among, which may be none.
 * `perf_names` has the `count` distinct names of the cost estimates that each shard carries.
 * Calling it again changes the names for later options, and keeps the earlier options. */
PLANKEY_API void plankey_context_begin_search_space(plankey_context *context,
                                                    const char *const *perf_names, size_t count);

/* Starts an option: one way to shard the table `fqn`. `sharding_type` and `compute_kernel` describe
 * it in the planner's own words, and `params` holds anything else about it. Its shards follow. */
PLANKEY_API void plankey_context_add_option(plankey_context *context, const char *fqn,
                                            const char *sharding_type, const char *compute_kernel,
                                            const plankey_writer *params);

/* Adds `shard` to the option that was started last. `perf` has its cost estimates, one for each of
 * the `perf_names` and in their order. They count to the precision of a C float. Neighbouring
 * shards that differ only by a constant step in offset take the memory of one. */
PLANKEY_API void plankey_context_add_shard(plankey_context *context, const plankey_shard *shard,
                                           const double *perf);

/* Adds a regular split in constant time: `count` shards that equal `first`, except that the offset
 * of each is `step` more than that of the one before. `step` has one number for each dimension of
 * the table, which may be negative; NULL is all zeros, as for replicas. All share the estimates
 * `perf`. The key is the same as if each were added by itself, so a shorter last shard can follow
 * with plankey_context_add_shard. A count of 0 does nothing. */
PLANKEY_API void plankey_context_add_shards(plankey_context *context, const plankey_shard *first,
                                            const int64_t *step, size_t count, const double *perf);

/* Both kinds. */

/* Sets *data and *size to the context's canonical bytes, which are borrowed until it is changed or
 * freed. Returns the context's error if it has one, and PLANKEY_INVALID if a field is missing. */
PLANKEY_API plankey_status plankey_context_encode(plankey_context *context, const uint8_t **data,
                                                  size_t *size);

/* Sets *out to the SHA-256 of those bytes, and fails as plankey_context_encode does. */
PLANKEY_API plankey_status plankey_context_key(plankey_context *context, plankey_key *out);

#endif
