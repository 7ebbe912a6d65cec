/* Building a diff. */
#ifndef PK_DIFF_DIFF_H
#define PK_DIFF_DIFF_H

#include "diff/render.h"

#include <plankey/diff.h>

/* Each field is where a text starts in the diff's `strings`, or 0 if there is none. */
typedef struct pk_change {
    size_t path;
    size_t a;
    size_t b;
    size_t effects;
} pk_change;

/* A failed allocation marks one of the buffers, and pk_diff_finish reports it. */
struct plankey_diff {
    pk_buffer strings;
    pk_buffer changes; /* pk_change */
    pk_buffer text;

    /* While building. */
    pk_buffer path;       /* where the next change is */
    pk_notation notation; /* how its values are printed */
};

plankey_status pk_diff_new(plankey_diff **out);

/* Writes the text and hands the diff over, or frees it if `status` or the diff has failed. */
plankey_status pk_diff_finish(plankey_diff *diff, plankey_status status, plankey_diff **out);

/* Each adds a step to the diff's path: a field, or an index or range of them. Returns the path's
 * former length, which pk_diff_leave takes to undo that step and any later ones. */
size_t pk_diff_enter(plankey_diff *diff, pk_span field);
size_t pk_diff_enter_range(plankey_diff *diff, uint64_t first, uint64_t last);
size_t pk_diff_enter_key(plankey_diff *diff, pk_span key); /* of a map, encoded */

static inline void pk_diff_leave(plankey_diff *diff, size_t mark) {
    diff->path.size = mark;
}

/* Adds a change at the path, from the text `a` to the text `b`. NULL is a side that lacks the
 * value. */
void pk_diff_add(plankey_diff *diff, const char *a, const char *b);

/* The same for two texts that were built for it, which it frees. An empty one is a side that lacks
 * the value. */
void pk_diff_add_buffers(plankey_diff *diff, pk_buffer texts[2]);

/* Sets the text of the effects of the change at `index`. */
void pk_diff_set_effects(plankey_diff *diff, size_t index, const char *effects);

/* Adds all that differs between two canonical values. An empty span is an absent value. */
void pk_diff_values(plankey_diff *diff, pk_span a, pk_span b);

/* The same, for the field `name` of two maps. */
void pk_diff_field(plankey_diff *diff, pk_span a, pk_span b, const char *name);

/* Goes through two canonical maps, or two sets, together, in the order of their keys. */
typedef struct pk_merge {
    pk_cursor cursors[2];
    pk_span keys[2];
    bool maps;
} pk_merge;

pk_merge pk_merge_open(pk_span a, pk_span b);

/* Gives the next encoded key that either side has, and each side's value for it, which is empty if
 * that side lacks the key. A set's item is both key and value. Returns false at the end. */
bool pk_merge_next(pk_merge *merge, pk_span *key, pk_span values[2]);

/* Appends one change as the text has it, without its effects. */
void pk_diff_line(pk_buffer *out, const plankey_diff *diff, size_t index);

/* Appends the first `named` changes in one line, and how many more there are. */
void pk_diff_summary(pk_buffer *out, const plankey_diff *diff, size_t named);

/* Appends the first `count` changes, each with its effects under it. */
void pk_diff_lines(pk_buffer *out, const plankey_diff *diff, size_t count);

#endif
