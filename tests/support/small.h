/* vectors/small.context.json and small.plan.json, built through the C interface. Nothing here uses
 * Check, and errors are left to stick. */
#ifndef TESTS_SUPPORT_SMALL_H
#define TESTS_SUPPORT_SMALL_H

#include <plankey/plankey.h>

#define SMALL_AVAILABLE_HBM INT64_C(72733949952)

/* Each `seed` gives the parts, map entries, set items and options in another order. A part whose
 * bit is in `omit` is left out. */
enum { SMALL_TOPOLOGY = 1, SMALL_BATCH = 2, SMALL_POLICY = 4, SMALL_AVAILABLE = 8 };
enum { SMALL_PLANNER = 16, SMALL_CONSTRAINTS = 32, SMALL_OPTIONS = 64 };
void fill_small_context(plankey_context *context, uint64_t seed, unsigned omit);

/* Rank 0 gets `hbm` bytes in all. */
void fill_small_plan(plankey_plan *plan, int64_t hbm);

#endif
