/* A box of a tensor, and the sum of its bytes, which may arrive in pieces of any size. */
#ifndef PK_TENSOR_BOX_H
#define PK_TENSOR_BOX_H

#include "tensor/kernel.h"

typedef struct pk_box {
    pk_layout whole;
    pk_layout part;
    int64_t offset[PLANKEY_TENSOR_MAX_DIMS];
    pk_kernel_sum *kernel;
    uint64_t start;  /* the place of its first byte in the whole tensor */
    pk_runs runs;    /* and of the others */
    uint64_t in_run; /* bytes added of the current run */
    uint64_t added;  /* in all */
    uint8_t sum[PK_BLOCK];
} pk_box;

/* Checks that `part` at `offset` lies within `shape`, with the defaults that
 * plankey_fingerprint_add gives those two. */
plankey_status pk_box_init(pk_box *box, const pk_layout *part, const int64_t *shape,
                           const int64_t *offset);

/* A pk_sink for the box's bytes, in its own row-major order. Any past its end are only counted. */
void pk_box_add(void *box, pk_rows rows);

/* The same for all of `view`, which is spread over threads if it is large. */
plankey_status pk_box_add_view(pk_box *box, const pk_view *view);

/* A sum to which several threads add. */
typedef struct pk_shared_sum {
    _Atomic uint64_t halves[2];
} pk_shared_sum;

static inline void pk_shared_sum_add(pk_shared_sum *sum, pk_gf part) {
    sum->halves[0] ^= part[0];
    sum->halves[1] ^= part[1];
}

/* Adds the sum of the box's next `size` bytes, which was worked out elsewhere. */
void pk_box_add_sum(pk_box *box, const pk_shared_sum *sum, uint64_t size);

#endif
