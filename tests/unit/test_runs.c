/* A regular split added in one call, against the same shards added one by one and read from the
 * source form. */
#include "context/state.h"
#include "support/small.h"
#include "support/values.h"

#include <math.h>
#include <stdio.h>

#define LARGEST (PK_SIZE_LIMIT - 1)
#define PICK(seed, choices) ((choices)[next_random(seed) % PK_COUNT(choices)])

/* A context with an open option for a table of `dims` dimensions, and `names` estimates a shard. */
static plankey_context *with_open_option(size_t dims, size_t names) {
    plankey_context *context = NULL;
    assert_ok(plankey_context_new(&context));
    fill_small_context(context, 0, SMALL_OPTIONS);
    plankey_context_add_table(context, "t", (const int64_t[]){9, 9, 9, 9}, dims);
    plankey_context_begin_search_space(context, (const char *[]){"zz", "b", "a longer name"},
                                       names);
    plankey_context_add_option(context, "t", "row_wise", "fused", NULL);
    return context;
}

static void assert_refused(plankey_context *context, const char *path, const char *cause) {
    plankey_key key;
    assert_error(plankey_context_key(context, &key), PLANKEY_INVALID, path, cause);
    plankey_context_free(context);
}

/* Changes a few things about the run, so that the next often continues the last, or nearly does. */
static void vary(uint64_t *seed, pk_run *run, double perf[3], size_t dims) {
    static const int64_t counts[] = {0, 1, 1, 2, 2, 3, 4, 5, 17};
    static const int64_t steps[] = {0, 1, -1, 128, LARGEST, -LARGEST, LARGEST / 4};
    static const int64_t sizes[] = {0, 1, 127, 128, 65536, LARGEST - 2, LARGEST};
    static const double numbers[] = {0,     -0.0,   1,      1 + 1e-12, 0.1,      -3,
                                     1e300, 0x1p63, 0x1p64, -0x1p63,   INFINITY, NAN};
    int64_t *fields[] = {&run->first.storage.hbm, &run->first.storage.ddr, &run->first.storage.ssd,
                         &run->first.size[next_random(seed) % PLANKEY_MAX_DIMS],
                         &run->first.offset[next_random(seed) % PLANKEY_MAX_DIMS]};
    run->first = pk_run_shard(run, dims, run->count);
    run->count = PICK(seed, counts);
    if (next_random(seed) % 3 == 0) {
        run->step[next_random(seed) % PLANKEY_MAX_DIMS] = PICK(seed, steps);
    }
    if (next_random(seed) % 4 == 0) {
        int64_t *field = PICK(seed, fields);
        *field = PICK(seed, sizes);
    }
    if (next_random(seed) % 4 == 0) {
        size_t index = next_random(seed) % 3;
        perf[index] = PICK(seed, numbers);
    }
    for (size_t i = 0; i < dims; i++) {
        run->first.offset[i] &= LARGEST;
    }
    while (run->count && !pk_run_in_range(run, dims)) {
        run->count--;
    }
}

START_TEST(a_split_has_the_key_of_its_shards) {
    for (uint64_t round = 0; round < 1500; round++) {
        uint64_t seed = round;
        size_t dims = 1 + (round % PLANKEY_MAX_DIMS);
        size_t names = round / PLANKEY_MAX_DIMS % 4;
        plankey_context *at_once = with_open_option(dims, names);
        plankey_context *singly = with_open_option(dims, names);
        plankey_context *read = NULL;
        plankey_bytes *source = NULL;
        pk_run run = {0};
        double perf[3] = {0};
        for (uint64_t left = next_random(&seed) % 40; left; left--) {
            vary(&seed, &run, perf, dims);
            plankey_context_add_shards(at_once, &run.first, run.step, (size_t)run.count,
                                       names ? perf : NULL);
            for (int64_t i = 0; i < run.count; i++) {
                plankey_shard shard = pk_run_shard(&run, dims, i);
                plankey_context_add_shard(singly, &shard, names ? perf : NULL);
            }
        }
        assert_ok(pk_context_export(at_once, &source));
        assert_ok(
            plankey_context_decode(plankey_bytes_data(source), plankey_bytes_size(source), &read));
        plankey_key expected = take_key(singly);
        assert_same_key(take_key(at_once), expected);
        assert_same_key(take_key(read), expected);
        plankey_bytes_free(source);
    }
}
END_TEST

START_TEST(a_split_of_any_length_takes_no_time_and_reads_back) {
    const plankey_shard first = {{1, 9}, {0, 0}, {36, 0, 0}};
    plankey_context *whole = with_open_option(2, 0);
    plankey_context *halves = with_open_option(2, 0);
    plankey_context *read = NULL;
    const uint8_t *data = NULL;
    size_t size = 0;
    plankey_context_add_shards(whole, &first, (const int64_t[]){1, 0}, LARGEST, NULL);
    plankey_context_add_shards(halves, &first, (const int64_t[]){1, 0}, LARGEST / 2, NULL);
    plankey_context_add_shards(halves, &(plankey_shard){{1, 9}, {LARGEST / 2, 0}, {36, 0, 0}},
                               (const int64_t[]){1, 0}, LARGEST - (LARGEST / 2), NULL);
    assert_ok(plankey_context_encode(whole, &data, &size));
    assert_ok(plankey_context_decode(data, size, &read));
    plankey_key expected = take_key(whole);
    assert_same_key(take_key(halves), expected);
    assert_same_key(take_key(read), expected);
}
END_TEST

START_TEST(no_step_gives_replicas) {
    const plankey_shard whole = {{9, 9}, {0, 0}, {324, 0, 0}};
    plankey_context *at_once = with_open_option(2, 1);
    plankey_context *singly = with_open_option(2, 1);
    plankey_context_add_shards(at_once, &whole, NULL, 8, (const double[]){0.5});
    for (int i = 0; i < 8; i++) {
        plankey_context_add_shard(singly, &whole, (const double[]){0.5});
    }
    assert_same_key(take_key(at_once), take_key(singly));
}
END_TEST

START_TEST(a_bad_split_is_refused_with_its_place) {
    static const int64_t steps[] = {-1, LARGEST, INT64_MAX, INT64_MIN};
    const plankey_shard first = {{1}, {1}, {0, 0, 0}};
    const double perf[] = {1};
    plankey_context *context = NULL;
    for (size_t i = 0; i < PK_COUNT(steps); i++) {
        plankey_context_add_shards(context = with_open_option(1, 1), &first, NULL, 5, perf);
        plankey_context_add_shards(context, &first, &steps[i], 3, perf);
        assert_refused(context, "search_space[0].shards[5].offset", "the last of 3 shards");
    }
    plankey_context_add_shards(context = with_open_option(1, 1), NULL, NULL, 2, perf);
    assert_refused(context, "search_space[0].shards[0]", "the shard is NULL");
    plankey_context_add_shards(context = with_open_option(1, 1), &first, NULL, 2, NULL);
    assert_refused(context, "search_space[0].shards[0].perf", "NULL");
    plankey_context_add_shards(context = with_open_option(1, 1), &first, NULL, SIZE_MAX, perf);
    assert_refused(context, "search_space[0]", "fewer than 2^62 shards");
    plankey_context_add_shards(context = with_open_option(1, 1), &first, NULL, LARGEST, perf);
    plankey_context_add_shard(context, &first, perf);
    assert_refused(context, "search_space[0]", "fewer than 2^62 shards");
}
END_TEST

/* These shards would continue their run, and so meet only the shortcut's own checks. */
START_TEST(a_run_cannot_continue_out_of_range) {
    static const int64_t offsets[][3] = {{1, 0, -1}, {LARGEST - 1, LARGEST, LARGEST + 1}};
    for (size_t i = 0; i < 2 * PLANKEY_MAX_DIMS * (size_t)2; i++) {
        size_t dims = 1 + (i / 4);
        size_t first = i / 2 % 2;
        plankey_context *context = with_open_option(dims, 0);
        plankey_shard shard = {0};
        char path[64];
        for (size_t j = first; j < 3; j++) {
            shard.offset[dims - 1] = offsets[i % 2][j];
            plankey_context_add_shard(context, &shard, NULL);
        }
        (void)snprintf(path, sizeof path, "search_space[0].shards[%zu].offset[%zu]", 2 - first,
                       dims - 1);
        assert_refused(context, path, "must");
    }
}
END_TEST

START_TEST(an_options_strings_are_checked) {
    plankey_context *context = NULL;
    plankey_context_add_option(context = with_open_option(1, 0), NULL, "a", "b", NULL);
    assert_refused(context, "search_space[1].fqn", "NULL");
    plankey_context_add_option(context = with_open_option(1, 0), "t", NULL, "b", NULL);
    assert_refused(context, "search_space[1].sharding_type", "NULL");
    plankey_context_add_option(context = with_open_option(1, 0), "t", "a", "b\xff", NULL);
    assert_refused(context, "search_space[1].compute_kernel", "not UTF-8 at its byte 1");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_split_has_the_key_of_its_shards);
    tcase_add_test(tests, a_split_of_any_length_takes_no_time_and_reads_back);
    tcase_add_test(tests, no_step_gives_replicas);
    tcase_add_test(tests, a_bad_split_is_refused_with_its_place);
    tcase_add_test(tests, a_run_cannot_continue_out_of_range);
    tcase_add_test(tests, an_options_strings_are_checked);
}
