#include "diff/render.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>

/* Converting an integer to or from decimal takes quadratic time, so plankey reads at most 4,300
 * digits from JSON. An integer of more than MAX_DECIMAL_BYTES could exceed that, and is written in
 * hex. */
enum { ROOM_FOR_PEOPLE = 160, MAX_DECIMAL_BYTES = 1785 };

typedef struct renderer {
    pk_buffer *out;
    pk_notation notation;
    bool json;
    size_t end; /* the size of `out` at which to stop with "..." */
} renderer;

static void render(const renderer *self, const msgpack_object *value);

static void put(const renderer *self, const char *json, const char *for_people) {
    pk_buffer_puts(self->out, self->json ? json : for_people);
}

static size_t room(const renderer *self) {
    return self->out->size < self->end ? self->end - self->out->size : 0;
}

static void render_hex(const renderer *self, pk_span bytes) {
    size_t i = 0;
    for (; i < bytes.size && room(self); i++) {
        char digits[3];
        pk_hex_encode(bytes.data + i, 1, digits);
        pk_buffer_append(self->out, digits, 2);
    }
    pk_buffer_puts(self->out, i < bytes.size ? "..." : "");
}

static void render_string(const renderer *self, pk_span text) {
    bool cut = text.size > 24 && text.size - 24 > room(self);
    if (cut) {
        text.size = pk_utf8_valid_prefix((pk_span){text.data, room(self) + 24});
    }
    pk_text_quote(self->out, text);
    pk_buffer_puts(self->out, cut ? "..." : "");
}

static void render_bigint(const renderer *self, const msgpack_object *value) {
    pk_span magnitude = pk_object_span(value);
    const char *sign = value->via.ext.type == PK_EXT_NEGATIVE ? "-" : "";
    if (magnitude.size > (self->json ? MAX_DECIMAL_BYTES : 64)) {
        pk_buffer_printf(self->out, "%s%s0x", self->json ? "{\"$int\":\"" : "", sign);
        render_hex(self, magnitude);
        put(self, "\"}", "");
        return;
    }
    uint8_t copy[MAX_DECIMAL_BYTES];
    char digits[(3 * MAX_DECIMAL_BYTES) + 2];
    memcpy(copy, magnitude.data, magnitude.size);
    pk_decimal_encode(copy, magnitude.size, digits);
    pk_buffer_printf(self->out, "%s%s", sign, digits);
}

static void render_float(const renderer *self, double value) {
    if (self->json && isinf(value)) {
        pk_buffer_puts(self->out, value < 0 ? "-1e999" : "1e999");
    } else if (self->notation >= PK_JSON_STRICT && isnan(value)) {
        pk_buffer_puts(self->out, "{\"$float\":\"NaN\"}");
    } else {
        pk_buffer_puts(self->out,
                       pk_format_float(value, self->notation == PK_FOR_PEOPLE_SINGLE).text);
    }
}

/* Writes what comes before member `index`, and says whether there is room for it. */
static bool separate(const renderer *self, size_t index) {
    if (index) {
        put(self, ",", ", ");
    }
    bool fits = room(self) > 0;
    pk_buffer_puts(self->out, fits ? "" : "...");
    return fits;
}

static void render_items(const renderer *self, const msgpack_object *value, bool set) {
    size_t count = 0;
    const msgpack_object *items = pk_object_items(value, &count);
    const char *open = count ? "{" : "set(";
    const char *close = count ? "}" : ")";
    put(self, set ? "{\"$set\":[" : "[", set ? open : "[");
    for (size_t i = 0; i < count && separate(self, i); i++) {
        render(self, &items[i]);
    }
    put(self, set ? "]}" : "]", set ? close : "]");
}

bool pk_renders_as_pairs(const msgpack_object *map, pk_notation notation) {
    for (size_t i = 0; notation >= PK_JSON && i < map->via.map.size; i++) {
        const msgpack_object *key = &map->via.map.ptr[i].key;
        pk_span text = pk_object_span(key);
        if (key->type != MSGPACK_OBJECT_STR || memchr(text.data, '\0', text.size) ||
            (notation == PK_JSON_TAGGED && text.size && text.data[0] == '$')) {
            return true;
        }
    }
    return false;
}

static void render_map(const renderer *self, const msgpack_object *value) {
    const msgpack_object_map *map = &value->via.map;
    bool pairs = pk_renders_as_pairs(value, self->notation);
    put(self, pairs ? "{\"$map\":[" : "{", "{");
    for (size_t i = 0; i < map->size && separate(self, i); i++) {
        put(self, pairs ? "[" : "", "");
        render(self, &map->ptr[i].key);
        put(self, pairs ? "," : ":", ": ");
        render(self, &map->ptr[i].val);
        put(self, pairs ? "]" : "", "");
    }
    put(self, pairs ? "]}" : "}", "}");
}

static void render_record(const renderer *self, const msgpack_object *items) {
    put(self, "{\"$record\":", "");
    (self->json ? pk_text_quote : pk_text_escape)(self->out, pk_object_span(&items[1]));
    put(self, ",\"value\":", "(");
    render(self, &items[2]);
    put(self, "}", ")");
}

static void render(const renderer *self, const msgpack_object *value) {
    plankey_type type = pk_object_type(value);
    switch (type) {
    case PLANKEY_TYPE_NIL:
        pk_buffer_puts(self->out, "null");
        break;
    case PLANKEY_TYPE_BOOL:
        pk_buffer_puts(self->out, value->via.boolean ? "true" : "false");
        break;
    case PLANKEY_TYPE_INT:
        if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER) {
            pk_buffer_printf(self->out, "%" PRIu64, value->via.u64);
        } else {
            pk_buffer_printf(self->out, "%" PRId64, value->via.i64);
        }
        break;
    case PLANKEY_TYPE_BIGINT:
        render_bigint(self, value);
        break;
    case PLANKEY_TYPE_FLOAT:
        render_float(self, value->via.f64);
        break;
    case PLANKEY_TYPE_STRING:
        render_string(self, pk_object_span(value));
        break;
    case PLANKEY_TYPE_ARRAY:
    case PLANKEY_TYPE_SET:
        render_items(self, value, type == PLANKEY_TYPE_SET);
        break;
    case PLANKEY_TYPE_MAP:
        render_map(self, value);
        break;
    case PLANKEY_TYPE_RECORD:
        render_record(self, value->via.array.ptr);
        break;
    default:
        put(self, "{\"$bytes\":\"", "bytes(");
        render_hex(self, pk_object_span(value));
        put(self, "\"}", ")");
    }
}

void pk_render(pk_buffer *out, const msgpack_object *value, pk_notation notation) {
    bool json = notation >= PK_JSON;
    render(&(renderer){out, notation, json, json ? SIZE_MAX / 2 : out->size + ROOM_FOR_PEOPLE},
           value);
}

static bool needs_tags(const msgpack_object *value, pk_notation notation) {
    bool needs = false;
    switch (pk_object_type(value)) {
    case PLANKEY_TYPE_ARRAY:
        for (size_t i = 0; !needs && i < value->via.array.size; i++) {
            needs = needs_tags(&value->via.array.ptr[i], notation);
        }
        return needs;
    case PLANKEY_TYPE_MAP:
        for (size_t i = 0; !needs && i < value->via.map.size; i++) {
            needs = needs_tags(&value->via.map.ptr[i].val, notation);
        }
        return needs || pk_renders_as_pairs(value, notation);
    case PLANKEY_TYPE_FLOAT:
        return notation >= PK_JSON_STRICT && isnan(value->via.f64);
    case PLANKEY_TYPE_BIGINT:
        return pk_object_span(value).size > MAX_DECIMAL_BYTES;
    case PLANKEY_TYPE_BYTES:
    case PLANKEY_TYPE_SET:
    case PLANKEY_TYPE_RECORD:
        return true;
    default:
        return false;
    }
}

plankey_status pk_needs_tags(pk_span value, pk_notation notation, bool *needs) {
    pk_document document;
    PK_TRY(pk_document_read(&document, value));
    *needs = needs_tags(pk_document_root(&document), notation);
    pk_document_free(&document);
    return PLANKEY_OK;
}

void pk_render_encoded(pk_buffer *out, pk_span value, pk_notation notation) {
    pk_document document;
    if (pk_document_read(&document, value) == PLANKEY_OK) {
        pk_render(out, pk_document_root(&document), notation);
    } else {
        out->failed = true;
    }
    pk_document_free(&document);
}
