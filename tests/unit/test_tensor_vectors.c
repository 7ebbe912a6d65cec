/* Replays tests/vectors/tensors.json through the C interface. */
#include "base/text.h"
#include "support/suite.h"
#include "tensor/kernel.h"

#include <jansson.h>
#include <stdlib.h>

static json_t *load_vectors(void) {
    json_t *vectors = json_load_file(TESTS_SOURCE_DIR "/vectors/tensors.json", 0, NULL);
    ck_assert_ptr_nonnull(vectors);
    return vectors;
}

static const char *text_of(const json_t *object, const char *field) {
    return json_string_value(json_object_get(object, field));
}

static void assert_hex(const void *bytes, size_t size, const char *expected) {
    char hex[PLANKEY_HEX_SIZE];
    pk_hex_encode(bytes, size, hex);
    ck_assert_str_eq(hex, expected);
}

static void assert_fingerprint(const plankey_fingerprint *fingerprint, const char *expected) {
    char hex[PLANKEY_HEX_SIZE];
    assert_ok(plankey_fingerprint_finish(fingerprint, hex, NULL));
    ck_assert_str_eq(hex, expected);
}

static void replay(const json_t *vector, plankey_fingerprint *all) {
    int64_t shape[PLANKEY_TENSOR_MAX_DIMS];
    const json_t *sizes = json_object_get(vector, "shape");
    size_t bytes = (size_t)json_integer_value(json_object_get(vector, "bytes"));
    uint8_t *data = malloc(bytes + 1);
    plankey_tensor tensor = {
        sizeof tensor, text_of(vector, "dtype"), json_array_size(sizes), shape, NULL, data};
    size_t modulus = strcmp(tensor.dtype, "bool") == 0 ? 2 : 251;
    ck_assert_ptr_nonnull(data);
    for (size_t i = 0; i < tensor.ndim; i++) {
        shape[i] = json_integer_value(json_array_get(sizes, i));
    }
    for (size_t i = 0; i < bytes; i++) {
        data[i] = (uint8_t)((i + 1) % modulus);
    }
    plankey_key key;
    uint8_t xxh128[16];
    assert_ok(plankey_key_of_tensor(&tensor, &key));
    assert_hex(&key, sizeof key, text_of(vector, "key"));
    assert_ok(plankey_tensor_xxh128(&tensor, xxh128));
    assert_hex(xxh128, sizeof xxh128, text_of(vector, "xxh3_128"));
    for (size_t i = 0; pk_kernel_at(i); i++) {
        pk_gf sum = pk_kernel_at(i)->sum(&(pk_rows){data, bytes, 1, 0}, 0, 0);
        assert_hex(&sum, sizeof sum, text_of(vector, "sum"));
    }
    assert_ok(plankey_fingerprint_add(all, text_of(vector, "name"), &tensor, NULL, NULL));
    free(data);
}

START_TEST(tensors) {
    json_t *vectors = load_vectors();
    const json_t *list = json_object_get(vectors, "tensors");
    plankey_fingerprint *all = NULL;
    assert_ok(plankey_fingerprint_new(0, &all));
    assert_fingerprint(all, text_of(vectors, "none"));
    for (size_t i = 0; i < json_array_size(list); i++) {
        replay(json_array_get(list, i), all);
    }
    assert_fingerprint(all, text_of(vectors, "all"));
    plankey_fingerprint_free(all);
    json_decref(vectors);
}
END_TEST

START_TEST(exports) {
    json_t *vectors = load_vectors();
    const json_t *list = json_object_get(vectors, "exports");
    plankey_fingerprint *merged = NULL;
    assert_ok(plankey_fingerprint_new(0, &merged));
    for (size_t i = 0; i < json_array_size(list); i++) {
        uint8_t part[128];
        size_t size = json_string_length(json_array_get(list, i)) / 2;
        ck_assert(size <= sizeof part);
        ck_assert(pk_hex_decode(json_string_value(json_array_get(list, i)), size, part));
        assert_ok(plankey_fingerprint_merge(merged, part, size));
    }
    assert_fingerprint(merged, text_of(vectors, "merged"));
    plankey_fingerprint_free(merged);
    json_decref(vectors);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, tensors);
    tcase_add_test(tests, exports);
}
