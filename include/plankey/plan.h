/* Plans. A table plan says where each shard of each table goes, and a general plan is any value. */
#ifndef PLANKEY_PLAN_H
#define PLANKEY_PLAN_H

#include <plankey/context.h>

/* The first error in building a plan sticks, as in a writer, and plankey_plan_encode or _check
 * returns it. Giving a plan both a value and tables is an error. Arguments are copied, and may be
 * borrowed from the same plan. */
typedef struct plankey_plan plankey_plan;

/* Sets *out to an empty plan. Returns PLANKEY_OK or PLANKEY_NO_MEMORY. */
PLANKEY_API plankey_status plankey_plan_new(plankey_plan **out);
PLANKEY_API void plankey_plan_free(plankey_plan *plan);

/* Optional, for both kinds: `producer` names the adapter that made the plan. */
PLANKEY_API void plankey_plan_set_producer(plankey_plan *plan, const char *producer);

/* Makes it a general plan that holds the value in the writer `value`. */
PLANKEY_API void plankey_plan_set_value(plankey_plan *plan, const plankey_writer *value);

/* Says that a general plan uses `bytes` of the budget called `name`. A budget that the plan does
 * not mention counts as wholly used, so a caller that has one byte less of it plans again. */
PLANKEY_API void plankey_plan_set_usage(plankey_plan *plan, const char *name, int64_t bytes);

/* Optional, for both kinds. The writer `params` holds a map with string keys, of whatever the
 * adapter needs to rebuild its own objects. */
PLANKEY_API void plankey_plan_set_params(plankey_plan *plan, const plankey_writer *params);

/* Starts the table that the context calls `fqn`, which has `dims` dimensions, from 1 to
 * PLANKEY_MAX_DIMS. `sharding_type` and `compute_kernel` say how it is sharded, in the planner's
 * own words. `params` holds a map with string keys, or is NULL. At least one shard must follow. */
PLANKEY_API void plankey_plan_add_table(plankey_plan *plan, const char *fqn, size_t dims,
                                        const char *sharding_type, const char *compute_kernel,
                                        const plankey_writer *params);

/* Adds `shard` to the table that was started last, and places it on `rank`, which counts from 0. */
PLANKEY_API void plankey_plan_add_shard(plankey_plan *plan, int64_t rank,
                                        const plankey_shard *shard);

/* Sets *out to the plan's canonical bytes. Returns the plan's error if it has one, and
 * PLANKEY_INVALID if it is incomplete. */
PLANKEY_API plankey_status plankey_plan_encode(const plankey_plan *plan, plankey_bytes **out);

/* Sets *out to the plan in the `size` bytes of msgpack at `data`, which need not be canonical.
 * Returns PLANKEY_INVALID, with the place and the cause, if they are no plan. */
PLANKEY_API plankey_status plankey_plan_decode(const void *data, size_t size, plankey_plan **out);

/* Returns PLANKEY_OK if the plan fits the context `limits`, and PLANKEY_UNFIT with the cause if it
 * does not. An error in either object is returned as it is.
 *
 * A table plan fits if every table is there once, its shards cover it with no gap or overlap,
 * ranks are in range, and each rank's storage is within the exact available memory. Several ranks
 * may hold the same shard. Of the context, only the tables and the available memory need be set.
 * Shards need not cover a table if they are those of one of its options, in a context whose key
 * has been taken.
 *
 * A general plan fits if each usage is within the budget of its name. */
PLANKEY_API plankey_status plankey_plan_check(const plankey_plan *plan,
                                              const plankey_context *limits);

/* Reading a plan. What these return is borrowed until the plan is changed or freed. An index out of
 * range, or a field that the plan lacks, gives NULL or 0. */

/* Returns the name of the adapter that made the plan. */
PLANKEY_API const char *plankey_plan_producer(const plankey_plan *plan);

/* Returns the value of a general plan, as *size bytes of canonical msgpack for a plankey_reader. */
PLANKEY_API const uint8_t *plankey_plan_value(const plankey_plan *plan, size_t *size);

/* Returns the number of budgets that a general plan says it uses. */
PLANKEY_API size_t plankey_plan_usage_count(const plankey_plan *plan);

/* Returns the name of the one at `index`. Sets *bytes, unless `bytes` is NULL, to how much it
 * uses. */
PLANKEY_API const char *plankey_plan_usage(const plankey_plan *plan, size_t index, int64_t *bytes);

/* Returns the params of a plan, as *size bytes of canonical msgpack. */
PLANKEY_API const uint8_t *plankey_plan_params(const plankey_plan *plan, size_t *size);

/* Returns the number of tables, which keep the order in which they were added. */
PLANKEY_API size_t plankey_plan_table_count(const plankey_plan *plan);

/* Each returns what plankey_plan_add_table was given for the table at the index `table`. The params
 * are *size bytes of canonical msgpack. */
PLANKEY_API const char *plankey_plan_table_fqn(const plankey_plan *plan, size_t table);
PLANKEY_API size_t plankey_plan_table_dims(const plankey_plan *plan, size_t table);
PLANKEY_API const char *plankey_plan_table_sharding_type(const plankey_plan *plan, size_t table);
PLANKEY_API const char *plankey_plan_table_compute_kernel(const plankey_plan *plan, size_t table);
PLANKEY_API const uint8_t *plankey_plan_table_params(const plankey_plan *plan, size_t table,
                                                     size_t *size);

/* Returns the number of shards of the table at the index `table`. */
PLANKEY_API size_t plankey_plan_shard_count(const plankey_plan *plan, size_t table);

/* Returns that table's shard at the index `shard`. Sets *rank, unless `rank` is NULL, to its
 * rank. */
PLANKEY_API const plankey_shard *plankey_plan_shard(const plankey_plan *plan, size_t table,
                                                    size_t shard, int64_t *rank);

#endif
