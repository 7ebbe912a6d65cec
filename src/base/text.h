/* Text: UTF-8, escapes that keep users' text inert, and numbers as people read them.
 * Nothing here depends on the locale. */
#ifndef PK_BASE_TEXT_H
#define PK_BASE_TEXT_H

#include "base/buffer.h"

/* The length of the valid character that starts `text`, or 0. */
size_t pk_utf8_next(pk_span text, uint32_t *code);

/* The length of the longest prefix that is valid UTF-8. */
size_t pk_utf8_valid_prefix(pk_span text);

/* Copies as much of `text` as fits, with NUL, and escapes control characters, bidirectional
 * overrides and invalid bytes. Escaping twice changes nothing. Returns the bytes consumed. */
size_t pk_text_escape_into(char *out, size_t capacity, pk_span text);
void pk_text_escape(pk_buffer *out, pk_span text);

/* As a JSON string, which is also safe on a terminal. Invalid bytes become U+FFFD. */
void pk_text_quote(pk_buffer *out, pk_span text);

/* Writes 2 * size digits and NUL. */
void pk_hex_encode(const void *data, size_t size, char *out);

/* The value of a hex digit in either case, or -1. */
int pk_hex_digit(char digit);

/* Reads 2 * size digits. */
bool pk_hex_decode(const char *hex, size_t size, uint8_t *out);

/* A big-endian magnitude in decimal. Destroys `magnitude`. `out` holds 3 * size + 2 characters, or
 * as many as the number needs. */
void pk_decimal_encode(uint8_t *magnitude, size_t size, char *out);

/* Appends "[1000, 64]". */
void pk_print_dims(pk_buffer *out, const int64_t *values, size_t dims);

typedef struct pk_short_text {
    char text[40];
} pk_short_text;

/* The fewest digits that read back the same, always with a point or an exponent; or NaN, Infinity
 * or -Infinity. With `single`, that read back the same as binary32. */
pk_short_text pk_format_float(double value, bool single);

/* "512 B", "80 GiB", "24.08 GiB". */
pk_short_text pk_format_size(uint64_t bytes);

/* "12 ms", "3.5 s", "2.5 min", "4 h", "3 d". */
pk_short_text pk_format_seconds(double seconds);

#endif
