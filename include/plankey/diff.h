/* What differs between two values or two contexts. A diff is empty exactly when the keys are equal.
 */
#ifndef PLANKEY_DIFF_H
#define PLANKEY_DIFF_H

#include <plankey/context.h>

typedef struct plankey_diff plankey_diff;

/* Takes two msgpack values, canonical or not. */
PLANKEY_API plankey_status plankey_diff_values(const void *a, size_t a_size, const void *b,
                                               size_t b_size, plankey_diff **out);

/* Causes come first. Estimates and available memory that changed with them are summed up as the
 * `effects` of the cause. */
PLANKEY_API plankey_status plankey_diff_contexts(plankey_context *a, plankey_context *b,
                                                 plankey_diff **out);
PLANKEY_API void plankey_diff_free(plankey_diff *diff);

/* All of it, for people: a line for each change. Like all text here, safe to print. */
PLANKEY_API const char *plankey_diff_text(const plankey_diff *diff);

/* The changes one by one, in a stable order. A value is NULL on the side that lacks it, and
 * `effects` is NULL if there are none. The path of the whole value is "". */
PLANKEY_API size_t plankey_diff_count(const plankey_diff *diff);
PLANKEY_API const char *plankey_diff_path(const plankey_diff *diff, size_t index);
PLANKEY_API const char *plankey_diff_a(const plankey_diff *diff, size_t index);
PLANKEY_API const char *plankey_diff_b(const plankey_diff *diff, size_t index);
PLANKEY_API const char *plankey_diff_effects(const plankey_diff *diff, size_t index);

#endif
