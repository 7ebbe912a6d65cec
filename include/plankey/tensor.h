/* Digests of strided tensors, and fingerprints that do not depend on how tensors are sharded. */
#ifndef PLANKEY_TENSOR_H
#define PLANKEY_TENSOR_H

#include <plankey/key.h>

#define PLANKEY_TENSOR_MAX_DIMS 64

/* A tensor in the caller's memory. It is never copied whole. Elements are little-endian, need no
 * alignment, and count by their bits, so 0.0 and -0.0 differ. */
typedef struct plankey_tensor {
    size_t size;            /* sizeof(plankey_tensor) */
    const char *dtype;      /* PyTorch's name: "float32", "bfloat16", "int64", "bool", ... */
    size_t ndim;            /* 0 for a scalar */
    const int64_t *shape;   /* in elements */
    const int64_t *strides; /* in bytes, of any sign; NULL for row-major */
    const void *data;       /* the element whose indexes are all 0 */
} plankey_tensor;

/* Writes a tensor as a value: its dtype, its shape and the SHA-256 of its contents. */
PLANKEY_API void plankey_write_tensor(plankey_writer *writer, const plankey_tensor *tensor);

/* Sets *out to the key of that value. PLANKEY_INVALID for an unknown dtype or a bad shape. */
PLANKEY_API plankey_status plankey_key_of_tensor(const plankey_tensor *tensor, plankey_key *out);

/* Fills `out` likewise, with XXH3-128 in place of SHA-256: much faster, and not cryptographic. */
PLANKEY_API plankey_status plankey_tensor_xxh128(const plankey_tensor *tensor, uint8_t out[16]);

/* A digest of named tensors that is the same however they are split among ranks. Each rank adds
 * the boxes that it holds and exports them; any one merges the exports, in any order, and finishes.
 *
 * It detects accidents and is NOT cryptographic: anyone can make two tensors with one fingerprint.
 * A call that fails leaves the fingerprint as it was. */
typedef struct plankey_fingerprint plankey_fingerprint;

/* Sets *out to an empty fingerprint. `rank` names this process if its replicas differ from others.
 */
PLANKEY_API plankey_status plankey_fingerprint_new(uint32_t rank, plankey_fingerprint **out);
PLANKEY_API void plankey_fingerprint_free(plankey_fingerprint *fingerprint);

/* Reads `box`, a block that lies at `offset` in the tensor `name`, whose whole shape is `shape`.
 * Both count elements. A NULL `shape` is the box's own, and a NULL `offset` is zeros.
 *
 * A box of 2 MiB or more is read by as many threads as the CPU affinity, the container's quota and
 * OMP_NUM_THREADS allow, up to 16. They end before the call returns. */
PLANKEY_API plankey_status plankey_fingerprint_add(plankey_fingerprint *fingerprint,
                                                   const char *name, const plankey_tensor *box,
                                                   const int64_t *shape, const int64_t *offset);

/* Sets *out to all that was added or merged so far, in a few dozen bytes a box. The caller frees it
 * with plankey_bytes_free. */
PLANKEY_API plankey_status plankey_fingerprint_export(const plankey_fingerprint *fingerprint,
                                                      plankey_bytes **out);

/* Adds the boxes in the `size` bytes that another fingerprint `exported`. */
PLANKEY_API plankey_status plankey_fingerprint_merge(plankey_fingerprint *fingerprint,
                                                     const void *exported, size_t size);

/* Writes the digest to `hex`.
 *
 * The same box from several ranks is a set of replicas. PLANKEY_INVALID, with the tensor's name as
 * the path, if replicas differ or if the boxes leave a gap or overlap.
 *
 * `tensors`, unless NULL, gets a canonical map from each name to its dtype, shape and digest, to
 * keep or to give to plankey_diff_values. */
PLANKEY_API plankey_status plankey_fingerprint_finish(const plankey_fingerprint *fingerprint,
                                                      char hex[PLANKEY_HEX_SIZE],
                                                      plankey_bytes **tensors);

#endif
