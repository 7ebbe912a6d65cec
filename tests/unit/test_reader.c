#include "canon/reader.h"
#include "support/copy.h"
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

static plankey_status skip_value(const void *data, size_t size) {
    plankey_reader reader;
    plankey_reader_init(&reader, data, size);
    plankey_read_msgpack(&reader, NULL);
    return plankey_reader_status(&reader);
}

START_TEST(the_public_reader_refuses_what_is_malformed) {
    pk_buffer bytes = from_hex(refused[_i].hex);
    const char *cause = refused[_i].cause;
    plankey_status status = skip_value(pk_buffer_span(&bytes).data, bytes.size);
    if (strstr(cause, "not canonical") || strstr(cause, "repeated key")) {
        assert_ok(status);
    } else if (strstr(cause, "extension")) {
        assert_status(status, PLANKEY_INVALID);
        assert_contains(plankey_error_message(), "expected a value, not a msgpack extension");
    } else {
        assert_error(status, PLANKEY_INVALID, refused[_i].path, cause);
    }
    pk_buffer_free(&bytes);
}
END_TEST

START_TEST(reads_fields_in_any_order) {
    pk_buffer value = from_json("{'a': [[1], {'cuts': 0}], 'cuts': [3, -200], 'name': 'x'}");
    plankey_reader root;
    size_t size = 0;
    plankey_reader_init(&root, value.data, value.size);
    plankey_reader reader = root;
    ck_assert(plankey_read_field(&reader, "name"));
    ck_assert_mem_eq(plankey_read_string(&reader, &size), "x", 1);
    ck_assert_uint_eq(size, 1);
    reader = root;
    ck_assert(plankey_read_field(&reader, "cuts"));
    ck_assert_uint_eq(plankey_read_array(&reader), 2);
    ck_assert_uint_eq(plankey_read_uint(&reader), 3);
    ck_assert(plankey_read_float(&reader) == -200);
    assert_ok(plankey_reader_status(&reader));
    ck_assert(!plankey_read_field(&root, "cut\n"));
    assert_error(plankey_reader_status(&root), PLANKEY_INVALID, "byte 0", "no field \"cut\\");
    pk_buffer_free(&value);
}
END_TEST

START_TEST(the_first_failed_read_sticks) {
    plankey_reader reader;
    size_t size = 1;
    plankey_reader_init(&reader, "\x92\xa1x\x07", 4);
    ck_assert_uint_eq(plankey_read_array(&reader), 2);
    ck_assert_int_eq(plankey_read_int(&reader), 0);
    ck_assert_str_eq(plankey_read_string(&reader, &size), "");
    ck_assert_uint_eq(size, 0);
    ck_assert_int_eq(plankey_reader_type(&reader), PLANKEY_TYPE_NONE);
    plankey_error_set(PLANKEY_FAILED, "a later error of something else");
    assert_error(plankey_reader_status(&reader), PLANKEY_INVALID, "byte 1",
                 "expected an integer, not a string");

    plankey_reader_init(&reader, "\xff", 1);
    ck_assert_uint_eq(plankey_read_uint(&reader), 0);
    assert_error(plankey_reader_status(&reader), PLANKEY_INVALID, "byte 0", "negative");
    plankey_reader_init(&reader, "\xcf\x80\0\0\0\0\0\0\0", 9);
    ck_assert_int_eq(plankey_read_int(&reader), 0);
    assert_error(plankey_reader_status(&reader), PLANKEY_INVALID, "byte 0", "over 2^63 - 1");
    plankey_reader_init(&reader, "\xc3", 1);
    ck_assert(plankey_read_bool(&reader));
    ck_assert(!plankey_read_bool(&reader));
    assert_error(plankey_reader_status(&reader), PLANKEY_INVALID, "byte 1", "has been read");
    assert_error(skip_value(NULL, 5), PLANKEY_INVALID, "byte 0", "no value");
}
END_TEST

START_TEST(statuses_have_names) {
    ck_assert_str_eq(plankey_status_name(PLANKEY_OK), "ok");
    ck_assert_str_eq(plankey_status_name(PLANKEY_UNFIT), "unfit");
    ck_assert_str_eq(plankey_status_name(PLANKEY_FAILED), "failed");
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange) */
    ck_assert_str_eq(plankey_status_name((plankey_status)(PLANKEY_FAILED + 1)), "unknown");
}
END_TEST

START_TEST(refuses_every_truncation) {
    pk_buffer value = load_json("vectors/edges.context.json");
    assert_ok(plankey_value_check(value.data, value.size));
    for (size_t size = 0; size < value.size; size++) {
        assert_status(plankey_value_check(value.data, size), PLANKEY_INVALID);
        assert_status(skip_value(value.data, size), PLANKEY_INVALID);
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

    plankey_reader reader;
    plankey_reader_init(&reader, loose.data, loose.size);
    plankey_writer_reset(&writer);
    copy_value(&reader, &writer);
    assert_ok(plankey_reader_status(&reader));
    ck_assert(pk_span_equal(pk_buffer_span(&writer.out), pk_buffer_span(&canonical)));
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
    tcase_add_loop_test(tests, the_public_reader_refuses_what_is_malformed, 0, PK_COUNT(refused));
    tcase_add_test(tests, reads_fields_in_any_order);
    tcase_add_test(tests, the_first_failed_read_sticks);
    tcase_add_test(tests, statuses_have_names);
    tcase_add_test(tests, refuses_every_truncation);
    tcase_add_loop_test(tests, gives_the_frozen_vectors, 0, 2);
}
