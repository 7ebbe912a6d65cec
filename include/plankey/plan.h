/* Plans. A table plan says where each shard of each table goes, and a general plan is any value. */
#ifndef PLANKEY_PLAN_H
#define PLANKEY_PLAN_H

#include <plankey/context.h>

/* The first error in building a plan sticks, and plankey_plan_encode or _check reports it. Giving a
 * plan parts of both kinds is an error. Arguments are copied, and may be borrowed from the plan. */
typedef struct plankey_plan plankey_plan;

PLANKEY_API plankey_status plankey_plan_new(plankey_plan **out);
PLANKEY_API void plankey_plan_free(plankey_plan *plan);

/* Optional, for both kinds: which adapter made the plan. */
PLANKEY_API void plankey_plan_set_producer(plankey_plan *plan, const char *producer);

/* Makes it a general plan that holds the value in the writer `value`. */
PLANKEY_API void plankey_plan_set_value(plankey_plan *plan, const plankey_writer *value);

/* Says that a general plan uses `bytes` of the budget called `name`. A budget that the plan does
 * not mention counts as wholly used, so a caller that has one byte less of it plans again. */
PLANKEY_API void plankey_plan_set_usage(plankey_plan *plan, const char *name, int64_t bytes);

/* Optional, for a table plan: a map of what the adapter needs to rebuild its own objects. */
PLANKEY_API void plankey_plan_set_params(plankey_plan *plan, const plankey_writer *params);

/* Starts a table of `dims` dimensions. Its shards follow. `params` is a map, or NULL. */
PLANKEY_API void plankey_plan_add_table(plankey_plan *plan, const char *fqn, size_t dims,
                                        const char *sharding_type, const char *compute_kernel,
                                        const plankey_writer *params);
PLANKEY_API void plankey_plan_add_shard(plankey_plan *plan, int64_t rank,
                                        const plankey_shard *shard);

PLANKEY_API plankey_status plankey_plan_encode(const plankey_plan *plan, plankey_bytes **out);

/* Takes msgpack, canonical or not. */
PLANKEY_API plankey_status plankey_plan_decode(const void *data, size_t size, plankey_plan **out);

/* PLANKEY_OK if the plan fits the context `limits`, and else PLANKEY_UNFIT with the cause.
 *
 * A table plan fits if every table is there once, the distinct boxes of its shards tile it, ranks
 * are in range, and each rank's storage is within the exact available memory. Several ranks may
 * hold the same box. Of the context, only the tables and the available memory need be set.
 *
 * A general plan fits if each usage is within the budget of its name. */
PLANKEY_API plankey_status plankey_plan_check(const plankey_plan *plan,
                                              const plankey_context *limits);

/* Readers. What they return is borrowed until the plan is changed or freed. An index out of range,
 * or a part that is absent, gives NULL or 0. The value and params are canonical msgpack. */
PLANKEY_API const char *plankey_plan_producer(const plankey_plan *plan);
PLANKEY_API const uint8_t *plankey_plan_value(const plankey_plan *plan, size_t *size);
PLANKEY_API size_t plankey_plan_usage_count(const plankey_plan *plan);

/* The name of one budget that the plan uses, and in *bytes, unless NULL, how much of it. */
PLANKEY_API const char *plankey_plan_usage(const plankey_plan *plan, size_t index, int64_t *bytes);
PLANKEY_API const uint8_t *plankey_plan_params(const plankey_plan *plan, size_t *size);
PLANKEY_API size_t plankey_plan_table_count(const plankey_plan *plan);
PLANKEY_API const char *plankey_plan_table_fqn(const plankey_plan *plan, size_t table);
PLANKEY_API size_t plankey_plan_table_dims(const plankey_plan *plan, size_t table);
PLANKEY_API const char *plankey_plan_table_sharding_type(const plankey_plan *plan, size_t table);
PLANKEY_API const char *plankey_plan_table_compute_kernel(const plankey_plan *plan, size_t table);
PLANKEY_API const uint8_t *plankey_plan_table_params(const plankey_plan *plan, size_t table,
                                                     size_t *size);
PLANKEY_API size_t plankey_plan_shard_count(const plankey_plan *plan, size_t table);

/* `rank` may be NULL. */
PLANKEY_API const plankey_shard *plankey_plan_shard(const plankey_plan *plan, size_t table,
                                                    size_t shard, int64_t *rank);

#endif
