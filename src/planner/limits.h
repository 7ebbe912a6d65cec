/* The exact memory that a plan was made for, which its key has only in steps. An entry keeps it in
 * its header, so that one read tells whether the plan suits a caller. */
#ifndef PK_PLANNER_LIMITS_H
#define PK_PLANNER_LIMITS_H

#include "plan/plan.h"

/* A context's sizes as one list: its budgets in the order of their names, or the available HBM of
 * each rank, then the DDR, then the SSD. Contexts with one key have lists of one shape. Zero is an
 * empty list. */
typedef struct pk_limits {
    pk_buffer sizes; /* int64_t */
    pk_buffer names; /* pk_span, borrowed from the context; empty for a table context */
} pk_limits;

plankey_status pk_limits_of(const plankey_context *context, pk_limits *out);
void pk_limits_free(pk_limits *limits);

static inline size_t pk_limits_count(const pk_limits *limits) {
    return PK_LENGTH(&limits->sizes, int64_t);
}

bool pk_limits_equal(const pk_limits *a, const pk_limits *b);

/* The sizes, for a header. Leaves *out NULL if there are none, or too many to fit there. */
plankey_status pk_limits_encode(const pk_limits *limits, plankey_bytes **out);

/* Reads `count` sizes from a header into an empty list; PLANKEY_MISS if it does not have them. */
plankey_status pk_limits_decode(pk_span encoded, size_t count, pk_limits *out);

/* Whether a plan that was made for `planned` suits a caller that has `own`. It is PLANKEY_UNFIT if
 * the caller has much more of any size, or less of a size that the plan may use up. The plan may
 * use up every budget that it does not mention, and every size if `plan` is NULL. */
plankey_status pk_limits_check(const pk_limits *own, const pk_limits *planned,
                               const plankey_plan *plan);

#endif
