/* Every kernel that this CPU can run, against the definition of the sum. */
#include "support/suite.h"
#include "support/tensors.h"
#include "tensor/kernel.h"

#include <stdlib.h>

static void assert_sum(pk_rows rows, uint64_t position, uint64_t pitch) {
    uint8_t expected[PK_BLOCK] = {0};
    for (size_t i = 0; i < rows.count; i++) {
        reference_sum(expected, position + (i * pitch), pk_row(&rows, i), rows.size);
    }
    for (size_t i = 0; pk_kernel_at(i); i++) {
        uint8_t actual[PK_BLOCK];
        pk_gf sum = pk_kernel_at(i)->sum(&rows, position, pitch);
        memcpy(actual, &sum, sizeof actual);
        ck_assert_msg(memcmp(actual, expected, sizeof actual) == 0,
                      "%s is wrong for %zu rows of %zu bytes at %llu", pk_kernel_at(i)->name,
                      rows.count, rows.size, (unsigned long long)position);
    }
}

/* Each run has an allocation of its own, so that the sanitizer sees a read past its end. */
static void assert_random_run(uint64_t *state, size_t size, uint64_t position) {
    uint8_t *data = random_bytes(state, size);
    assert_sum((pk_rows){data, size, 1, 0}, position, 0);
    free(data);
}

START_TEST(the_last_kernel_is_the_portable_one) {
    size_t count = 0;
    while (pk_kernel_at(count)) {
        count++;
    }
    ck_assert_uint_ge(count, 1);
    ck_assert_str_eq(pk_kernel_at(count - 1)->name, "portable");
}
END_TEST

START_TEST(every_short_size_at_every_alignment) {
    uint64_t state = 1;
    for (size_t size = 1; size <= 210; size++) {
        for (uint64_t position = 0; position < PK_BLOCK; position++) {
            assert_random_run(&state, size, position);
        }
    }
}
END_TEST

START_TEST(runs_across_each_power_of_two) {
    uint64_t state = 2;
    for (unsigned bit = 8; bit < 63; bit++) {
        for (int i = 0; i < 8; i++) {
            uint64_t position = (UINT64_C(1) << bit) - (uint64_t)random_below(&state, 200);
            assert_random_run(&state, 1 + (size_t)random_below(&state, 400), position);
        }
    }
    assert_random_run(&state, 100, INT64_MAX - 100);
}
END_TEST

START_TEST(a_run_longer_than_a_group_of_pages) {
    uint64_t state = 3;
    assert_random_run(&state, (257 * PK_PAGE) + 77, (255 * PK_PAGE) - 5);
}
END_TEST

START_TEST(all_ones_carry_nothing) {
    uint8_t ones[3 * PK_PAGE];
    memset(ones, 0xff, sizeof ones);
    assert_sum((pk_rows){ones, sizeof ones, 1, 0}, 0, 0);
    pk_gf square = pk_gf_multiply((pk_gf){UINT64_MAX, 0}, (pk_gf){UINT64_MAX, 0});
    ck_assert(square[0] == 0x5555555555555555 && square[1] == 0x5555555555555555);
}
END_TEST

START_TEST(rows_at_any_pitch_and_stride) {
    uint64_t state = 4;
    for (int i = 0; i < 600; i++) {
        size_t size = 1 + (size_t)random_below(&state, i % 10 ? 300 : 6000);
        size_t count = 1 + (size_t)random_below(&state, 12);
        size_t stride = size + (size_t)random_below(&state, 20);
        uint64_t pitch = size + (uint64_t)random_below(&state, INT64_C(1) << (i % 40));
        size_t last = (count - 1) * stride;
        uint8_t *data = random_bytes(&state, last + size);
        pk_rows rows = {data, size, count, (ptrdiff_t)stride};
        if (i % 3 == 0) {
            rows = (pk_rows){data + last, size, count, -(ptrdiff_t)stride};
        }
        assert_sum(rows, next_random(&state) >> (2 + random_below(&state, 60)), pitch);
        free(data);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_last_kernel_is_the_portable_one);
    tcase_add_test(tests, every_short_size_at_every_alignment);
    tcase_add_test(tests, runs_across_each_power_of_two);
    tcase_add_test(tests, a_run_longer_than_a_group_of_pages);
    tcase_add_test(tests, all_ones_carry_nothing);
    tcase_add_test(tests, rows_at_any_pitch_and_stride);
}
