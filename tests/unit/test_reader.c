#include "canon/reader.h"
#include "support/values.h"

#include <stdio.h>

static const struct {
    const char *hex;
    const char *path;
    const char *cause;
} refused[] = {
    {"", "byte 0", "ends too soon"},
    {"c1", "byte 0", "not msgpack"},
    {"91cd01", "byte 1", "declares more"},
    {"929101", "byte 3", "ends too soon"},
    {"dd04000000", "byte 0", "declares more"}, /* would reserve over 1 GiB in msgpack-c */
    {"dbffffffff", "byte 0", "declares more"},
    {"0101", "byte 1", "more data follows"},
    {"a2c080", "byte 0", "not UTF-8"},     /* overlong */
    {"a3eda080", "byte 0", "not UTF-8"},   /* a surrogate */
    {"a4f4908080", "byte 0", "not UTF-8"}, /* past U+10FFFF */
    {"a2e282", "byte 0", "not UTF-8"},
    {"91cc01", "byte 1", "not canonical"},
    {"d001", "byte 0", "not canonical"},
    {"d90161", "byte 0", "not canonical"},
    {"dc0000", "byte 0", "not canonical"},
    {"cb3ff0000000000000", "byte 0", "not canonical"},
    {"caffc00000", "byte 1", "not canonical"},
    {"82a16201a16101", "byte 2", "not canonical"},
    {"93d401000201", "byte 4", "not canonical"},
    {"93d401000101", "byte 0", "not canonical"},
    {"d40301", "byte 0", "not canonical"},
    {"82a16101a16102", "a", "repeated key"},
    {"91d6ff00000000", "[0]", "extension -1"},
    {"9201d40100", "[1]", "extension 1"},
    {"93d402000101", "[0]", "extension 2"},
    {"919191919191919191919191919191919191919191919191919191919191919190", "byte 32", "deeper"},
};

START_TEST(refuses_what_is_not_canonical) {
    pk_buffer bytes = from_hex(refused[_i].hex);
    assert_error(plankey_value_check(bytes.data, bytes.size), PLANKEY_INVALID, refused[_i].path,
                 refused[_i].cause);
    pk_buffer_free(&bytes);
}
END_TEST

START_TEST(refuses_every_truncation) {
    pk_buffer value = load_json("vectors/edges.context.json");
    assert_ok(plankey_value_check(value.data, value.size));
    for (size_t size = 0; size < value.size; size++) {
        assert_status(plankey_value_check(value.data, size), PLANKEY_INVALID);
    }
    pk_buffer_free(&value);
}
END_TEST

static pk_buffer hex_field(const msgpack_object *row, const char *name) {
    pk_buffer text = {0};
    pk_span hex = pk_object_span(pk_object_field(row, name));
    pk_buffer_append(&text, hex.data, hex.size);
    pk_buffer bytes = from_hex(pk_buffer_string(&text));
    pk_buffer_free(&text);
    return bytes;
}

static void replay_value(const msgpack_object *row) {
    pk_buffer loose = hex_field(row, "msgpack");
    pk_buffer canonical = hex_field(row, "canonical");
    pk_buffer expected = hex_field(row, "key");
    plankey_writer writer = {0};
    plankey_key key;
    plankey_write_msgpack(&writer, loose.data, loose.size);
    assert_ok(plankey_key_of_value(&writer, &key));
    ck_assert(pk_span_equal(pk_buffer_span(&writer.out), pk_buffer_span(&canonical)));
    ck_assert_mem_eq(key.bytes, expected.data, sizeof key);
    assert_ok(plankey_value_check(canonical.data, canonical.size));
    pk_writer_release(&writer);
    pk_buffer_free(&loose);
    pk_buffer_free(&canonical);
    pk_buffer_free(&expected);
}

static void replay_context(const msgpack_object *row) {
    char path[256];
    pk_span file = pk_object_span(pk_object_field(row, "file"));
    pk_buffer expected = hex_field(row, "key");
    snprintf(path, sizeof path, "%.*s", PK_SPAN_ARGS(file));
    plankey_key key = take_key(load_context(path));
    ck_assert_mem_eq(key.bytes, expected.data, sizeof key);
    pk_buffer_free(&expected);
}

START_TEST(gives_the_frozen_vectors) {
    pk_buffer file = load_json(_i ? "vectors/contexts.json" : "vectors/values.json");
    pk_document document;
    size_t count = 0;
    assert_ok(pk_document_read(&document, pk_buffer_span(&file)));
    const msgpack_object *rows = pk_object_items(pk_document_root(&document), &count);
    ck_assert_uint_gt(count, 5);
    for (size_t i = 0; i < count; i++) {
        (_i ? replay_context : replay_value)(&rows[i]);
    }
    pk_document_free(&document);
    pk_buffer_free(&file);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, refuses_what_is_not_canonical, 0, PK_COUNT(refused));
    tcase_add_test(tests, refuses_every_truncation);
    tcase_add_loop_test(tests, gives_the_frozen_vectors, 0, 2);
}
