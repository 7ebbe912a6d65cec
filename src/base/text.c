#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

size_t pk_utf8_next(pk_span text, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text.data;
    *code = bytes[0];
    if (bytes[0] < 0x80) {
        return 1;
    }
    size_t size = 2 + (size_t)(bytes[0] >= 0xe0) + (size_t)(bytes[0] >= 0xf0);
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || size > text.size) {
        return 0;
    }
    uint32_t value = bytes[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    if (value < smallest[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff)) {
        return 0;
    }
    *code = value;
    return size;
}

size_t pk_utf8_valid_prefix(pk_span text) {
    size_t at = 0;
    while (at < text.size) {
        uint64_t word = 0;
        uint32_t code = 0;
        if (text.size - at >= sizeof word) {
            memcpy(&word, text.data + at, sizeof word);
            if (!(word & 0x8080808080808080U)) {
                at += sizeof word;
                continue;
            }
        }
        size_t size = (uint8_t)text.data[at] < 0x80
                          ? 1
                          : pk_utf8_next((pk_span){text.data + at, text.size - at}, &code);
        if (size == 0) {
            break;
        }
        at += size;
    }
    return at;
}

static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Writes the first character of `text` in its safe form, and returns the bytes consumed. */
static size_t escape_one(pk_span text, bool json, char out[8]) {
    uint32_t code = 0;
    size_t size = pk_utf8_next(text, &code);
    if (size == 0) {
        (void)(json ? snprintf(out, 8, "\\ufffd") : snprintf(out, 8, "\\x%02x", code & 0xff));
        return 1;
    }
    if (code == '\n' || code == '\t') {
        (void)snprintf(out, 8, "\\%c", code == '\n' ? 'n' : 't');
    } else if (is_control(code)) {
        (void)snprintf(out, 8, "\\u%04x", code & 0xffff);
    } else if (json && (code == '"' || code == '\\')) {
        (void)snprintf(out, 8, "\\%c", (char)code);
    } else {
        memcpy(out, text.data, size);
        out[size] = '\0';
    }
    return size;
}

size_t pk_text_escape_into(char *out, size_t capacity, pk_span text) {
    size_t at = 0;
    size_t used = 0;
    while (at < text.size) {
        char piece[8];
        size_t taken = escape_one((pk_span){text.data + at, text.size - at}, false, piece);
        size_t size = strlen(piece);
        if (used + size >= capacity) {
            break;
        }
        memcpy(out + used, piece, size);
        used += size;
        at += taken;
    }
    out[used] = '\0';
    return at;
}

static void escape_all(pk_buffer *out, pk_span text, bool json) {
    for (size_t at = 0; at < text.size;) {
        char piece[8];
        at += escape_one((pk_span){text.data + at, text.size - at}, json, piece);
        pk_buffer_puts(out, piece);
    }
}

void pk_text_escape(pk_buffer *out, pk_span text) {
    escape_all(out, text, false);
}

void pk_text_quote(pk_buffer *out, pk_span text) {
    pk_buffer_puts(out, "\"");
    escape_all(out, text, true);
    pk_buffer_puts(out, "\"");
}

void pk_hex_encode(const void *data, size_t size, char *out) {
    static const char digits[] = "0123456789abcdef";
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        *out++ = digits[bytes[i] >> 4];
        *out++ = digits[bytes[i] & 15];
    }
    *out = '\0';
}

int pk_hex_digit(char digit) {
    if (digit >= '0' && digit <= '9') {
        return digit - '0';
    }
    int lower = digit | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

bool pk_hex_decode(const char *hex, size_t size, uint8_t *out) {
    for (size_t i = 0; i < size; i++, hex += 2) {
        int high = pk_hex_digit(hex[0]);
        int low = high < 0 ? -1 : pk_hex_digit(hex[1]);
        if (low < 0) {
            return false;
        }
        out[i] = (uint8_t)((high * 16) + low);
    }
    return true;
}

void pk_decimal_encode(uint8_t *magnitude, size_t size, char *out) {
    size_t count = 0;
    size_t first = 0;
    do {
        unsigned remainder = 0;
        for (size_t i = first; i < size; i++) {
            unsigned part = remainder << 8 | magnitude[i];
            magnitude[i] = (uint8_t)(part / 10);
            remainder = part % 10;
        }
        out[count++] = (char)('0' + remainder);
        while (first < size && magnitude[first] == 0) {
            first++;
        }
    } while (first < size);
    out[count] = '\0';
    for (size_t i = 0; i < count / 2; i++) {
        char digit = out[i];
        out[i] = out[count - 1 - i];
        out[count - 1 - i] = digit;
    }
}

void pk_print_dims(pk_buffer *out, const int64_t *values, size_t dims) {
    pk_buffer_puts(out, "[");
    for (size_t i = 0; i < dims; i++) {
        pk_buffer_printf(out, "%s%" PRId64, i ? ", " : "", values[i]);
    }
    pk_buffer_puts(out, "]");
}

/* Replaces the locale's decimal separator, which may take several bytes, with a point. */
static void use_point(char *number) {
    char *separator = number + strspn(number, "-0123456789");
    if (*separator && *separator != 'e') {
        const char *rest = separator + strcspn(separator, "0123456789");
        *separator = '.';
        memmove(separator + 1, rest, strlen(rest) + 1);
    }
}

pk_short_text pk_format_float(double value, bool single) {
    pk_short_text out;
    if (!isfinite(value)) {
        const char *infinity = value < 0 ? "-Infinity" : "Infinity";
        (void)snprintf(out.text, sizeof out.text, "%s", isnan(value) ? "NaN" : infinity);
        return out;
    }
    /* %g drops trailing zeros, so shorter forms are found at these precisions too. */
    for (int digits = single ? 6 : 15; digits <= 17; digits++) {
        (void)snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        if (single ? strtof(out.text, NULL) == (float)value : strtod(out.text, NULL) == value) {
            break;
        }
    }
    use_point(out.text);
    if (!strpbrk(out.text, ".e")) {
        memcpy(out.text + strlen(out.text), ".0", 3);
    }
    return out;
}

/* `value` rounded to 1 / `scale`, which is 10 or 100, without trailing zeros. */
static pk_short_text with_unit(double value, unsigned scale, const char *unit) {
    pk_short_text out;
    uint64_t scaled = value > 0 && value < 1e15 ? (uint64_t)((value * scale) + 0.5) : 0;
    unsigned hundredths = (unsigned)(scaled % scale) * (100 / scale);
    char fraction[] = {'.', (char)('0' + (hundredths / 10)), (char)('0' + (hundredths % 10)), '\0'};
    if (hundredths % 10 == 0) {
        fraction[hundredths ? 2 : 0] = '\0';
    }
    (void)snprintf(out.text, sizeof out.text, "%" PRIu64 "%s %s", scaled / scale, fraction, unit);
    return out;
}

pk_short_text pk_format_size(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++) {
        value /= 1024;
    }
    return with_unit(value, 100, units[unit]);
}

pk_short_text pk_format_seconds(double seconds) {
    if (seconds < 1) {
        return with_unit(seconds * 1000, 10, "ms");
    }
    if (seconds < 120) {
        return with_unit(seconds, 10, "s");
    }
    if (seconds < 7200) {
        return with_unit(seconds / 60, 10, "min");
    }
    return seconds < 172800 ? with_unit(seconds / 3600, 10, "h")
                            : with_unit(seconds / 86400, 10, "d");
}
