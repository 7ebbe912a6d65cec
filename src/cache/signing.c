#include "cache/signing.h"

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "key/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <unistd.h>

enum { MIN_SECRET = 16, MAX_SECRET = 65536 };

static plankey_status read_secret_file(const char *path, pk_buffer *secret) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    int code = fd < 0 ? errno : pk_read_to_end(fd, MAX_SECRET, secret);
    if (fd >= 0) {
        close(fd);
    }
    if (code) {
        return code == ENOMEM ? pk_no_memory()
                              : pk_fail_errno(PLANKEY_INVALID, code,
                                              "PLANKEY_SECRET_FILE: cannot read %s", path);
    }
    return PLANKEY_OK;
}

/* An editor's byte-order mark and line ending are no part of the secret, so that a file and a
 * variable that look the same are the same. */
static void trim(pk_buffer *secret) {
    if (secret->size >= 3 && memcmp(secret->data, "\xef\xbb\xbf", 3) == 0) {
        secret->size -= 3;
        memmove(secret->data, secret->data + 3, secret->size);
    }
    while (secret->size &&
           (secret->data[secret->size - 1] == '\n' || secret->data[secret->size - 1] == '\r')) {
        secret->size--;
    }
}

plankey_status pk_secret_load(pk_span given, pk_buffer *secret) {
    const char *path = pk_environment("PLANKEY_SECRET_FILE");
    const char *text = pk_environment("PLANKEY_SECRET");
    if (given.data) {
        pk_buffer_append(secret, given.data, given.size);
    } else if (path) {
        PK_TRY(read_secret_file(path, secret));
        trim(secret);
    } else if (text) {
        pk_buffer_puts(secret, text);
        trim(secret);
    } else {
        return PLANKEY_OK;
    }
    PK_TRY(pk_buffer_status(secret));
    if (secret->size < MIN_SECRET) {
        return pk_invalid(NULL, "the signing secret must have at least %d bytes", MIN_SECRET);
    }
    return PLANKEY_OK;
}

void pk_secret_free(pk_buffer *secret) {
    if (secret->data) {
        OPENSSL_cleanse(secret->data, secret->capacity);
    }
    pk_buffer_free(secret);
}

plankey_status pk_secret_id(pk_span secret, char out[PK_SECRET_ID_SIZE]) {
    uint8_t digest[PLANKEY_KEY_SIZE];
    pk_span message = pk_span_of("plankey secret id");
    PK_TRY(pk_hmac(secret, &message, 1, digest));
    pk_hex_encode(digest, PK_SECRET_ID_SIZE / 2, out);
    return PLANKEY_OK;
}

plankey_status pk_sign(pk_span secret, pk_span entry, size_t offset,
                       uint8_t out[PLANKEY_KEY_SIZE]) {
    size_t after = offset + PLANKEY_KEY_SIZE;
    const pk_span parts[] = {{entry.data, offset}, {entry.data + after, entry.size - after}};
    return pk_hmac(secret, parts, PK_COUNT(parts), out);
}
