/* Fingerprints, as the command and the Python extension see them. */
#ifndef PK_TENSOR_FINGERPRINT_H
#define PK_TENSOR_FINGERPRINT_H

#include "tensor/box.h"

#define PK_FINGERPRINT_FORMAT "fingerprint/1"

/* What is kept of a box. It is one allocation, with its name and numbers. */
typedef struct pk_shard {
    pk_span name;
    const pk_dtype *dtype;
    size_t ndim;
    const int64_t *shape; /* of the whole tensor */
    const int64_t *offset;
    const int64_t *size;
    bool empty;
    uint32_t rank;
    uint8_t sum[PK_BLOCK];
    int64_t numbers[];
} pk_shard;

struct plankey_fingerprint {
    uint32_t rank;
    pk_buffer shards; /* pk_shard *, in the order of their arrival */
};

/* Keeps a box, all of whose bytes have been added. */
plankey_status pk_fingerprint_keep(plankey_fingerprint *fingerprint, pk_span name, uint32_t rank,
                                   const pk_box *box);

/* Adds to `sum` the `size` bytes at `data`, which are a tensor's contents from its byte `offset`
 * on. Several threads may add to one sum at once. */
void pk_sum_bytes(pk_shared_sum *sum, const void *data, size_t size, uint64_t offset);

/* Keeps a whole tensor, each of whose bytes pk_sum_bytes has added to `sum` once. */
plankey_status pk_fingerprint_add_sum(plankey_fingerprint *fingerprint, pk_span name,
                                      const pk_layout *layout, const pk_shared_sum *sum);

/* plankey_fingerprint_finish. To `diverged`, unless NULL, it writes the array
 * [name, ranks, message] for each set of replicas in which those ranks differ from the majority. */
plankey_status pk_fingerprint_finish(const plankey_fingerprint *fingerprint,
                                     char hex[PLANKEY_HEX_SIZE], plankey_bytes **tensors,
                                     plankey_writer *diverged);

/* The one digest, from the map of tensors that finishing gives. */
plankey_status pk_fingerprint_digest(pk_span tensors, char hex[PLANKEY_HEX_SIZE]);

/* Fails, naming an element, unless `shards` cover their tensor exactly once. It overwrites the
 * array. They share a layout that is not empty, and none of them is empty. */
plankey_status pk_check_tiling(const pk_shard *layout, const pk_shard **shards, size_t count);

#endif
