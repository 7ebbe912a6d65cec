#include "key/hash.h"

#include "base/error.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <stdatomic.h>

static plankey_status openssl_failure(const char *what) {
    char reason[256];
    ERR_error_string_n(ERR_peek_last_error(), reason, sizeof reason);
    ERR_clear_error();
    return pk_fail(PLANKEY_FAILED, "OpenSSL could not compute %s: %s", what, reason);
}

/* Looking SHA-256 up in OpenSSL costs several times as much as hashing a small value, so the result
 * is kept. Unlike pthread_once, this tries again after a failure. */
static const EVP_MD *sha256(void) {
    static _Atomic(EVP_MD *) fetched;
    EVP_MD *known = atomic_load(&fetched);
    if (known) {
        return known;
    }
    EVP_MD *fresh = EVP_MD_fetch(NULL, "SHA2-256", NULL);
    if (atomic_compare_exchange_strong(&fetched, &known, fresh)) {
        return fresh;
    }
    EVP_MD_free(fresh);
    return known;
}

void pk_sha256_begin(pk_sha256 *hash) {
    const EVP_MD *digest = sha256();
    hash->state = EVP_MD_CTX_new();
    hash->ok = digest && hash->state && EVP_DigestInit_ex2(hash->state, digest, NULL) == 1;
}

void pk_sha256_add(pk_sha256 *hash, const void *data, size_t size) {
    hash->ok = hash->ok && EVP_DigestUpdate(hash->state, data, size) == 1;
}

plankey_status pk_sha256_finish(pk_sha256 *hash, uint8_t out[PLANKEY_KEY_SIZE]) {
    bool ok = hash->ok && EVP_DigestFinal_ex(hash->state, out, NULL) == 1;
    EVP_MD_CTX_free(hash->state);
    *hash = (pk_sha256){0};
    return ok ? PLANKEY_OK : openssl_failure("SHA-256");
}

plankey_status pk_hmac(pk_span secret, const pk_span *pieces, size_t count,
                       uint8_t out[PLANKEY_KEY_SIZE]) {
    char digest[] = "SHA2-256";
    OSSL_PARAM params[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
                           OSSL_PARAM_construct_end()};
    size_t size = 0;
    EVP_MAC *mac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *state = mac ? EVP_MAC_CTX_new(mac) : NULL;
    bool ok = state && EVP_MAC_init(state, (const uint8_t *)secret.data, secret.size, params) == 1;
    for (size_t i = 0; ok && i < count; i++) {
        ok = EVP_MAC_update(state, (const uint8_t *)pieces[i].data, pieces[i].size) == 1;
    }
    ok = ok && EVP_MAC_final(state, out, &size, PLANKEY_KEY_SIZE) == 1;
    EVP_MAC_CTX_free(state);
    EVP_MAC_free(mac);
    return ok ? PLANKEY_OK : openssl_failure("HMAC-SHA256");
}

void pk_xxh128(pk_span data, uint8_t out[PK_XXH128_SIZE]) {
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits(data.data, data.size));
    memcpy(out, canonical.digest, PK_XXH128_SIZE);
}
