#include "support/values.h"

#include <stdio.h>

static plankey_writer *writer;

static void set_up(void) {
    assert_ok(plankey_writer_new(&writer));
}

static void tear_down(void) {
    plankey_writer_free(writer);
}

static plankey_status finish(void) {
    const uint8_t *data = NULL;
    size_t size = 0;
    return plankey_writer_bytes(writer, &data, &size);
}

static void assert_written(const char *hex) {
    const uint8_t *data = NULL;
    size_t size = 0;
    pk_buffer expected = from_hex(hex);
    assert_ok(plankey_writer_bytes(writer, &data, &size));
    ck_assert_uint_eq(size, expected.size);
    ck_assert_mem_eq(data, expected.data, size);
    pk_buffer_free(&expected);
    plankey_writer_reset(writer);
}

START_TEST(an_integer_has_one_form_whichever_call_writes_it) {
    plankey_write_int(writer, 200);
    assert_written("ccc8");
    plankey_write_uint(writer, 200);
    assert_written("ccc8");
    plankey_write_bigint(writer, false, "\0\0\0\0\0\0\0\0\0\xc8", 10);
    assert_written("ccc8");
    plankey_write_bigint(writer, true, NULL, 0);
    assert_written("00");
    plankey_write_bigint(writer, true, "\x80\0\0\0\0\0\0\0", 8);
    assert_written("d38000000000000000");
    plankey_write_bigint(writer, true, "\x80\0\0\0\0\0\0\1", 8);
    assert_written("d7048000000000000001");
}
END_TEST

START_TEST(the_order_of_entries_does_not_count) {
    uint64_t seed = 1;
    for (unsigned count = 1; count < 400; count += 1 + (count / 3)) {
        plankey_key keys[2];
        unsigned order[400];
        for (unsigned i = 0; i < count; i++) {
            order[i] = i;
        }
        for (size_t pass = 0; pass < 2; pass++) {
            plankey_write_map(writer);
            for (unsigned i = 0; i < count; i++) {
                unsigned other = i + (unsigned)(next_random(&seed) % (count - i));
                unsigned chosen = order[other];
                char name[16];
                order[other] = order[i];
                order[i] = chosen;
                snprintf(name, sizeof name, "%u", chosen);
                plankey_write_string(writer, name);
                plankey_write_set(writer);
                plankey_write_uint(writer, pass ? chosen : 7);
                plankey_write_uint(writer, pass ? 7 : chosen);
                plankey_write_end(writer);
            }
            plankey_write_end(writer);
            assert_ok(plankey_key_of_value(writer, &keys[pass]));
            plankey_writer_reset(writer);
        }
        assert_same_key(keys[0], keys[1]);
    }
}
END_TEST

START_TEST(the_first_error_sticks_and_has_its_path) {
    plankey_write_map(writer);
    plankey_write_string(writer, "user id");
    plankey_write_array(writer);
    plankey_write_nil(writer);
    plankey_write_record(writer, "a.B");
    plankey_write_map(writer);
    plankey_write_string(writer, "name");
    plankey_write_string(writer, "caf\xe9");
    plankey_write_string(writer, NULL);
    plankey_write_end(writer);
    assert_error(finish(), PLANKEY_INVALID, "[\"user id\"][1].name", "not UTF-8 at its byte 3");
    plankey_writer_reset(writer);
    plankey_write_bool(writer, true);
    assert_written("c3");
}
END_TEST

START_TEST(a_repeated_key_is_an_error) {
    plankey_write_array(writer);
    plankey_write_map(writer);
    for (const char *name = "aba"; *name; name++) {
        plankey_write_string_n(writer, name, 1);
        plankey_write_nil(writer);
    }
    plankey_write_end(writer);
    assert_error(finish(), PLANKEY_INVALID, "[0].a", "repeated key");
}
END_TEST

START_TEST(calls_out_of_order_are_errors) {
    plankey_write_end(writer);
    assert_error(finish(), PLANKEY_INVALID, "", "no open container");
    plankey_writer_reset(writer);
    plankey_write_nil(writer);
    plankey_write_nil(writer);
    assert_error(finish(), PLANKEY_INVALID, "", "one value");
    plankey_writer_reset(writer);
    plankey_write_map(writer);
    plankey_write_string(writer, "key");
    assert_error(finish(), PLANKEY_INVALID, "", "still open");
    plankey_write_end(writer);
    assert_error(finish(), PLANKEY_INVALID, "key", "no value");
    plankey_writer_reset(writer);
    plankey_write_record(writer, "a.B");
    plankey_write_end(writer);
    assert_error(finish(), PLANKEY_INVALID, "", "exactly one value");
}
END_TEST

START_TEST(limits_are_refused_before_any_work) {
    for (int depth = 0; depth <= PLANKEY_MAX_DEPTH; depth++) {
        plankey_write_array(writer);
    }
    assert_status(finish(), PLANKEY_INVALID);
    assert_contains(plankey_error_message(), "deeper than 32");
    plankey_writer_reset(writer);
    /* msgpack-c would write this length as 1. */
    plankey_write_bytes(writer, "x", ((size_t)1 << 32) + 1);
    assert_error(finish(), PLANKEY_INVALID, "", "512 MiB");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, an_integer_has_one_form_whichever_call_writes_it);
    tcase_add_test(tests, the_order_of_entries_does_not_count);
    tcase_add_test(tests, the_first_error_sticks_and_has_its_path);
    tcase_add_test(tests, a_repeated_key_is_an_error);
    tcase_add_test(tests, calls_out_of_order_are_errors);
    tcase_add_test(tests, limits_are_refused_before_any_work);
}
