#include "base/text.h"
#include "canon/writer.h"
#include "key/hash.h"

plankey_status plankey_key_of_bytes(const void *data, size_t size, plankey_key *out) {
    PK_NEED(out);
    if (size) {
        PK_NEED(data);
    }
    pk_sha256 hash;
    pk_sha256_begin(&hash);
    pk_sha256_add(&hash, data, size);
    return pk_sha256_finish(&hash, out->bytes);
}

plankey_status plankey_key_of_value(const plankey_writer *value, plankey_key *out) {
    PK_NEED(value, out);
    pk_span canonical;
    PK_TRY(pk_writer_span(value, &canonical));
    return plankey_key_of_bytes(canonical.data, canonical.size, out);
}

plankey_status plankey_key_from_hex(const char *hex, plankey_key *out) {
    PK_NEED(hex, out);
    if (strlen(hex) != PLANKEY_HEX_SIZE - 1 || !pk_hex_decode(hex, PLANKEY_KEY_SIZE, out->bytes)) {
        return pk_invalid(NULL, "a key is 64 hex digits, not \"%.80s\"", hex);
    }
    return PLANKEY_OK;
}

void plankey_key_to_hex(const plankey_key *key, char out[PLANKEY_HEX_SIZE]) {
    PK_SET(out, '\0');
    PK_NEED_OR(, key && out);
    pk_hex_encode(key->bytes, sizeof key->bytes, out);
}

void plankey_key_to_decimal(const plankey_key *key, char out[PLANKEY_DECIMAL_SIZE]) {
    PK_SET(out, '\0');
    PK_NEED_OR(, key && out);
    plankey_key copy = *key;
    pk_decimal_encode(copy.bytes, sizeof copy.bytes, out);
}

uint64_t plankey_key_to_u64(const plankey_key *key) {
    PK_NEED_OR(0, key);
    uint64_t value = 0;
    for (size_t i = 0; i < sizeof value; i++) {
        value = value << 8 | key->bytes[i];
    }
    return value;
}

plankey_status plankey_hash_sha256_to_int(const plankey_writer *value,
                                          char out[PLANKEY_DECIMAL_SIZE]) {
    PK_NEED(out);
    plankey_key key;
    PK_TRY(plankey_key_of_value(value, &key));
    plankey_key_to_decimal(&key, out);
    return PLANKEY_OK;
}
