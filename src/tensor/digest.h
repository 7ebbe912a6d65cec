/* Digests of a tensor's contents, which may arrive in pieces. */
#ifndef PK_TENSOR_DIGEST_H
#define PK_TENSOR_DIGEST_H

#include "tensor/layout.h"

/* Writes the value of a tensor whose contents have this SHA-256. */
void pk_write_hashed_tensor(plankey_writer *writer, const pk_layout *layout,
                            const uint8_t sha256[PLANKEY_KEY_SIZE]);

#endif
