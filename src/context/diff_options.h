/* What differs between the options of one table in two contexts. */
#ifndef PK_CONTEXT_DIFF_OPTIONS_H
#define PK_CONTEXT_DIFF_OPTIONS_H

#include "diff/diff.h"

/* The effects of one cause: how many differences in the search space are put down to it. */
typedef struct pk_effects {
    size_t estimates; /* options whose storage or perf alone differ */
    size_t layouts;   /* options whose shards or params differ */
    size_t added;
    size_t removed;
    size_t reordered; /* tables whose options differ only in order */
} pk_effects;

/* Where to count each kind of difference. If one is NULL, no cause explains that kind, and each
 * such difference is listed as a change of its own. */
typedef struct pk_effect_counters {
    pk_effects *estimates; /* for options that differ only in storage or perf */
    pk_effects *structure; /* for all else */
} pk_effect_counters;

/* Compares `a` and `b`, the canonical arrays or sets of the options of a table of `dims`
 * dimensions. The diff's path must be at that table. */
void pk_diff_options(plankey_diff *diff, pk_span a, pk_span b, size_t dims,
                     pk_effect_counters counters);

/* The number of options in a canonical list or set. */
size_t pk_count_options(pk_span options);

/* Adds a change between two sizes in bytes. A size that is not `exact` is a memory step, and is
 * printed with "about". A negative size means that its side has none. */
void pk_diff_sizes(plankey_diff *diff, const int64_t sizes[2], const bool exact[2]);

#endif
