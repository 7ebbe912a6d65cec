/* Jansson parses. A light scan beside it supplies what it lacks: numbers outside its range, an
 * early stop at a limit, and the path of a syntax error. */
#include "cli/json.h"

#include "canon/writer.h"
#include "cli/command.h"

#include <plankey/context.h>

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_DIGITS = 4300 }; /* as in Python; conversion takes quadratic time */

typedef struct scanner {
    pk_span text;
    size_t at;
    size_t depth;
    pk_path steps[PLANKEY_MAX_DEPTH + 1]; /* in an object, `field` is the last key */
    bool in_object[PLANKEY_MAX_DEPTH + 1];
    bool wants_key;
    bool counts_limited;
    bool too_long; /* stopped at a list of tables or ranks that is over its limit */
} scanner;

static bool in_word(char c) {
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '-' ||
           c == '+' || c == '.';
}

static void scan_string(scanner *self) {
    size_t start = self->at;
    while (self->at < self->text.size && self->text.data[self->at] != '"') {
        self->at += self->text.data[self->at] == '\\' ? 2 : 1;
    }
    if (self->wants_key && self->at < self->text.size) {
        self->steps[self->depth - 1].field = (pk_span){self->text.data + start, self->at - start};
    }
    self->wants_key = false;
    self->at++;
}

/* Whether this item is one too many for the tables or the ranks of a context or plan. */
static bool one_too_many(const pk_path *item) {
    static const char *const lists[] = {"tables", "topology.devices", "reservation.available"};
    _Static_assert(PLANKEY_MAX_TABLES == PLANKEY_MAX_RANKS, "one limit serves all three");
    if (item->index != PLANKEY_MAX_TABLES) {
        return false;
    }
    pk_buffer path = {0};
    bool found = false;
    pk_path_format(&path, item->parent);
    for (size_t i = 0; i < PK_COUNT(lists); i++) {
        found = found || strcmp(pk_buffer_string(&path), lists[i]) == 0;
    }
    pk_buffer_free(&path);
    return found;
}

/* Gives the next bare word, such as a number; an empty one at the end or past a limit. */
static pk_span next_word(scanner *self) {
    while (self->at < self->text.size && self->depth <= PLANKEY_MAX_DEPTH && !self->too_long) {
        const char *start = self->text.data + self->at++;
        if (in_word(*start)) {
            while (self->at < self->text.size && in_word(self->text.data[self->at])) {
                self->at++;
            }
            return (pk_span){start, (size_t)(self->text.data + self->at - start)};
        }
        if (*start == '"') {
            scan_string(self);
        } else if (*start == '{' || *start == '[') {
            const pk_path *parent = self->depth ? &self->steps[self->depth - 1] : NULL;
            self->steps[self->depth] = (pk_path){.parent = parent};
            self->wants_key = self->in_object[self->depth++] = *start == '{';
        } else if (self->depth && (*start == '}' || *start == ']')) {
            self->depth--;
            self->wants_key = false;
        } else if (self->depth && *start == ',') {
            pk_path *step = &self->steps[self->depth - 1];
            *step = (pk_path){.parent = step->parent, .index = step->index + 1};
            self->wants_key = self->in_object[self->depth - 1];
            self->too_long = self->counts_limited && one_too_many(step);
        }
    }
    return (pk_span){"", 0};
}

static const pk_path *scanned_path(const scanner *self) {
    if (self->depth == 0) {
        return NULL;
    }
    const pk_path *last = &self->steps[self->depth - 1];
    bool between_fields = self->in_object[self->depth - 1] && !last->field.data;
    return between_fields || self->depth > PLANKEY_MAX_DEPTH ? last->parent : last;
}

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
    return large_exponent && isinf(strtod(word.data, &end)) && end == word.data + word.size;
}

/* The numbers that Jansson would refuse. Each is replaced in the text by 0 and spaces, which keeps
 * lines and columns, and is found again by its place among the bare words. */
typedef struct set_aside {
    pk_buffer places; /* size_t */
    pk_buffer words;  /* each ended by NUL */
    size_t words_seen;
    size_t next_place;
    size_t next_word;
} set_aside;

static plankey_status set_numbers_aside(pk_buffer *text, bool counts_limited, set_aside *aside) {
    scanner self = {.text = {pk_buffer_string(text), text->size}, .counts_limited = counts_limited};
    PK_TRY(pk_buffer_status(text));
    size_t place = 0;
    for (pk_span word; (word = next_word(&self)).size; place++) {
        if (!is_long_integer(word) && !is_not_finite(word)) {
            continue;
        }
        if (word.size > MAX_DIGITS) {
            return pk_invalid(scanned_path(&self), "a number of over %d digits", MAX_DIGITS);
        }
        pk_buffer_append(&aside->places, &place, sizeof place);
        pk_buffer_append(&aside->words, word.data, word.size);
        pk_buffer_append(&aside->words, "", 1);
        uint8_t *start = text->data + (word.data - self.text.data);
        memset(start, ' ', word.size);
        *start = '0';
    }
    if (self.depth > PLANKEY_MAX_DEPTH) {
        return pk_invalid(scanned_path(&self), "nested deeper than %d levels", PLANKEY_MAX_DEPTH);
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

/* Counts a bare word, and writes it if it was set aside. */
static bool write_if_set_aside(plankey_writer *writer, set_aside *aside) {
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
        plankey_write_float(writer, strtod(word, NULL));
    }
    return true;
}

/* Jansson keeps an object's keys in the order of the text. */
static void write_json(plankey_writer *writer, json_t *value, set_aside *aside) {
    if (json_is_object(value)) {
        plankey_write_map(writer);
        for (void *entry = json_object_iter(value); entry;
             entry = json_object_iter_next(value, entry)) {
            plankey_write_string(writer, json_object_iter_key(entry));
            write_json(writer, json_object_iter_value(entry), aside);
        }
        plankey_write_end(writer);
    } else if (json_is_array(value)) {
        plankey_write_array(writer);
        for (size_t i = 0; i < json_array_size(value); i++) {
            write_json(writer, json_array_get(value, i), aside);
        }
        plankey_write_end(writer);
    } else if (json_is_string(value)) {
        plankey_write_string_n(writer, json_string_value(value), json_string_length(value));
    } else if (write_if_set_aside(writer, aside)) {
        return;
    } else if (json_is_integer(value)) {
        plankey_write_int(writer, json_integer_value(value));
    } else if (json_is_real(value)) {
        plankey_write_float(writer, json_real_value(value));
    } else if (json_is_boolean(value)) {
        plankey_write_bool(writer, json_is_true(value));
    } else {
        plankey_write_nil(writer);
    }
}

static plankey_status syntax_error(const pk_buffer *text, const json_error_t *error) {
    scanner self = {.text = pk_buffer_span(text)};
    if (error->position >= 0 && (size_t)error->position < self.text.size) {
        self.text.size = (size_t)error->position;
    }
    while (next_word(&self).size) {
    }
    if (json_error_code(error) == json_error_duplicate_key) {
        return pk_invalid(scanned_path(&self), "repeated key (line %d, column %d)", error->line,
                          error->column);
    }
    return pk_invalid(scanned_path(&self), "malformed JSON at line %d, column %d: %s", error->line,
                      error->column, error->text);
}

/* Jansson's lexer ignores a failed allocation and carries on with a shortened token. */
static void *allocate_or_exit(size_t size) {
    void *block = malloc(size);
    if (!block) {
        fputs("plankey: out of memory\n", stderr);
        _exit(PK_EXIT_INPUT);
    }
    return block;
}

static plankey_status convert(pk_buffer *data, bool counts_limited) {
    set_aside aside = {0};
    plankey_writer writer = {0};
    json_error_t error = {0};
    json_t *root = NULL;
    pk_span value;
    plankey_status status = pk_json_to_utf8(data);
    if (status == PLANKEY_OK) {
        status = set_numbers_aside(data, counts_limited, &aside);
    }
    if (status == PLANKEY_OK) {
        json_set_alloc_funcs(allocate_or_exit, free);
        root = json_loadb((const char *)data->data, data->size,
                          JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
        status = root ? PLANKEY_OK : syntax_error(data, &error);
    }
    if (status == PLANKEY_OK) {
        pk_buffer_free(data);
        write_json(&writer, root, &aside);
        status = pk_writer_span(&writer, &value);
        *data = writer.out;
        writer.out = (pk_buffer){0};
    }
    json_decref(root);
    pk_writer_release(&writer);
    pk_buffer_free(&aside.places);
    pk_buffer_free(&aside.words);
    return status;
}

plankey_status pk_json_to_msgpack(pk_buffer *data) {
    return convert(data, false);
}

plankey_status pk_json_layout_to_msgpack(pk_buffer *data) {
    return convert(data, true);
}
