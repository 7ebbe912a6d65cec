#include "diff/alike.h"

#include "base/text.h"

#include <inttypes.h>

/* A change of at most FEW characters is hard to spot if LONG_RUN equal bytes lie on each side of
 * it. */
enum { FEW = 3, LONG_RUN = 16 };

/* What is left of two strings without the characters that both start and end with. */
typedef struct difference {
    size_t head; /* the bytes that both start with */
    size_t tail; /* and that both end with */
    pk_span middles[2];
} difference;

static bool is_inside_character(pk_span text, size_t at) {
    return at < text.size && (text.data[at] & 0xc0) == 0x80;
}

static size_t count_characters(pk_span text) {
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++) {
        count += !is_inside_character(text, at);
    }
    return count;
}

static difference find_difference(pk_span a, pk_span b) {
    size_t shorter = a.size < b.size ? a.size : b.size;
    size_t head = 0;
    size_t tail = 0;
    while (head < shorter && a.data[head] == b.data[head]) {
        head++;
    }
    while (head && is_inside_character(a, head)) {
        head--;
    }
    while (head + tail < shorter && a.data[a.size - tail - 1] == b.data[b.size - tail - 1]) {
        tail++;
    }
    while (is_inside_character(a, a.size - tail)) {
        tail--;
    }
    return (difference){
        head, tail, {{a.data + head, a.size - head - tail}, {b.data + head, b.size - head - tail}}};
}

static bool starts_beyond_ascii(pk_span text) {
    return text.size && (text.data[0] & 0x80);
}

static bool is_made_of(pk_span text, const char *characters) {
    size_t at = 0;
    while (at < text.size && text.data[at] && strchr(characters, text.data[at])) {
        at++;
    }
    return at == text.size;
}

static bool is_small(const difference *found) {
    bool small = true;
    for (size_t side = 0; side < 2; side++) {
        /* A character has at most 4 bytes, so the first test spares counting a long string. */
        pk_span middle = found->middles[side];
        small = small && middle.size / 4 <= FEW && count_characters(middle) <= FEW;
    }
    return small;
}

static bool is_easy_to_miss(const difference *found) {
    static const char *const confusable[] = {"Il1|", "O0"};
    pk_span a = found->middles[0];
    pk_span b = found->middles[1];
    bool easy = starts_beyond_ascii(a) || starts_beyond_ascii(b) ||
                (is_made_of(a, " ") && is_made_of(b, " ")) ||
                (found->head >= LONG_RUN && found->tail >= LONG_RUN && is_small(found));
    for (size_t i = 0; i < PK_COUNT(confusable); i++) {
        easy = easy ||
               (a.size == b.size && is_made_of(a, confusable[i]) && is_made_of(b, confusable[i]));
    }
    return easy;
}

bool pk_may_look_alike(pk_span a, pk_span b) {
    difference found = find_difference(a, b);
    return is_easy_to_miss(&found);
}

bool pk_is_look_alike_key(pk_span a, pk_span b) {
    difference found = find_difference(a, b);
    return found.head + found.tail > 0 && is_small(&found) && is_easy_to_miss(&found);
}

void pk_describe_difference(pk_buffer *out, pk_span text, pk_span other) {
    difference found = find_difference(text, other);
    pk_span rest = found.middles[0];
    pk_buffer_puts(out, rest.size ? "" : "nothing ");
    for (size_t printed = 0; rest.size && printed < FEW; printed++) {
        uint32_t code = 0;
        size_t size = pk_utf8_next(rest, &code);
        pk_buffer_printf(out, "U+%04" PRIX32 " ", code);
        rest = (pk_span){rest.data + size, rest.size - size};
    }
    pk_buffer_printf(out, "%sat character %zu", rest.size ? "... " : "",
                     count_characters((pk_span){text.data, found.head}) + 1);
}
