/* What a plan holds. */
#ifndef PK_PLAN_PLAN_H
#define PK_PLAN_PLAN_H

#include "context/amounts.h"

#include <plankey/plan.h>

#define PK_PLAN_FORMAT "plan/1"
#define PK_GENERAL_PLAN_FORMAT "general-plan/1"

/* Where one name or encoded value is in the plan's `text`. It is no pointer, since `text` moves as
 * it grows. */
typedef struct pk_piece {
    size_t start;
    size_t size;
    bool present;
} pk_piece;

typedef struct pk_plan_table {
    pk_piece fqn;
    pk_piece sharding_type;
    pk_piece compute_kernel;
    pk_piece params;
    size_t dims;
    size_t first_shard;
    size_t shard_count;
} pk_plan_table;

typedef struct pk_placed_shard {
    int64_t rank;
    plankey_shard shard;
} pk_placed_shard;

struct plankey_plan {
    pk_error error;
    pk_buffer text; /* all its names and encoded values, each followed by NUL */
    pk_piece producer;

    /* The fields of a general plan. */
    pk_piece value;
    pk_amounts usage;

    /* The fields of a table plan. */
    pk_buffer tables; /* pk_plan_table */
    pk_buffer shards; /* pk_placed_shard */
    pk_piece params;
};

static inline bool pk_plan_is_general(const plankey_plan *plan) {
    return plan->value.present || pk_amounts_count(&plan->usage);
}

/* The bytes of the piece. Their data is NULL if it is absent. */
pk_span pk_plan_span(const plankey_plan *plan, pk_piece piece);

/* Returns the plan's first error, or an error if it is incomplete or has fields of both kinds. */
plankey_status pk_plan_status(const plankey_plan *plan);

/* The functions from here to pk_plan_add_shard serve both the public calls and decoding. They
 * return their error, and leave it to the caller to keep it in the plan.
 *
 * Each of these four copies something into the plan's `text`, and sets *out to its place there. The
 * last three check it first, with `path` for errors. NULL params give an absent piece. */
plankey_status pk_plan_keep(plankey_plan *plan, pk_span bytes, pk_piece *out);
plankey_status pk_plan_keep_name(plankey_plan *plan, pk_span name, const pk_path *path,
                                 pk_piece *out);
plankey_status pk_plan_keep_object(plankey_plan *plan, const msgpack_object *object,
                                   const pk_path *path, pk_piece *out);
plankey_status pk_plan_keep_params(plankey_plan *plan, const msgpack_object *params,
                                   const pk_path *path, pk_piece *out);

/* `names` are the fqn, the sharding type and the compute kernel. */
plankey_status pk_plan_add_table(plankey_plan *plan, const pk_span names[3], size_t dims,
                                 const msgpack_object *params);
plankey_status pk_plan_add_shard(plankey_plan *plan, int64_t rank, const plankey_shard *shard);

/* plankey_plan_decode, into an empty plan. `context`, which may be NULL, only improves an error: if
 * the data has neither `tables` nor `value`, it names the one that this context needs. */
plankey_status pk_plan_read(plankey_plan *plan, pk_span data, const plankey_context *context);

/* The same, for bytes that plankey_plan_encode wrote. The value of a general plan is copied without
 * being parsed, which would take several times as long as reading it from a cache. */
plankey_status pk_plan_read_encoded(plankey_plan *plan, pk_span data);

/* plankey_plan_check. With `trusts_shards` it does not ask whether the shards cover their tables: a
 * request has no options, by which to tell placeholders from a fault. */
plankey_status pk_plan_check(const plankey_plan *plan, const plankey_context *limits,
                             bool trusts_shards);

#endif
