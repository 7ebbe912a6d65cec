/* Digests of a tensor's contents, which may arrive in pieces. */
#ifndef PK_TENSOR_DIGEST_H
#define PK_TENSOR_DIGEST_H

#include "tensor/rows.h"

/* Each is a pk_sink: for a pk_sha256, and for an XXH3_state_t. */
void pk_sha256_sink(void *hash, pk_rows rows);
void pk_xxh128_sink(void *state, pk_rows rows);

/* Writes the value of a tensor whose contents have this SHA-256. */
void pk_write_hashed_tensor(plankey_writer *writer, const pk_layout *layout,
                            const uint8_t sha256[PLANKEY_KEY_SIZE]);

#endif
