/* Keys: SHA-256 digests, and their forms as text and as integers. */
#ifndef PLANKEY_KEY_H
#define PLANKEY_KEY_H

#include <plankey/value.h>

#define PLANKEY_KEY_SIZE 32
#define PLANKEY_HEX_SIZE 65     /* with the NUL */
#define PLANKEY_DECIMAL_SIZE 79 /* with the NUL */

typedef struct plankey_key {
    uint8_t bytes[PLANKEY_KEY_SIZE];
} plankey_key;

/* Sets *out to the SHA-256 of the `size` bytes at `data`. Returns PLANKEY_OK, or PLANKEY_FAILED if
 * OpenSSL fails. */
PLANKEY_API plankey_status plankey_key_of_bytes(const void *data, size_t size, plankey_key *out);

/* Sets *out to the SHA-256 of the canonical bytes of the value in the writer `value`. Fails as
 * plankey_writer_bytes and plankey_key_of_bytes do. */
PLANKEY_API plankey_status plankey_key_of_value(const plankey_writer *value, plankey_key *out);

/* Sets *out from `hex`, which is 64 hex digits in either case. Returns PLANKEY_INVALID for other
 * text. */
PLANKEY_API plankey_status plankey_key_from_hex(const char *hex, plankey_key *out);

/* Writes the key into `out` as 64 lower-case hex digits and NUL. */
PLANKEY_API void plankey_key_to_hex(const plankey_key *key, char out[PLANKEY_HEX_SIZE]);

/* Reads all 32 bytes as a big-endian integer, and writes its decimal digits and NUL into `out`. */
PLANKEY_API void plankey_key_to_decimal(const plankey_key *key, char out[PLANKEY_DECIMAL_SIZE]);

/* Returns the first 8 bytes, read as a big-endian integer. */
PLANKEY_API uint64_t plankey_key_to_u64(const plankey_key *key);

/* plankey_key_of_value and then plankey_key_to_decimal, in one call. */
PLANKEY_API plankey_status plankey_hash_sha256_to_int(const plankey_writer *value,
                                                      char out[PLANKEY_DECIMAL_SIZE]);

#endif
