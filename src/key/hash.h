/* The hash functions beneath plankey: OpenSSL's SHA-256 and HMAC, and xxHash. */
#ifndef PK_KEY_HASH_H
#define PK_KEY_HASH_H

#include "base/buffer.h"

#include <plankey/key.h>

#include <openssl/evp.h>

/* xxHash's _dispatch functions use the widest vectors that the CPU has. Debian's libxxhash.so has
 * them and its libxxhash.a does not, and which one a program uses is not known until it is linked.
 * So they are declared weak, and PK_WIDEST falls back to the plain function where one is
 * missing. */
#ifdef PK_HAVE_XXH_DISPATCH
#define XXH_DISPATCH_DISABLE_REPLACE
#include <xxh_x86dispatch.h>
#pragma weak XXH3_64bits_withSeed_dispatch
#pragma weak XXH3_128bits_dispatch
#pragma weak XXH3_128bits_update_dispatch
#define PK_WIDEST(function) (function##_dispatch ? function##_dispatch : (function))
#define XXH3_64bits_withSeed PK_WIDEST(XXH3_64bits_withSeed)
#define XXH3_128bits PK_WIDEST(XXH3_128bits)
#define XXH3_128bits_update PK_WIDEST(XXH3_128bits_update)
#else
#include <xxhash.h>
#endif

enum { PK_XXH128_SIZE = 16 };

/* A SHA-256 in progress. A failure is kept, and returned by pk_sha256_finish, which frees the state
 * and so must always follow pk_sha256_begin. */
typedef struct pk_sha256 {
    EVP_MD_CTX *state;
    bool ok;
} pk_sha256;

void pk_sha256_begin(pk_sha256 *hash);
void pk_sha256_add(pk_sha256 *hash, const void *data, size_t size);
plankey_status pk_sha256_finish(pk_sha256 *hash, uint8_t out[PLANKEY_KEY_SIZE]);

/* HMAC-SHA256, under `secret`, of the `count` pieces joined. */
plankey_status pk_hmac(pk_span secret, const pk_span *pieces, size_t count,
                       uint8_t out[PLANKEY_KEY_SIZE]);

/* XXH3-128, big-endian. */
void pk_xxh128(pk_span data, uint8_t out[PK_XXH128_SIZE]);

#endif
