/* What differs between two plans. */
#ifndef PK_PLAN_DIFF_H
#define PK_PLAN_DIFF_H

#include "diff/diff.h"
#include "plan/plan.h"

/* What going from one plan to another takes. */
typedef struct pk_moves {
    size_t tables; /* that are in both plans, and are split or placed anew */
    int64_t bytes; /* of storage, in the parts of those tables that a rank does not hold already */

    /* How many of the first changes, and whether all, are what a search chooses: where tables go,
     * their types, kernels, splits and order, and the params of a table whose type or kernel has
     * changed. */
    size_t choices;
    bool only_choices;
} pk_moves;

/* Table plans are compared by table, and general plans as values. Notes do not count. */
plankey_status pk_diff_plans(const plankey_plan *a, const plankey_plan *b, plankey_diff **out,
                             pk_moves *moves);

/* The same in one line, which is empty if they are equal, with the secrets of `context` hidden. */
plankey_status pk_diff_plans_briefly(const plankey_plan *a, const plankey_plan *b,
                                     const plankey_context *context, pk_buffer *out,
                                     pk_moves *moves);

#endif
