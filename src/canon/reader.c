#include "canon/reader.h"

/* msgpack-c's reader allocates from declared counts, and checks neither UTF-8 nor what follows the
 * value, so nothing reaches it that has not passed here. */
plankey_status pk_encoded_size(pk_span data, size_t *size) {
    pk_scan scan;
    for (pk_scan_begin(&scan, data); !pk_scan_done(&scan);) {
        pk_head next;
        const char *fault = pk_scan_peek(&scan, &next);
        if (fault) {
            return pk_invalid_at_byte(scan.at, "%s", fault);
        }
        pk_scan_advance(&scan, &next);
    }
    *size = scan.at;
    return PLANKEY_OK;
}

pk_cursor pk_cursor_open(pk_span encoded) {
    pk_head first;
    if (!encoded.size || !pk_read_head(encoded, &first)) {
        return (pk_cursor){{"", 0}, 0};
    }
    return (pk_cursor){{encoded.data + first.size, encoded.size - first.size},
                       (size_t)first.children};
}

pk_span pk_cursor_next(pk_cursor *cursor) {
    pk_span child = {cursor->rest.data, 0};
    pk_head next;
    if (cursor->left == 0) {
        return child;
    }
    if (--cursor->left == 0) { /* the last child is all that is left, and often the largest */
        child.size = cursor->rest.size;
    }
    for (uint64_t open = 1; open && child.size < cursor->rest.size; open += next.children - 1) {
        pk_read_head((pk_span){child.data + child.size, cursor->rest.size - child.size}, &next);
        child.size += next.size + (size_t)next.body;
    }
    cursor->rest = (pk_span){child.data + child.size, cursor->rest.size - child.size};
    return child;
}

pk_span pk_encoded_field(pk_span map, const char *name) {
    for (pk_cursor cursor = pk_cursor_open(map); cursor.left;) {
        pk_span key = pk_cursor_next(&cursor);
        pk_span value = pk_cursor_next(&cursor);
        if (pk_encoded_string(key, &key) && pk_span_equal(key, pk_span_of(name))) {
            return value;
        }
    }
    return (pk_span){"", 0};
}

static plankey_type extension_type(int code) {
    return code == PK_EXT_POSITIVE || code == PK_EXT_NEGATIVE ? PLANKEY_TYPE_BIGINT
                                                              : PLANKEY_TYPE_NONE;
}

/* `items` is all that follows the head of an array of `count` items. */
static plankey_type encoded_array_type(pk_span items, uint64_t count) {
    pk_span name;
    if (!count || items.size < PK_MARKER_SIZE || (uint8_t)items.data[0] != 0xd4 || items.data[2]) {
        return PLANKEY_TYPE_ARRAY;
    }
    if (items.data[1] == PK_EXT_SET) {
        return PLANKEY_TYPE_SET;
    }
    pk_span rest = {items.data + PK_MARKER_SIZE, items.size - PK_MARKER_SIZE};
    bool record = count == 3 && items.data[1] == PK_EXT_RECORD && pk_encoded_string(rest, &name);
    return record ? PLANKEY_TYPE_RECORD : PLANKEY_TYPE_ARRAY;
}

plankey_type pk_encoded_type(pk_span encoded) {
    pk_head first;
    if (!encoded.size || !pk_read_head(encoded, &first) || first.body > encoded.size - first.size) {
        return PLANKEY_TYPE_NONE;
    }
    unsigned tag = (uint8_t)encoded.data[0];
    pk_span rest = {encoded.data + first.size, encoded.size - first.size};
    if (first.string) {
        return PLANKEY_TYPE_STRING;
    }
    if (first.container) {
        return tag < 0x90 || tag >= 0xde ? PLANKEY_TYPE_MAP
                                         : encoded_array_type(rest, first.children);
    }
    if (tag < 0x80 || tag >= 0xe0 || (tag >= 0xcc && tag <= 0xd3)) {
        return PLANKEY_TYPE_INT;
    }
    if (tag <= 0xc6) {
        return tag == 0xc0   ? PLANKEY_TYPE_NIL
               : tag <= 0xc3 ? PLANKEY_TYPE_BOOL
                             : PLANKEY_TYPE_BYTES;
    }
    return tag == 0xca || tag == 0xcb ? PLANKEY_TYPE_FLOAT : extension_type(rest.data[0]);
}

plankey_status pk_document_read(pk_document *document, pk_span data) {
    size_t size = 0;
    size_t offset = 0;
    msgpack_unpacked_init(&document->unpacked);
    if (data.size && !data.data) {
        return pk_invalid(NULL, "the data is NULL");
    }
    if (data.size > PLANKEY_MAX_BYTES) {
        return pk_invalid(NULL, "%zu bytes is over the limit of 512 MiB", data.size);
    }
    PK_TRY(pk_encoded_size(data, &size));
    if (size < data.size) {
        return pk_invalid_at_byte(size, "more data follows the msgpack value");
    }
    if (msgpack_unpack_next(&document->unpacked, data.data, size, &offset) !=
        MSGPACK_UNPACK_SUCCESS) {
        return pk_no_memory(); /* the scan has ruled out every other cause */
    }
    return PLANKEY_OK;
}

/* Bytes are canonical if writing their value again gives the same bytes. So the rules for what is
 * canonical are in the writer alone. */
plankey_status pk_document_read_strict(pk_document *document, pk_span data) {
    plankey_writer writer = {0};
    pk_span canonical;
    PK_TRY(pk_document_read(document, data));
    pk_write_object(&writer, pk_document_root(document));
    plankey_status status = pk_writer_span(&writer, &canonical);
    if (status == PLANKEY_OK && !pk_span_equal(canonical, data)) {
        size_t at = 0;
        while (at < canonical.size && at < data.size && canonical.data[at] == data.data[at]) {
            at++;
        }
        status = pk_invalid_at_byte(at, "not canonical: a longer form than needed, another NaN, "
                                        "or members out of order");
    }
    pk_writer_release(&writer);
    if (status != PLANKEY_OK) {
        pk_document_free(document);
    }
    return status;
}

void pk_document_free(pk_document *document) {
    msgpack_unpacked_destroy(&document->unpacked);
}

plankey_status plankey_value_check(const void *data, size_t size) {
    pk_document document;
    plankey_status status = pk_document_read_strict(&document, (pk_span){data, size});
    pk_document_free(&document);
    return status;
}

static bool is_marker(const msgpack_object *object, int type) {
    return object->type == MSGPACK_OBJECT_EXT && object->via.ext.type == type &&
           object->via.ext.size == 1 && object->via.ext.ptr[0] == 0;
}

static plankey_type array_type(const msgpack_object_array *array) {
    if (array->size && is_marker(&array->ptr[0], PK_EXT_SET)) {
        return PLANKEY_TYPE_SET;
    }
    bool record = array->size == 3 && is_marker(&array->ptr[0], PK_EXT_RECORD) &&
                  array->ptr[1].type == MSGPACK_OBJECT_STR;
    return record ? PLANKEY_TYPE_RECORD : PLANKEY_TYPE_ARRAY;
}

plankey_type pk_object_type(const msgpack_object *object) {
    switch (object->type) {
    case MSGPACK_OBJECT_NIL:
        return PLANKEY_TYPE_NIL;
    case MSGPACK_OBJECT_BOOLEAN:
        return PLANKEY_TYPE_BOOL;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return PLANKEY_TYPE_INT;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return PLANKEY_TYPE_FLOAT;
    case MSGPACK_OBJECT_STR:
        return PLANKEY_TYPE_STRING;
    case MSGPACK_OBJECT_BIN:
        return PLANKEY_TYPE_BYTES;
    case MSGPACK_OBJECT_ARRAY:
        return array_type(&object->via.array);
    case MSGPACK_OBJECT_MAP:
        return PLANKEY_TYPE_MAP;
    default:
        return extension_type(object->via.ext.type);
    }
}

const char *pk_type_name(plankey_type type) {
    static const char *const names[] = {
        "null",    "a boolean", "an integer", "an integer past 64 bits",
        "a float", "a string",  "bytes",      "an array",
        "a map",   "a set",     "a record",   "a msgpack extension"};
    return names[type];
}

pk_span pk_object_span(const msgpack_object *object) {
    pk_span span = {NULL, 0};
    if (object->type == MSGPACK_OBJECT_STR) {
        span = (pk_span){object->via.str.ptr, object->via.str.size};
    } else if (object->type == MSGPACK_OBJECT_BIN) {
        span = (pk_span){object->via.bin.ptr, object->via.bin.size};
    } else if (object->type == MSGPACK_OBJECT_EXT) {
        span = (pk_span){object->via.ext.ptr, object->via.ext.size};
    }
    return span.size ? span : (pk_span){"", 0};
}

const msgpack_object *pk_object_items(const msgpack_object *object, size_t *count) {
    plankey_type type = object ? pk_object_type(object) : PLANKEY_TYPE_NIL;
    *count = 0;
    if (type == PLANKEY_TYPE_SET) {
        *count = object->via.array.size - 1;
        return object->via.array.ptr + 1;
    }
    if (type == PLANKEY_TYPE_ARRAY) {
        *count = object->via.array.size;
        return object->via.array.ptr;
    }
    return NULL;
}

const msgpack_object *pk_object_field(const msgpack_object *map, const char *name) {
    pk_span wanted = pk_span_of(name);
    for (size_t i = 0; map && map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[i];
        if (entry->key.type == MSGPACK_OBJECT_STR &&
            pk_span_equal(pk_object_span(&entry->key), wanted)) {
            return &entry->val;
        }
    }
    return NULL;
}

bool pk_object_number(const msgpack_object *object, double *out) {
    plankey_type type = object ? pk_object_type(object) : PLANKEY_TYPE_NIL;
    if (type == PLANKEY_TYPE_FLOAT) {
        *out = object->via.f64;
    } else if (type == PLANKEY_TYPE_INT) {
        *out = object->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? (double)object->via.u64
                                                               : (double)object->via.i64;
    }
    return type == PLANKEY_TYPE_FLOAT || type == PLANKEY_TYPE_INT;
}

static void write_container(plankey_writer *writer, const msgpack_object *object,
                            plankey_type type) {
    if (type == PLANKEY_TYPE_MAP) {
        plankey_write_map(writer);
        for (size_t i = 0; i < object->via.map.size; i++) {
            pk_write_object(writer, &object->via.map.ptr[i].key);
            pk_write_object(writer, &object->via.map.ptr[i].val);
        }
    } else if (type == PLANKEY_TYPE_RECORD) {
        pk_write_record_n(writer, pk_object_span(&object->via.array.ptr[1]));
        pk_write_object(writer, &object->via.array.ptr[2]);
    } else {
        size_t count = 0;
        const msgpack_object *items = pk_object_items(object, &count);
        (type == PLANKEY_TYPE_SET ? plankey_write_set : plankey_write_array)(writer);
        for (size_t i = 0; i < count; i++) {
            pk_write_object(writer, &items[i]);
        }
    }
    plankey_write_end(writer);
}

void pk_write_object(plankey_writer *writer, const msgpack_object *object) {
    plankey_type type = pk_object_type(object);
    pk_span span = pk_object_span(object);
    if (!pk_writer_ok(writer)) {
        return;
    }
    switch (type) {
    case PLANKEY_TYPE_NIL:
        plankey_write_nil(writer);
        break;
    case PLANKEY_TYPE_BOOL:
        plankey_write_bool(writer, object->via.boolean);
        break;
    case PLANKEY_TYPE_INT:
        if (object->type == MSGPACK_OBJECT_POSITIVE_INTEGER) {
            plankey_write_uint(writer, object->via.u64);
        } else {
            plankey_write_int(writer, object->via.i64);
        }
        break;
    case PLANKEY_TYPE_BIGINT:
        plankey_write_bigint(writer, object->via.ext.type == PK_EXT_NEGATIVE, span.data, span.size);
        break;
    case PLANKEY_TYPE_FLOAT:
        plankey_write_float(writer, object->via.f64);
        break;
    case PLANKEY_TYPE_STRING:
        pk_write_span(writer, span);
        break;
    case PLANKEY_TYPE_BYTES:
        plankey_write_bytes(writer, span.data, span.size);
        break;
    case PLANKEY_TYPE_NONE:
        pk_writer_fail(writer, pk_invalid(NULL, "msgpack extension %d has no canonical form here",
                                          object->via.ext.type));
        break;
    default:
        write_container(writer, object, type);
    }
}

void plankey_write_msgpack(plankey_writer *writer, const void *data, size_t size) {
    PK_NEED_OR(, writer);
    pk_document document;
    plankey_status status = pk_document_read(&document, (pk_span){data, size});
    if (status == PLANKEY_OK) {
        pk_write_object(writer, pk_document_root(&document));
    } else {
        pk_writer_fail(writer, status);
    }
    pk_document_free(&document);
}
