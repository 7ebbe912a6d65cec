/* The encodings of JSON text. Not iconv, whose converters are loaded at run time and are missing
 * from slim images. */
#include "base/error.h"
#include "cli/json.h"

typedef struct encoding {
    size_t width;
    bool big_endian;
} encoding;

/* JSON starts with an ASCII character, so the places of its zero bytes show the encoding even
 * without a byte-order mark. */
static encoding detect(const uint8_t *data, size_t size) {
    bool little = size >= 2 && ((data[0] == 0xff && data[1] == 0xfe) || (data[0] && !data[1]));
    bool big = size >= 2 && ((data[0] == 0xfe && data[1] == 0xff) || !data[0]);
    if (size >= 4 && ((little && !data[2] && !data[3]) || (big && !data[1]))) {
        return (encoding){4, big};
    }
    return (encoding){little || big ? 2 : 1, big};
}

static uint32_t unit_at(const pk_buffer *text, size_t at, encoding kind) {
    uint32_t unit = 0;
    for (size_t i = 0; i < kind.width && at + kind.width <= text->size; i++) {
        unit = unit << 8 | text->data[at + (kind.big_endian ? i : kind.width - 1 - i)];
    }
    return unit;
}

static void append_utf8(pk_buffer *out, uint32_t code) {
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t size = 1 + (size_t)(code >= 0x80) + (size_t)(code >= 0x800) + (size_t)(code >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = size - 1; i > 0; i--, code >>= 6) {
        bytes[i] = (uint8_t)(0x80 | (code & 0x3f));
    }
    bytes[0] = (uint8_t)(leads[size] | code);
    pk_buffer_append(out, bytes, size);
}

static plankey_status transcode(const pk_buffer *text, encoding kind, pk_buffer *out) {
    for (size_t at = 0; at < text->size; at += kind.width) {
        uint32_t code = unit_at(text, at, kind);
        if (kind.width == 2 && code >> 10 == 0x36 && unit_at(text, at + 2, kind) >> 10 == 0x37) {
            at += 2;
            code = 0x10000 + ((code & 0x3ff) << 10) + (unit_at(text, at, kind) & 0x3ff);
        }
        if (at + kind.width > text->size || code > 0x10ffff || code >> 11 == 0x1b) {
            return pk_invalid_at_byte(at, "starts like UTF-%zu text, and is not", 8 * kind.width);
        }
        append_utf8(out, code);
    }
    return pk_buffer_status(out);
}

plankey_status pk_json_to_utf8(pk_buffer *text) {
    encoding kind = detect(text->data, text->size);
    if (kind.width > 1) {
        pk_buffer utf8 = {0};
        plankey_status status = transcode(text, kind, &utf8);
        pk_buffer_free(text);
        *text = utf8;
        PK_TRY(status);
    }
    if (text->size >= 3 && memcmp(text->data, "\xef\xbb\xbf", 3) == 0) {
        text->size -= 3;
        memmove(text->data, text->data + 3, text->size);
    }
    return PLANKEY_OK;
}
