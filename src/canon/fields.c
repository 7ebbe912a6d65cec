#include "canon/fields.h"

#include "base/text.h"

#include <math.h>

static plankey_status wrong_type(const msgpack_object *object, const pk_path *path,
                                 const char *wanted) {
    return pk_invalid(path, "must be %s, not %s", wanted, pk_type_name(pk_object_type(object)));
}

static plankey_status unknown_field(const pk_path *path, const char *const *names, size_t count) {
    pk_buffer known = {0};
    for (size_t i = 0; i < count; i++) {
        pk_buffer_printf(&known, "%s%s", i ? ", " : "", names[i]);
    }
    pk_error_format(path, "unknown field; the fields here are %s", pk_buffer_string(&known));
    pk_buffer_free(&known);
    return PLANKEY_INVALID;
}

plankey_status pk_check_string_map(const msgpack_object *map, const pk_path *path) {
    if (map && map->type != MSGPACK_OBJECT_MAP) {
        return wrong_type(map, path, "a map");
    }
    for (size_t i = 0; map && i < map->via.map.size; i++) {
        if (map->via.map.ptr[i].key.type != MSGPACK_OBJECT_STR) {
            return wrong_type(&map->via.map.ptr[i].key, path, "keyed by strings");
        }
    }
    return PLANKEY_OK;
}

plankey_status pk_read_fields(const msgpack_object *map, const pk_path *path,
                              const char *const *names, size_t count, size_t required,
                              const msgpack_object **out) {
    for (size_t i = 0; i < count; i++) {
        out[i] = NULL;
    }
    PK_TRY(pk_check_string_map(map, path));
    for (size_t i = 0; map && i < map->via.map.size; i++) {
        pk_span name = pk_object_span(&map->via.map.ptr[i].key);
        size_t field = 0;
        while (field < count && !pk_span_equal(name, pk_span_of(names[field]))) {
            field++;
        }
        if (field == count) {
            return unknown_field(PK_SPAN_FIELD(path, name), names, count);
        }
        if (out[field]) {
            return pk_invalid(PK_SPAN_FIELD(path, name), "repeated key");
        }
        out[field] = &map->via.map.ptr[i].val;
    }
    for (size_t i = 0; i < count; i++) {
        if (i < required && !out[i]) {
            return pk_invalid(PK_FIELD(path, names[i]), "missing");
        }
        if (i >= required && out[i] && out[i]->type == MSGPACK_OBJECT_NIL) {
            out[i] = NULL;
        }
    }
    return PLANKEY_OK;
}

plankey_status pk_read_int(const msgpack_object *object, const pk_path *path, int64_t *out) {
    plankey_type type = pk_object_type(object);
    *out = 0;
    if (type == PLANKEY_TYPE_INT && (object->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
                                     object->via.u64 <= (uint64_t)INT64_MAX)) {
        *out = object->via.i64;
        return PLANKEY_OK;
    }
    if (type == PLANKEY_TYPE_FLOAT && object->via.f64 != floor(object->via.f64)) {
        return pk_invalid(path, "must be a whole number, not %s",
                          pk_format_float(object->via.f64, false).text);
    }
    if (type == PLANKEY_TYPE_FLOAT && fabs(object->via.f64) < 0x1p63) {
        *out = (int64_t)object->via.f64;
        return PLANKEY_OK;
    }
    if (type == PLANKEY_TYPE_INT || type == PLANKEY_TYPE_BIGINT || type == PLANKEY_TYPE_FLOAT) {
        return pk_invalid(path, "the number is out of range");
    }
    return wrong_type(object, path, "an integer");
}

plankey_status pk_read_string(const msgpack_object *object, const pk_path *path, pk_span *out) {
    *out = pk_object_span(object);
    return object->type == MSGPACK_OBJECT_STR ? PLANKEY_OK : wrong_type(object, path, "a string");
}

plankey_status pk_read_array(const msgpack_object *object, const pk_path *path,
                             const msgpack_object **items, size_t *count) {
    *items = pk_object_items(object, count);
    return pk_object_type(object) == PLANKEY_TYPE_ARRAY ? PLANKEY_OK
                                                        : wrong_type(object, path, "an array");
}

plankey_status pk_read_writer(const plankey_writer *writer, const pk_path *path,
                              pk_document *document, const msgpack_object **root) {
    pk_span value;
    *document = (pk_document){0};
    *root = NULL;
    if (!writer) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_writer_span_at(writer, path, &value));
    PK_TRY(pk_document_read(document, value));
    *root = pk_document_root(document);
    return PLANKEY_OK;
}

plankey_status pk_check_name(pk_span name, const pk_path *path) {
    if (!name.data) {
        return pk_invalid(path, "the string is NULL");
    }
    if (pk_utf8_valid_prefix(name) < name.size) {
        return pk_invalid(path, "the string is not UTF-8");
    }
    return memchr(name.data, 0, name.size) ? pk_invalid(path, "a name cannot hold NUL")
                                           : PLANKEY_OK;
}

plankey_status pk_writer_span_at(const plankey_writer *writer, const pk_path *path, pk_span *out) {
    plankey_status status = pk_writer_span(writer, out);
    if (status != PLANKEY_OK) {
        pk_error_nest(path);
    }
    return status;
}

plankey_status pk_writer_take(const plankey_writer *writer, const pk_path *path, pk_buffer *out) {
    pk_span value;
    PK_TRY(pk_writer_span_at(writer, path, &value));
    pk_buffer_clear(out);
    pk_buffer_append(out, value.data, value.size);
    return pk_buffer_status(out);
}

plankey_status pk_splice_null(pk_span whole, pk_span inner, pk_buffer *out) {
    size_t before = (size_t)(inner.data - whole.data);
    pk_buffer_append(out, whole.data, before);
    pk_buffer_puts(out, "\xc0");
    pk_buffer_append(out, inner.data + inner.size, whole.size - before - inner.size);
    return pk_buffer_status(out);
}
