#include "json/aside.h"

#include "diff/render.h"
#include "json/scan.h"

#include <plankey/context.h>

#include <locale.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_DIGITS = 4300 }; /* as in Python; conversion takes quadratic time */

static size_t count_digits(const char *text, size_t size) {
    size_t count = 0;
    while (count < size && text[count] >= '0' && text[count] <= '9') {
        count++;
    }
    return count;
}

static bool is_long_integer(pk_span word) {
    size_t sign = word.data[0] == '-';
    return word.size > 18 && word.data[sign] != '0' &&
           count_digits(word.data + sign, word.size - sign) == word.size - sign;
}

/* Whatever the program's locale. */
static double read_number(const char *word, char **end) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    double number = strtod_l(word, end, plain);
    freelocale(plain);
    return number;
}

/* NaN, an infinity, or a number that overflows to one. The text is ended by NUL. */
static bool is_not_finite(pk_span word) {
    static const char *const names[] = {"NaN", "Infinity", "-Infinity"};
    char *end = NULL;
    if (word.data[word.size - 1] > '9') {
        for (size_t i = 0; i < PK_COUNT(names); i++) {
            if (pk_span_equal(word, pk_span_of(names[i]))) {
                return true;
            }
        }
        return false;
    }
    bool large_exponent = word.size > 4 && count_digits(word.data + word.size - 3, 3) == 3 &&
                          (memchr(word.data, 'e', word.size) || memchr(word.data, 'E', word.size));
    return large_exponent && isinf(read_number(word.data, &end)) && end == word.data + word.size;
}

plankey_status pk_set_numbers_aside(pk_buffer *text, bool layout, pk_set_aside *aside) {
    pk_json_scanner self = {.text = {pk_buffer_string(text), text->size}, .counts_limited = layout};
    PK_TRY(pk_buffer_status(text));
    bool may_be_tagged =
        layout && memmem(text->data, text->size, PK_NOTATION_FIELD, strlen(PK_NOTATION_FIELD));
    self.max_depth = may_be_tagged ? PK_MAX_TAGGED_DEPTH : PLANKEY_MAX_DEPTH;
    size_t place = 0;
    for (pk_span word; (word = pk_json_next_word(&self)).size; place++) {
        if (!is_long_integer(word) && !is_not_finite(word)) {
            continue;
        }
        if (word.size > MAX_DIGITS) {
            return pk_invalid(pk_json_scanned_path(&self), "a number of over %d digits",
                              MAX_DIGITS);
        }
        pk_buffer_append(&aside->places, &place, sizeof place);
        pk_buffer_append(&aside->words, word.data, word.size);
        pk_buffer_append(&aside->words, "", 1);
        uint8_t *start = text->data + (word.data - self.text.data);
        memset(start, ' ', word.size);
        *start = '0';
    }
    if (self.depth > self.max_depth) {
        return pk_invalid(pk_json_scanned_path(&self), "nested deeper than %d levels",
                          PLANKEY_MAX_DEPTH);
    }
    if (self.too_long) {
        return pk_invalid(self.steps[self.depth - 1].parent, "over the limit of %d items",
                          PLANKEY_MAX_TABLES);
    }
    PK_TRY(pk_buffer_status(&aside->places));
    return pk_buffer_status(&aside->words);
}

static void write_long_integer(plankey_writer *writer, const char *word) {
    uint8_t magnitude[MAX_DIGITS / 2] = {0};
    size_t size = (strlen(word) + 1) / 2;
    for (const char *digit = word + (word[0] == '-'); *digit; digit++) {
        unsigned carry = (unsigned)(*digit - '0');
        for (size_t i = size; i-- > 0; carry >>= 8) {
            carry += magnitude[i] * 10U;
            magnitude[i] = (uint8_t)carry;
        }
    }
    plankey_write_bigint(writer, word[0] == '-', magnitude, size);
}

bool pk_write_if_set_aside(plankey_writer *writer, pk_set_aside *aside) {
    size_t place = aside->words_seen++;
    if (aside->next_place == PK_LENGTH(&aside->places, size_t) ||
        PK_ITEMS(&aside->places, size_t)[aside->next_place] != place) {
        return false;
    }
    const char *word = (const char *)aside->words.data + aside->next_word;
    aside->next_place++;
    aside->next_word += strlen(word) + 1;
    if (is_long_integer(pk_span_of(word))) {
        write_long_integer(writer, word);
    } else {
        plankey_write_float(writer, read_number(word, NULL));
    }
    return true;
}
