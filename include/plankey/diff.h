/* What differs between two values, contexts or plans. A diff of values or contexts is empty exactly
 * when their keys are equal. */
#ifndef PLANKEY_DIFF_H
#define PLANKEY_DIFF_H

#include <plankey/plan.h>

/* A list of changes from a side `a` to a side `b`. All its text is safe to print. */
typedef struct plankey_diff plankey_diff;

/* Sets *out to the changes between two msgpack values, of `a_size` and `b_size` bytes, which need
 * not be canonical. Returns PLANKEY_INVALID if either is not exactly one value. */
PLANKEY_API plankey_status plankey_diff_values(const void *a, size_t a_size, const void *b,
                                               size_t b_size, plankey_diff **out);

/* Sets *out to the changes between two contexts. Fails as plankey_context_encode does for either.
 *
 * Causes come first, such as a new batch size. The estimates and available memory that changed
 * along with a cause are not listed, but summed up in its plankey_diff_effects. */
PLANKEY_API plankey_status plankey_diff_contexts(plankey_context *a, plankey_context *b,
                                                 plankey_diff **out);

/* Sets *out to the changes between two plans: by table, with the bytes that would move, or as
 * values if they are general. Fails as plankey_plan_encode does for either. */
PLANKEY_API plankey_status plankey_diff_plans(const plankey_plan *a, const plankey_plan *b,
                                              plankey_diff **out);
PLANKEY_API void plankey_diff_free(plankey_diff *diff);

/* Returns the whole diff as text for people, with a line for each change; "" if there is none. */
PLANKEY_API const char *plankey_diff_text(const plankey_diff *diff);

/* Returns the number of changes. Equal inputs always give them in the same order. */
PLANKEY_API size_t plankey_diff_count(const plankey_diff *diff);

/* Each returns one text about the change at `index`, or NULL if that is out of range.
 *   path     where it is, such as "topology.world_size"; "" for the whole value
 *   a, b     what that side has there, shortened if it is long; NULL if it has nothing
 *   effects  a summary of what else changed because of it; NULL if nothing did */
PLANKEY_API const char *plankey_diff_path(const plankey_diff *diff, size_t index);
PLANKEY_API const char *plankey_diff_a(const plankey_diff *diff, size_t index);
PLANKEY_API const char *plankey_diff_b(const plankey_diff *diff, size_t index);
PLANKEY_API const char *plankey_diff_effects(const plankey_diff *diff, size_t index);

#endif
