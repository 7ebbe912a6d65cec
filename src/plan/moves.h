/* The bytes that would move between ranks if one plan of a table replaced another. */
#ifndef PK_PLAN_MOVES_H
#define PK_PLAN_MOVES_H

#include "plan/plan.h"

/* Each shard of table `in_b` counts with its storage, times the share of its box that its rank does
 * not hold in table `in_a`. */
plankey_status pk_moved_bytes(const plankey_plan *a, size_t in_a, const plankey_plan *b,
                              size_t in_b, int64_t *out);

#endif
