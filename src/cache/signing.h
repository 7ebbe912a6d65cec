/* The secret that signs entries. */
#ifndef PK_CACHE_SIGNING_H
#define PK_CACHE_SIGNING_H

#include "base/buffer.h"

#include <plankey/key.h>

enum { PK_SECRET_ID_SIZE = 17 /* hex, with the NUL */ };

/* Fills `secret` from `given`, or from the environment if its data is NULL. Leaves it empty if
 * there is no secret. */
plankey_status pk_secret_load(pk_span given, pk_buffer *secret);

/* Wipes it. */
void pk_secret_free(pk_buffer *secret);

/* Tells secrets apart in objects' names. */
plankey_status pk_secret_id(pk_span secret, char out[PK_SECRET_ID_SIZE]);

/* The signature of `entry`, which holds its own 32-byte signature at `offset`. */
plankey_status pk_sign(pk_span secret, pk_span entry, size_t offset, uint8_t out[PLANKEY_KEY_SIZE]);

#endif
