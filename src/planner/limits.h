/* The exact memory that a plan was made for, which its key has only in steps. An entry keeps it in
 * its header, so that one read tells whether the plan suits a caller. */
#ifndef PK_PLANNER_LIMITS_H
#define PK_PLANNER_LIMITS_H

#include "cache/entry.h"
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

/* The least and the most of each size for which planning gave one plan. Zero is an empty range. */
typedef struct pk_range {
    pk_limits least;
    pk_limits most;
} pk_range;

void pk_range_free(pk_range *range);

/* Reads the range of an entry with `count` sizes; PLANKEY_MISS if its header does not have it. */
plankey_status pk_range_decode(const pk_entry *entry, size_t count, pk_range *out);

/* Widens a range, which may be empty, to take in `sizes`. */
plankey_status pk_range_add(pk_range *range, const pk_limits *sizes);

/* Widens the range of a plan that has been made again, now for `own`. With `jittering`, for sizes
 * that go up and down from one start to the next, it goes beyond those that were planned for. In a
 * tier that is faster than one which the plan uses, it ends at `own`. */
plankey_status pk_range_widen(pk_range *range, const pk_limits *own, const plankey_plan *plan,
                              bool jittering);

/* Whether a plan suits a caller that has `own`. It is PLANKEY_UNFIT if the caller has much more of
 * any size than the range, or any more in a tier that is faster than one which the plan uses, or
 * less of a size that the plan may use up. That is every budget that the plan does not mention; and
 * every size if `foreign`, which says that these are not the sizes of the plan's own context. */
plankey_status pk_limits_check(const pk_limits *own, const pk_range *planned,
                               const plankey_plan *plan, bool foreign);

#endif
