/* Finds the entries that two fingerprints both hold, but under other names. */
#ifndef PK_TENSOR_RENAMES_H
#define PK_TENSOR_RENAMES_H

#include "base/error.h"

/* Zero is empty. */
typedef struct pk_renames {
    pk_buffer names;  /* pk_span, borrowed from the maps: one of `a`, then its partner in `b` */
    pk_buffer paired; /* bool, for each name that pk_merge_next gives for the two maps */
    pk_buffer text;   /* a line for each pattern of renaming, safe to print */
} pk_renames;

/* `a` and `b` are canonical maps of tensors. Free `out` whether or not it succeeds. */
plankey_status pk_renames_find(pk_span a, pk_span b, pk_renames *out);
void pk_renames_free(pk_renames *renames);

#endif
