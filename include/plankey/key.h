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

PLANKEY_API plankey_status plankey_key_of_bytes(const void *data, size_t size, plankey_key *out);

/* SHA-256 of the value's canonical bytes. */
PLANKEY_API plankey_status plankey_key_of_value(const plankey_writer *value, plankey_key *out);

/* Takes 64 hex digits in either case. */
PLANKEY_API plankey_status plankey_key_from_hex(const char *hex, plankey_key *out);
PLANKEY_API void plankey_key_to_hex(const plankey_key *key, char out[PLANKEY_HEX_SIZE]);

/* All 32 bytes, read as a big-endian integer. */
PLANKEY_API void plankey_key_to_decimal(const plankey_key *key, char out[PLANKEY_DECIMAL_SIZE]);

/* The first 8 bytes, read as a big-endian integer. */
PLANKEY_API uint64_t plankey_key_to_u64(const plankey_key *key);

/* The key of a value as a 256-bit integer in decimal, in one call. */
PLANKEY_API plankey_status plankey_hash_sha256_to_int(const plankey_writer *value,
                                                      char out[PLANKEY_DECIMAL_SIZE]);

#endif
