/* Jansson parses, and this writes its tree as a canonical value. */
#include "json/parse.h"

#include "base/text.h"
#include "diff/render.h"
#include "json/aside.h"
#include "json/errors.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

typedef struct conversion {
    plankey_writer writer;
    pk_set_aside aside;
    bool tagged;
    pk_buffer scratch;
} conversion;

/* The data is NULL if `value` is no string. */
static pk_span string_of(const json_t *value) {
    const char *text = json_string_value(value);
    return (pk_span){text, text ? json_string_length(value) : 0};
}

static void write_json(conversion *self, json_t *value);

static void write_items(conversion *self, json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        write_json(self, json_array_get(array, i));
    }
}

/* Reads hex digits into the scratch buffer. */
static bool read_hex(conversion *self, pk_span hex) {
    pk_buffer_clear(&self->scratch);
    if (!pk_buffer_grow(&self->scratch, (hex.size / 2) + 1)) {
        pk_writer_fail(&self->writer, pk_no_memory());
        return false;
    }
    self->scratch.size = hex.size / 2;
    return hex.data && hex.size % 2 == 0 &&
           pk_hex_decode(hex.data, hex.size / 2, self->scratch.data);
}

static bool write_hex_integer(conversion *self, pk_span text) {
    bool negative = text.size && text.data[0] == '-';
    size_t start = negative ? 3 : 2;
    if (text.size <= start || memcmp(text.data + start - 2, "0x", 2) != 0 ||
        !read_hex(self, (pk_span){text.data + start, text.size - start})) {
        return false;
    }
    plankey_write_bigint(&self->writer, negative, self->scratch.data, self->scratch.size);
    return true;
}

static bool write_pairs(conversion *self, json_t *pairs) {
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        if (json_array_size(json_array_get(pairs, i)) != 2) {
            return false;
        }
    }
    plankey_write_map(&self->writer);
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        write_items(self, json_array_get(pairs, i));
    }
    plankey_write_end(&self->writer);
    return true;
}

/* Writes the value that an object with the key `tag` stands for, if it is well formed. */
static bool write_tag(conversion *self, json_t *object, const char *tag) {
    plankey_writer *writer = &self->writer;
    json_t *content = json_object_get(object, tag);
    json_t *recorded = strcmp(tag, "$record") == 0 ? json_object_get(object, "value") : NULL;
    pk_span text = string_of(content);
    if (json_object_size(object) != (recorded ? 2 : 1)) {
        return false;
    }
    if (recorded && text.data) {
        pk_write_record_n(writer, text);
        write_json(self, recorded);
        plankey_write_end(writer);
    } else if (strcmp(tag, "$set") == 0 && json_is_array(content)) {
        plankey_write_set(writer);
        write_items(self, content);
        plankey_write_end(writer);
    } else if (strcmp(tag, "$bytes") == 0 && read_hex(self, text)) {
        plankey_write_bytes(writer, self->scratch.data, self->scratch.size);
    } else if (strcmp(tag, "$float") == 0 && pk_span_equal(text, pk_span_of("NaN"))) {
        plankey_write_float(writer, (double)NAN);
    } else {
        return (strcmp(tag, "$int") == 0 && write_hex_integer(self, text)) ||
               (strcmp(tag, "$map") == 0 && json_is_array(content) && write_pairs(self, content));
    }
    return true;
}

/* Jansson keeps an object's keys in the order of the text. */
static void write_object(conversion *self, json_t *object) {
    for (void *entry = self->tagged ? json_object_iter(object) : NULL; entry;
         entry = json_object_iter_next(object, entry)) {
        const char *key = json_object_iter_key(entry);
        if (key[0] != '$') {
            continue;
        }
        if (!write_tag(self, object, key)) {
            pk_writer_fail(&self->writer,
                           pk_invalid(NULL,
                                      "this %.40s is not a well-formed $bytes, $set, $map, "
                                      "$record, $int or $float",
                                      key));
        }
        return;
    }
    plankey_write_map(&self->writer);
    for (void *entry = json_object_iter(object); entry;
         entry = json_object_iter_next(object, entry)) {
        pk_write_span(&self->writer, pk_span_of(json_object_iter_key(entry)));
        write_json(self, json_object_iter_value(entry));
    }
    plankey_write_end(&self->writer);
}

static void write_json(conversion *self, json_t *value) {
    plankey_writer *writer = &self->writer;
    if (json_is_object(value)) {
        write_object(self, value);
    } else if (json_is_array(value)) {
        plankey_write_array(writer);
        write_items(self, value);
        plankey_write_end(writer);
    } else if (json_is_string(value)) {
        pk_write_span(writer, string_of(value));
    } else if (pk_write_if_set_aside(writer, &self->aside)) {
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

plankey_status pk_json_check_memory(pk_span text) {
    /* The most that Jansson takes, with malloc's overhead, for a container, for a member, and for a
     * byte of text, which is in the tree and in the lexer's buffer as that doubles. */
    enum { PER_CONTAINER = 320, PER_MEMBER = 96, PER_BYTE = 4 };
    size_t needed = PER_BYTE * text.size;
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        needed +=
            c == '{' || c == '[' ? PER_CONTAINER : PER_MEMBER * (size_t)(c == ',' || c == ':');
    }
    void *volatile room = malloc(needed + 1);
    plankey_status status = room ? PLANKEY_OK : pk_no_memory();
    free(room);
    return status;
}

static plankey_status parse(pk_span text, json_t **root) {
    json_error_t error = {0};
    PK_TRY(pk_json_check_memory(text));
    *root = json_loadb(text.data, text.size,
                       JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    return *root ? PLANKEY_OK : pk_json_syntax_error(text, &error);
}

plankey_status pk_json_to_msgpack(pk_buffer *data, bool layout) {
    conversion self = {0};
    json_t *root = NULL;
    if (data->size >= 3 && memcmp(data->data, "\xef\xbb\xbf", 3) == 0) {
        data->size -= 3;
        memmove(data->data, data->data + 3, data->size);
    }
    plankey_status status = pk_set_numbers_aside(data, layout, &self.aside);
    if (status == PLANKEY_OK) {
        status = parse((pk_span){(const char *)data->data, data->size}, &root);
    }
    if (status == PLANKEY_OK) {
        pk_span notation = string_of(json_object_get(root, PK_NOTATION_FIELD));
        self.tagged = layout && pk_span_equal(notation, pk_span_of(PK_TAGGED_NOTATION)) &&
                      json_object_del(root, PK_NOTATION_FIELD) == 0;
        pk_buffer_free(data);
        write_json(&self, root);
        status = pk_writer_move(&self.writer, data);
    }
    json_decref(root);
    pk_writer_release(&self.writer);
    pk_buffer_free(&self.aside.places);
    pk_buffer_free(&self.aside.words);
    pk_buffer_free(&self.scratch);
    return status;
}
