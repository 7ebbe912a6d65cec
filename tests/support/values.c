#include "support/values.h"

#include "base/text.h"
#include "support/files.h"
#include "json/parse.h"

#include <stdio.h>

pk_buffer from_json(const char *json) {
    pk_buffer value = {0};
    for (; *json; json++) {
        pk_buffer_append(&value, *json == '\'' ? "\"" : json, 1);
    }
    assert_ok(pk_json_to_msgpack(&value, false));
    return value;
}

pk_buffer from_hex(const char *hex) {
    pk_buffer bytes = {0};
    ck_assert(pk_buffer_grow(&bytes, strlen(hex) + 1));
    bytes.size = strlen(hex) / 2;
    ck_assert(pk_hex_decode(hex, bytes.size, bytes.data));
    return bytes;
}

plankey_writer *writer_of(const char *json) {
    plankey_writer *writer = NULL;
    pk_buffer value = from_json(json);
    assert_ok(plankey_writer_new(&writer));
    plankey_write_msgpack(writer, value.data, value.size);
    pk_buffer_free(&value);
    return writer;
}

pk_buffer load_json(const char *path) {
    char whole[1024];
    snprintf(whole, sizeof whole, "%s/%s", TESTS_SOURCE_DIR, path);
    pk_buffer value = read_file(whole);
    assert_ok(pk_json_to_msgpack(&value, false));
    return value;
}

plankey_context *load_context(const char *path) {
    plankey_context *context = NULL;
    pk_buffer value = load_json(path);
    assert_ok(plankey_context_decode(value.data, value.size, &context));
    pk_buffer_free(&value);
    return context;
}

plankey_plan *load_plan(const char *path) {
    plankey_plan *plan = NULL;
    pk_buffer value = load_json(path);
    assert_ok(plankey_plan_decode(value.data, value.size, &plan));
    pk_buffer_free(&value);
    return plan;
}

plankey_key key_of_text(const char *text) {
    plankey_key key;
    assert_ok(plankey_key_of_bytes(text, strlen(text), &key));
    return key;
}

plankey_key take_key(plankey_context *context) {
    plankey_key key;
    assert_ok(plankey_context_key(context, &key));
    plankey_context_free(context);
    return key;
}
