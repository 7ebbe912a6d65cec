#include "support/small.h"
#include "support/values.h"

static plankey_plan *new_plan(void) {
    plankey_plan *plan = NULL;
    assert_ok(plankey_plan_new(&plan));
    return plan;
}

/* Checks a plan against one table "t" and two ranks of 100 bytes in each tier, and frees it. */
static plankey_status check(plankey_plan *plan, const int64_t *shape, size_t dims) {
    plankey_context *limits = NULL;
    assert_ok(plankey_context_new(&limits));
    plankey_context_add_table(limits, "t", shape, dims);
    plankey_context_set_available(limits, (plankey_memory[]){{100, 100, 100}, {100, 100, 100}}, 2);
    plankey_status status = plankey_plan_check(plan, limits);
    plankey_context_free(limits);
    plankey_plan_free(plan);
    return status;
}

static plankey_plan *plan_of(const plankey_shard *shards, size_t count, size_t dims) {
    plankey_plan *plan = new_plan();
    plankey_plan_add_table(plan, "t", dims, "any", "any", NULL);
    for (size_t i = 0; i < count; i++) {
        plankey_plan_add_shard(plan, (int64_t)i % 2, &shards[i]);
    }
    return plan;
}

static const int64_t square[] = {4, 4};

#define BOX(row, column, rows, columns) {{rows, columns}, {row, column}, {0, 0, 0}}
#define CHECK(...)                                                                                 \
    check(plan_of((plankey_shard[]){__VA_ARGS__}, PK_COUNT(((plankey_shard[]){__VA_ARGS__})), 2),  \
          square, 2)

START_TEST(shards_tile_the_table_or_are_each_the_whole) {
    assert_ok(CHECK(BOX(0, 0, 4, 4), BOX(0, 0, 4, 4), BOX(0, 0, 4, 4)));
    assert_ok(CHECK(BOX(2, 0, 2, 4), BOX(4, 0, 0, 4), BOX(0, 0, 2, 4), BOX(9, 0, 0, 4)));
    assert_ok(
        CHECK(BOX(0, 0, 1, 3), BOX(0, 3, 3, 1), BOX(3, 1, 1, 3), BOX(1, 0, 3, 1), BOX(1, 1, 2, 2)));
    assert_error(CHECK(BOX(0, 0, 3, 4)), PLANKEY_UNFIT, "tables[0].shards", "a gap at [3, 0]");
    assert_error(CHECK(BOX(0, 0, 0, 4)), PLANKEY_UNFIT, "tables[0].shards", "a gap at [0, 0]");
    /* The right area in all. */
    assert_error(CHECK(BOX(0, 0, 2, 4), BOX(1, 0, 2, 4)), PLANKEY_UNFIT, "tables[0].shards",
                 "overlap at [1, 0]");
    assert_status(CHECK(BOX(0, 0, 4, 4), BOX(0, 0, 2, 4), BOX(2, 0, 2, 4)), PLANKEY_UNFIT);
    assert_error(CHECK(BOX(0, 0, 4, 5)), PLANKEY_UNFIT, "tables[0].shards[0]", "dimension 1");
    assert_ok(check(plan_of(&(plankey_shard){.size = {0, 4}}, 1, 2), (int64_t[]){0, 4}, 2));
    assert_error(check(plan_of(&(plankey_shard){.size = {4}}, 1, 1), square, 2), PLANKEY_UNFIT,
                 "tables[0].shards", "2 dimensions");
}
END_TEST

/* The helpers deal shards to ranks 0 and 1 in turn. */
START_TEST(each_box_of_a_tiling_may_be_on_several_ranks) {
    assert_ok(CHECK(BOX(0, 0, 2, 4), BOX(0, 0, 2, 4), BOX(2, 0, 2, 4), BOX(2, 0, 2, 4)));
    assert_ok(CHECK(BOX(0, 0, 2, 4), BOX(0, 0, 2, 4), BOX(2, 0, 2, 4)));
    assert_error(CHECK(BOX(0, 0, 2, 4), BOX(0, 0, 2, 4)), PLANKEY_UNFIT, "tables[0].shards",
                 "a gap at [2, 0]");
    assert_error(CHECK(BOX(0, 0, 2, 4), BOX(0, 0, 2, 4), BOX(1, 0, 3, 4), BOX(1, 0, 3, 4)),
                 PLANKEY_UNFIT, "tables[0].shards", "overlap at [1, 0]");
    /* Twice on one rank. */
    assert_error(CHECK(BOX(0, 0, 2, 4), BOX(2, 0, 2, 4), BOX(0, 0, 2, 4)), PLANKEY_UNFIT,
                 "tables[0].shards", "overlap at [0, 0]");
}
END_TEST

START_TEST(what_a_plan_lends_may_be_passed_back_to_it) {
    plankey_plan *tables = new_plan();
    plankey_plan *general = new_plan();
    plankey_plan_add_table(tables, "a rather long name", 1, "table_wise", "fused", NULL);
    plankey_plan_set_usage(general, "0123456789012345678901234567890123456789", 1);
    for (size_t i = 0; i < 40; i++) {
        plankey_plan_add_table(tables, plankey_plan_table_fqn(tables, i), 1,
                               plankey_plan_table_sharding_type(tables, i),
                               plankey_plan_table_compute_kernel(tables, i), NULL);
        plankey_plan_set_producer(tables, plankey_plan_table_fqn(tables, i));
        plankey_plan_set_usage(general, plankey_plan_usage(general, i, NULL) + 1, 1);
    }
    ck_assert_str_eq(plankey_plan_table_compute_kernel(tables, 40), "fused");
    ck_assert_str_eq(plankey_plan_producer(tables), "a rather long name");
    ck_assert_str_eq(plankey_plan_usage(general, 38, NULL), "89");
    plankey_plan_free(tables);
    plankey_plan_free(general);
}
END_TEST

/* The plain way: count how often each of the 3^dims elements is covered, leaving out replicas. */
static bool covers_once_or_replicates(const plankey_shard *shards, size_t count, size_t dims) {
    int covered[81] = {0};
    int elements = 1;
    int filled = 0;
    for (size_t d = 0; d < dims; d++) {
        elements *= 3;
    }
    for (size_t i = 0; i < count; i++) {
        bool any = false;
        size_t copies[2] = {0,
                            0}; /* earlier shards with this box, on another rank and on this one */
        for (size_t j = 0; j < i; j++) {
            copies[i % 2 == j % 2] += memcmp(&shards[i], &shards[j], sizeof *shards) == 0;
        }
        for (int element = 0; element < elements; element++) {
            bool inside = !copies[0] || copies[1];
            for (int d = 0, rest = element; d < (int)dims; d++, rest /= 3) {
                int64_t at = (rest % 3) - shards[i].offset[d];
                inside = inside && at >= 0 && at < shards[i].size[d];
            }
            covered[element] += inside;
            any = any || inside;
        }
        filled += any;
    }
    bool once = true;
    bool replicated = filled > 0;
    for (int element = 0; element < elements; element++) {
        once = once && covered[element] == 1;
        replicated = replicated && covered[element] == filled;
    }
    return once || replicated;
}

START_TEST(tiling_agrees_with_counting_elements) {
    uint64_t seed = 3;
    size_t verdicts[2] = {0, 0};
    for (int round = 0; round < 4000; round++) {
        size_t dims = 1 + ((size_t)round % 4);
        plankey_shard shards[12] = {{.size = {3, 3, 3, 3}}};
        size_t count = 1;
        for (size_t cuts = next_random(&seed) % 11; cuts > 0; cuts--) {
            plankey_shard *cut = &shards[next_random(&seed) % count];
            size_t d = next_random(&seed) % dims;
            shards[count] = *cut;
            cut->size[d] = (int64_t)(next_random(&seed) % (uint64_t)(cut->size[d] + 1));
            shards[count].offset[d] += cut->size[d];
            shards[count++].size[d] -= cut->size[d];
        }
        for (size_t moves = next_random(&seed) % 3; moves > 0; moves--) {
            plankey_shard *moved = &shards[next_random(&seed) % count];
            size_t d = next_random(&seed) % dims;
            moved->offset[d] = (int64_t)(next_random(&seed) % (uint64_t)(4 - moved->size[d]));
        }
        bool expected = covers_once_or_replicates(shards, count, dims);
        assert_status(check(plan_of(shards, count, dims), (int64_t[]){3, 3, 3, 3}, dims),
                      expected ? PLANKEY_OK : PLANKEY_UNFIT);
        verdicts[expected]++;
    }
    ck_assert(verdicts[0] > 400 && verdicts[1] > 400);
}
END_TEST

START_TEST(each_tier_must_fit_to_the_byte) {
    static const char *const paths[] = {"reservation.available[0].hbm",
                                        "reservation.available[0].ddr",
                                        "reservation.available[0].ssd"};
    plankey_shard shards[9];
    for (size_t i = 0; i < 9; i++) {
        shards[i] = (plankey_shard){{4, 4}, {0, 0}, {50, 50, 50}};
    }
    assert_ok(check(plan_of(shards, 4, 2), square, 2));
    ++*(int64_t *[]){&shards[2].storage.hbm, &shards[2].storage.ddr, &shards[2].storage.ssd}[_i];
    assert_error(check(plan_of(shards, 4, 2), square, 2), PLANKEY_UNFIT, paths[_i],
                 "does not fit rank 0 by 1 B");
    for (size_t i = 0; i < 9; i++) { /* a sum that would wrap around to something small */
        shards[i].storage.hbm = i == 8 ? 5 : (INT64_C(1) << 62) - 1;
    }
    assert_status(check(plan_of(shards, 9, 2), square, 2), PLANKEY_UNFIT);
}
END_TEST

START_TEST(every_table_is_there_once_on_ranks_in_range) {
    const plankey_shard whole = BOX(0, 0, 4, 4);
    assert_error(check(new_plan(), square, 2), PLANKEY_UNFIT, "tables", "lacks t");
    for (int other = 0; other < 2; other++) {
        plankey_plan *plan = plan_of(&whole, 1, 2);
        plankey_plan_add_table(plan, other ? "u" : "t", 2, "any", "any", NULL);
        plankey_plan_add_shard(plan, 0, &whole);
        assert_error(check(plan, square, 2), PLANKEY_UNFIT, "tables[1].fqn",
                     other ? "not a table" : "planned twice");
    }
    for (int64_t rank = -1; rank <= 2; rank += 3) {
        plankey_plan *plan = plan_of(NULL, 0, 2);
        plankey_plan_add_shard(plan, rank, &whole);
        assert_status(check(plan, square, 2), rank < 0 ? PLANKEY_INVALID : PLANKEY_UNFIT);
        ck_assert_str_eq(plankey_error_path(), "tables[0].shards[0].rank");
    }
    assert_error(check(plan_of(NULL, 0, 2), square, 2), PLANKEY_INVALID, "tables[0].shards",
                 "needs a shard");
}
END_TEST

START_TEST(a_plan_reads_back_with_exact_params) {
    plankey_plan *plan = new_plan();
    plankey_plan *copy = NULL;
    plankey_bytes *bytes = NULL;
    plankey_writer *params = writer_of("{'whole': 1.0, 'zero': -0.0, 'none': null}");
    const uint8_t *expected = NULL;
    size_t expected_size = 0;
    size_t size = 0;
    int64_t rank = 0;
    fill_small_plan(plan, 1000);
    plankey_plan_add_table(plan, "extra", 1, "a", "b", params);
    plankey_plan_add_shard(plan, 7, &(plankey_shard){{5, 99}, {2, 99}, {1, 2, 3}});
    plankey_plan_set_params(plan, params);
    plankey_plan_set_producer(plan, "me");
    assert_ok(plankey_plan_encode(plan, &bytes));
    assert_ok(plankey_value_check(plankey_bytes_data(bytes), plankey_bytes_size(bytes)));
    assert_ok(plankey_plan_decode(plankey_bytes_data(bytes), plankey_bytes_size(bytes), &copy));

    assert_ok(plankey_writer_bytes(params, &expected, &expected_size));
    ck_assert_mem_eq(plankey_plan_params(copy, &size), expected, expected_size);
    ck_assert_mem_eq(plankey_plan_table_params(copy, 2, &size), expected, expected_size);
    ck_assert_uint_eq(size, expected_size);
    ck_assert_ptr_null(plankey_plan_table_params(copy, 0, &size));
    ck_assert_str_eq(plankey_plan_producer(copy), "me");
    ck_assert_uint_eq(plankey_plan_table_count(copy), 3);
    ck_assert_str_eq(plankey_plan_table_fqn(copy, 1), "sparse.items");
    ck_assert_str_eq(plankey_plan_table_sharding_type(copy, 1), "data_parallel");
    ck_assert_str_eq(plankey_plan_table_compute_kernel(copy, 1), "dense");
    ck_assert_uint_eq(plankey_plan_table_dims(copy, 2), 1);
    ck_assert_mem_eq(plankey_plan_shard(copy, 2, 0, &rank), (&(plankey_shard){{5}, {2}, {1, 2, 3}}),
                     sizeof(plankey_shard));
    ck_assert_int_eq(rank, 7);
    ck_assert_ptr_null(plankey_plan_shard(copy, 2, 1, NULL));
    ck_assert_ptr_null(plankey_plan_table_fqn(copy, 3));
    plankey_writer_free(params);
    plankey_bytes_free(bytes);
    plankey_plan_free(plan);
    plankey_plan_free(copy);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, shards_tile_the_table_or_are_each_the_whole);
    tcase_add_test(tests, each_box_of_a_tiling_may_be_on_several_ranks);
    tcase_add_test(tests, what_a_plan_lends_may_be_passed_back_to_it);
    tcase_add_test(tests, tiling_agrees_with_counting_elements);
    tcase_add_loop_test(tests, each_tier_must_fit_to_the_byte, 0, 3);
    tcase_add_test(tests, every_table_is_there_once_on_ranks_in_range);
    tcase_add_test(tests, a_plan_reads_back_with_exact_params);
}
