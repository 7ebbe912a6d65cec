/* A plan for people: its tables, and a bar for each rank's memory. */
#ifndef PK_CLI_PLAN_VIEW_H
#define PK_CLI_PLAN_VIEW_H

#include "plan/plan.h"

/* What each rank uses and, if the context was kept, has. */
typedef struct pk_rank_memory {
    size_t count;
    const plankey_memory *used;
    const plankey_memory *available; /* may be NULL */
    const double *times;             /* estimated, in the planner's own unit; may be NULL */
} pk_rank_memory;

/* Unless `all`, shows only the largest of many tables, and many ranks in groups. */
void pk_view_tables(pk_buffer *out, const plankey_plan *plan, bool all);
void pk_view_ranks(pk_buffer *out, const pk_rank_memory *ranks, bool all);

/* What each of `count` ranks uses under one plan, and under another. */
void pk_view_rank_changes(pk_buffer *out, const plankey_memory *before, const plankey_memory *after,
                          size_t count, bool all);

/* A general plan's value, and a bar for each budget. `budgets` is NULL if they were not kept. */
void pk_view_general(pk_buffer *out, const plankey_plan *plan, const pk_amounts *budgets, bool all);

#endif
