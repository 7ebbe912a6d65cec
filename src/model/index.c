#include "model/index.h"

#include "canon/reader.h"
#include "json/file.h"

static bool stays_inside(pk_span file) {
    for (size_t start = 0, end = 0; end <= file.size; end++) {
        if (end == file.size || file.data[end] == '/') {
            pk_span part = {file.data + start, end - start};
            if (!part.size || pk_span_equal(part, pk_span_of(".."))) {
                return false;
            }
            start = end + 1;
        }
    }
    return !memchr(file.data, '\0', file.size);
}

static plankey_status add_entry(json_t *weight_map, pk_span name, pk_span encoded) {
    const pk_path *path = PK_SPAN_FIELD(PK_FIELD(NULL, "weight_map"), name);
    pk_span file;
    if (!pk_encoded_string(encoded, &file)) {
        return pk_invalid(path, "expected the name of a file, not %s",
                          pk_type_name(pk_encoded_type(encoded)));
    }
    while (file.size > 2 && memcmp(file.data, "./", 2) == 0) {
        file = (pk_span){file.data + 2, file.size - 2};
    }
    if (!stays_inside(file)) {
        return pk_invalid(path, "\"%.*s\" is not a file in the index's folder", PK_SPAN_ARGS(file));
    }
    if (memchr(name.data, '\0', name.size)) {
        return pk_invalid(path, "a tensor's name cannot hold NUL");
    }
    pk_buffer key = {0};
    pk_buffer_append(&key, name.data, name.size);
    int failed =
        json_object_set_new(weight_map, pk_buffer_string(&key), json_stringn(file.data, file.size));
    plankey_status status = failed ? pk_no_memory() : pk_buffer_status(&key);
    pk_buffer_free(&key);
    return status;
}

plankey_status pk_model_index_parse(pk_span index, json_t *weight_map) {
    pk_span map = pk_encoded_field(index, "weight_map");
    if (pk_encoded_type(index) != PLANKEY_TYPE_MAP || pk_encoded_type(map) != PLANKEY_TYPE_MAP) {
        return pk_invalid(NULL, "not a safetensors index: it lacks the object \"weight_map\"");
    }
    pk_cursor cursor = pk_cursor_open(map);
    if (!cursor.left) {
        return pk_invalid(PK_FIELD(NULL, "weight_map"), "it lists no tensors");
    }
    while (cursor.left) {
        pk_span name = pk_span_of("");
        pk_encoded_string(pk_cursor_next(&cursor), &name);
        PK_TRY(add_entry(weight_map, name, pk_cursor_next(&cursor)));
    }
    return PLANKEY_OK;
}

plankey_status pk_model_index_read(const char *path, json_t *weight_map) {
    pk_buffer value = {0};
    plankey_status status = pk_file_read(path, PK_FILE_JSON, false, &value);
    if (status == PLANKEY_OK) {
        status = pk_in_file(path, pk_model_index_parse(pk_buffer_span(&value), weight_map));
    }
    pk_buffer_free(&value);
    return status;
}
