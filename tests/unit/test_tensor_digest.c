#include "support/suite.h"
#include "support/tensors.h"

#include <stdlib.h>

#define TENSOR(type, bytes, ...)                                                                   \
    (&(plankey_tensor){.size = sizeof(plankey_tensor),                                             \
                       .dtype = (type),                                                            \
                       .ndim = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                 \
                       .shape = (int64_t[]){__VA_ARGS__},                                          \
                       .data = (bytes)})

typedef struct digests {
    plankey_key key;
    uint8_t xxh128[16];
} digests;

static digests digests_of(const plankey_tensor *tensor) {
    digests made;
    assert_ok(plankey_key_of_tensor(tensor, &made.key));
    assert_ok(plankey_tensor_xxh128(tensor, made.xxh128));
    return made;
}

static void assert_same(const plankey_tensor *a, const plankey_tensor *b) {
    digests first = digests_of(a);
    digests second = digests_of(b);
    ck_assert_mem_eq(&first, &second, sizeof first);
}

static void assert_different(const plankey_tensor *a, const plankey_tensor *b) {
    digests first = digests_of(a);
    digests second = digests_of(b);
    ck_assert_mem_ne(&first.key, &second.key, sizeof first.key);
    ck_assert_mem_ne(first.xxh128, second.xxh128, sizeof first.xxh128);
}

START_TEST(the_value_is_a_record) {
    static const char expected[] = "\x93\xd4\x02\x00\xa6tensor\x83\xa5"
                                   "dtype\xa5uint8\xa5shape\x91\x03\xa6sha256\xc4\x20";
    plankey_writer *writer = NULL;
    plankey_key contents;
    const uint8_t *data = NULL;
    size_t size = 0;
    assert_ok(plankey_key_of_bytes("abc", 3, &contents));
    assert_ok(plankey_writer_new(&writer));
    plankey_write_tensor(writer, TENSOR("uint8", "abc", 3));
    assert_ok(plankey_writer_bytes(writer, &data, &size));
    ck_assert_uint_eq(size, sizeof expected - 1 + sizeof contents);
    ck_assert_mem_eq(data, expected, sizeof expected - 1);
    ck_assert_mem_eq(data + size - sizeof contents, &contents, sizeof contents);
    plankey_writer_free(writer);
}
END_TEST

START_TEST(shape_dtype_and_contents_count) {
    const char *data = "abcdefgh";
    assert_different(TENSOR("uint8", data, 2, 4), TENSOR("uint8", data, 4, 2));
    assert_different(TENSOR("uint8", data, 8), TENSOR("uint8", data, 8, 1));
    assert_different(TENSOR("float16", data, 4), TENSOR("bfloat16", data, 4));
    assert_different(TENSOR("uint8", data, 8), TENSOR("uint8", "abcdefgi", 8));
    assert_different(TENSOR("uint8", NULL, 0, 3), TENSOR("uint8", NULL, 3, 0));
}
END_TEST

START_TEST(any_strides_equal_the_row_major_copy) {
    static const int64_t origin[TEST_DIMS];
    uint64_t state = 1;
    for (int i = 0; i < 1000; i++) {
        dense whole = dense_random(&state);
        plankey_tensor plain = {sizeof plain, whole.dtype, whole.ndim,
                                whole.shape,  NULL,        whole.data};
        scattered view;
        scatter(&view, &whole, origin, whole.shape, &state);
        assert_same(&view.tensor, &plain);
        free(view.memory);
        free(whole.data);
    }
}
END_TEST

/* Lines shorter and longer than the buffer that gathers them. */
START_TEST(large_transposed_views) {
    static const int64_t shapes[][2] = {{1001, 1500}, {3, 700001}, {700001, 3}};
    const int64_t *shape = shapes[_i];
    uint64_t state = 2;
    size_t size = (size_t)(shape[0] * shape[1] * 4);
    uint8_t *base = random_bytes(&state, size);
    uint8_t *copy = random_bytes(&state, size);
    for (int64_t i = 0; i < shape[0] * shape[1]; i++) {
        memcpy(copy + (4 * i), base + (4 * ((i % shape[1] * shape[0]) + (i / shape[1]))), 4);
    }
    plankey_tensor *view = TENSOR("float32", base, shape[0], shape[1]);
    view->strides = (int64_t[]){4, 4 * shape[0]};
    assert_same(view, TENSOR("float32", copy, shape[0], shape[1]));
    free(base);
    free(copy);
}
END_TEST

START_TEST(a_stride_of_zero_repeats) {
    plankey_tensor *view = TENSOR("uint8", "ab", 2, 2, 3);
    view->strides = (int64_t[]){0, 1, 0};
    assert_same(view, TENSOR("uint8", "aaabbbaaabbb", 2, 2, 3));
}
END_TEST

START_TEST(bad_descriptions_are_refused) {
    static const int64_t zeros[PLANKEY_TENSOR_MAX_DIMS + 1];
    const struct {
        const plankey_tensor *tensor;
        const char *cause;
    } cases[] = {
        {TENSOR("float", "abcd", 1), "the dtype \"float\" is not supported"},
        {TENSOR(NULL, "abcd", 1), "the dtype is NULL"},
        {TENSOR("uint8", NULL, 1), "the data is NULL"},
        {TENSOR("uint8", "a", 1, -1), "dimension 1 has the size -1"},
        {TENSOR("int16", "a", 0, INT64_C(1) << 62), "over the limit of 2^63 bytes"},
        {&(plankey_tensor){sizeof(plankey_tensor), "int8", 1, NULL, NULL, "a"}, "shape is NULL"},
        {&(plankey_tensor){sizeof(plankey_tensor), "int8", 65, zeros, NULL, ""}, "limit of 64"},
        {&(plankey_tensor){.dtype = "int8", .data = "a"}, "sizeof(plankey_tensor)"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        digests out;
        plankey_writer *writer = NULL;
        assert_error(plankey_tensor_xxh128(cases[i].tensor, out.xxh128), PLANKEY_INVALID, "",
                     cases[i].cause);
        assert_ok(plankey_writer_new(&writer));
        plankey_write_map(writer);
        plankey_write_string(writer, "weight");
        plankey_write_tensor(writer, cases[i].tensor);
        plankey_write_end(writer);
        assert_error(plankey_key_of_value(writer, &out.key), PLANKEY_INVALID, "weight",
                     cases[i].cause);
        plankey_writer_free(writer);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_value_is_a_record);
    tcase_add_test(tests, shape_dtype_and_contents_count);
    tcase_add_test(tests, any_strides_equal_the_row_major_copy);
    tcase_add_loop_test(tests, large_transposed_views, 0, 3);
    tcase_add_test(tests, a_stride_of_zero_repeats);
    tcase_add_test(tests, bad_descriptions_are_refused);
}
