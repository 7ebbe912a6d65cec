/* The hash functions beneath plankey: OpenSSL's SHA-256 and HMAC, and xxHash. */
#ifndef PK_KEY_HASH_H
#define PK_KEY_HASH_H

#include "base/buffer.h"

#include <plankey/key.h>

#include <openssl/evp.h>

/* Where the library has it, this header redirects the XXH3 calls to the CPU's widest vectors. */
#ifdef PK_HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

enum { PK_XXH128_SIZE = 16 };

/* A failure sticks until pk_sha256_finish, which must always follow pk_sha256_begin. */
typedef struct pk_sha256 {
    EVP_MD_CTX *state;
    bool ok;
} pk_sha256;

void pk_sha256_begin(pk_sha256 *hash);
void pk_sha256_add(pk_sha256 *hash, const void *data, size_t size);
plankey_status pk_sha256_finish(pk_sha256 *hash, uint8_t out[PLANKEY_KEY_SIZE]);

/* HMAC-SHA256 of the `count` parts, one after another. */
plankey_status pk_hmac(pk_span secret, const pk_span *parts, size_t count,
                       uint8_t out[PLANKEY_KEY_SIZE]);

/* XXH3-128, big-endian. */
void pk_xxh128(pk_span data, uint8_t out[PK_XXH128_SIZE]);

#endif
