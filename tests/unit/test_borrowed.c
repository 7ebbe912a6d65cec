/* What an object lends may be passed back to it. AddressSanitizer is the other judge here. */
#include "support/values.h"

/* Wraps a writer's value in an array, again and again, so that its memory has to grow. */
START_TEST(a_writer_takes_its_own_bytes_after_a_reset) {
    plankey_writer *own = writer_of("'seed'");
    plankey_writer *expected = writer_of("'seed'");
    for (int round = 0; round < 12; round++) {
        plankey_writer *fresh = NULL;
        assert_ok(plankey_writer_new(&fresh));
        plankey_writer *sources[] = {own, expected};
        plankey_writer *targets[] = {own, fresh};
        plankey_key keys[2];
        for (size_t i = 0; i < 2; i++) {
            const uint8_t *data = NULL;
            size_t size = 0;
            assert_ok(plankey_writer_bytes(sources[i], &data, &size));
            plankey_writer_reset(targets[i]);
            plankey_write_array(targets[i]);
            plankey_write_bytes(targets[i], data, size);
            plankey_write_msgpack(targets[i], data, size);
            plankey_write_end(targets[i]);
            assert_ok(plankey_key_of_value(targets[i], &keys[i]));
        }
        assert_same_key(keys[0], keys[1]);
        plankey_writer_free(expected);
        expected = fresh;
    }
    plankey_writer_free(own);
    plankey_writer_free(expected);
}
END_TEST

START_TEST(a_writer_takes_the_error_message) {
    plankey_writer *writer = writer_of("0");
    plankey_writer *expected = writer_of("['no room']");
    plankey_key keys[2];
    plankey_writer_reset(writer);
    plankey_error_set(PLANKEY_FAILED, "no room");
    plankey_error_set(PLANKEY_FAILED, plankey_error_message());
    const char *message = plankey_error_message();
    plankey_write_array(writer);
    plankey_write_string(writer, message);
    plankey_write_end(writer);
    assert_ok(plankey_key_of_value(writer, &keys[0]));
    assert_ok(plankey_key_of_value(expected, &keys[1]));
    assert_same_key(keys[0], keys[1]);
    plankey_writer_free(writer);
    plankey_writer_free(expected);
}
END_TEST

/* A table's name: the literal, or a copy that ends with NUL inside the context's own bytes. */
static const char *table_name(plankey_context *context, bool borrowed) {
    static const char name[] = "sparse.users";
    const uint8_t *data = NULL;
    size_t size = 0;
    assert_ok(plankey_context_encode(context, &data, &size));
    const char *inside = memmem(data, size, name, sizeof name);
    ck_assert_ptr_nonnull(inside);
    return borrowed ? inside : name;
}

static plankey_key key_with_another_option(bool borrowed) {
    plankey_context *context = load_context("vectors/small.context.json");
    plankey_writer *settings = writer_of("{'note': 'sparse.users\\u0000'}");
    plankey_context_set_planner(context, "example", "1.0", settings);
    plankey_writer_free(settings);
    const char *name = table_name(context, borrowed);
    plankey_context_begin_search_space(context, &name, 1);
    name = table_name(context, borrowed);
    plankey_context_add_option(context, name, name, name, NULL);
    plankey_context_add_shard(context, &(plankey_shard){.size = {1000, 64}}, (const double[]){1});
    return take_key(context);
}

START_TEST(a_search_space_takes_strings_from_its_contexts_bytes) {
    plankey_key keys[] = {key_with_another_option(false), key_with_another_option(true)};
    assert_same_key(keys[0], keys[1]);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_writer_takes_its_own_bytes_after_a_reset);
    tcase_add_test(tests, a_writer_takes_the_error_message);
    tcase_add_test(tests, a_search_space_takes_strings_from_its_contexts_bytes);
}
