/* What differs between the options of one table in two contexts. */
#ifndef PK_CONTEXT_DIFF_OPTIONS_H
#define PK_CONTEXT_DIFF_OPTIONS_H

#include "diff/diff.h"

/* Counts of differences that a cause accounts for. */
typedef struct pk_effects {
    size_t estimates; /* options whose storage or perf alone differ */
    size_t layouts;   /* options whose shards or params differ */
    size_t added;
    size_t removed;
    size_t reordered; /* tables */
} pk_effects;

/* Where each kind of difference is counted. What has no cause, and so NULL here, is listed. */
typedef struct pk_blame {
    pk_effects *estimates;
    pk_effects *structure;
} pk_blame;

/* `a` and `b` are the table's canonical lists or sets of options; the diff's path is the table's.
 */
void pk_diff_options(plankey_diff *diff, pk_span a, pk_span b, size_t dims, pk_blame blame);

/* The number of options in a canonical list or set. */
size_t pk_count_options(pk_span options);

/* Adds a change between two sizes in bytes, which are only steps unless `exact`. A negative
 * one is absent. */
void pk_diff_sizes(plankey_diff *diff, const int64_t sizes[2], const bool exact[2]);

#endif
