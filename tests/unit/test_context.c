#include "context/state.h"
#include "support/small.h"
#include "support/values.h"

#include <math.h>

static plankey_context *small(unsigned omit) {
    plankey_context *context = NULL;
    assert_ok(plankey_context_new(&context));
    fill_small_context(context, 0, omit);
    return context;
}

static void assert_refused(plankey_context *context, const char *path, const char *cause) {
    plankey_key key;
    assert_error(plankey_context_key(context, &key), PLANKEY_INVALID, path, cause);
    plankey_context_free(context);
}

START_TEST(structs_in_any_order_give_the_key_of_the_file) {
    plankey_key expected = take_key(load_context("vectors/small.context.json"));
    for (uint64_t seed = 0; seed < 200; seed++) {
        plankey_context *context = NULL;
        assert_ok(plankey_context_new(&context));
        fill_small_context(context, seed, 0);
        assert_same_key(take_key(context), expected);
    }
}
END_TEST

START_TEST(a_missing_part_names_the_step_to_run) {
    assert_refused(small(SMALL_TOPOLOGY), "topology", "missing");
    assert_refused(small(SMALL_BATCH), "batch_size", "missing");
    assert_refused(small(SMALL_POLICY), "reservation", "(reserve) first");
    assert_refused(small(SMALL_AVAILABLE), "reservation.available", "(reserve) first");
    assert_refused(small(SMALL_PLANNER), "planner", "missing");
    assert_refused(small(SMALL_OPTIONS), "search_space", "(enumerate) first");
    plankey_context *context = small(SMALL_OPTIONS | SMALL_CONSTRAINTS);
    plankey_context_begin_search_space(context, NULL, 0);
    take_key(context);
}
END_TEST

static void assert_policy(plankey_context *typed, const char *policy, const char *params) {
    plankey_context *general = small(0);
    plankey_writer *writer = writer_of(params);
    plankey_context_reserve(general, policy, writer);
    plankey_writer_free(writer);
    plankey_key key;
    assert_ok(plankey_context_key(typed, &key));
    assert_same_key(take_key(general), key);
}

START_TEST(typed_policies_equal_their_general_form) {
    plankey_context *context = small(0);
    plankey_context_reserve_fixed_percentage(context, 0.25);
    assert_policy(context, "fixed_percentage", "{'percentage': 0.25}");
    plankey_context_reserve_fixed_absolute(context, 1024);
    assert_policy(context, "fixed_absolute", "{'hbm_reserved_bytes': 1024}");
    plankey_context_reserve_heuristical(context, 1, 2.5, 3);
    assert_policy(context, "heuristical",
                  "{'percentage': 1, 'parameter_multiplier': 2.5, 'dense_tensor_estimate': 3}");
    plankey_context_reserve_sku_aware(context, 1, 2, 3, 4, PLANKEY_UNSET);
    assert_policy(context, "sku_aware",
                  "{'margin_bytes': 1, 'runtime_overhead_bytes': 2, 'parameter_multiplier': 3,"
                  " 'model_base_bytes': 4, 'dense_tensor_estimate': null}");
    plankey_context_reserve_inference(context, 0, 0);
    assert_policy(context, "inference", "{'percentage': 0, 'dense_tensor_estimate': 0}");
    plankey_context_free(context);
}
END_TEST

START_TEST(bad_calls_stick_with_their_path) {
    const plankey_shard negative = {{1, -1}, {0, 0}, {0, 0, 0}};
    plankey_writer *list = writer_of("[1]");
    plankey_writer *named = writer_of("{'name': 'again'}");
    plankey_context *context = NULL;

    plankey_context_reserve_inference(context = small(0), NAN, 0);
    assert_refused(context, "reservation.params.percentage", "from 0 to 1");
    plankey_context_reserve_fixed_absolute(context = small(0), -1);
    assert_refused(context, "reservation.params.hbm_reserved_bytes", "negative");
    plankey_context_reserve(context = small(0), "mine", list);
    assert_refused(context, "reservation.params", "must be a map, not an array");
    plankey_context_set_planner(context = small(0), "a", "1", named);
    assert_refused(context, "planner.name", "repeated key");
    plankey_context_set_planner(context = small(0), "a", NULL, NULL);
    assert_refused(context, "planner.version", "NULL");
    plankey_context_set_topology(context = small(0), -3, 1, 1, "cpu", NULL, NULL);
    assert_refused(context, "topology.world_size", "from 1 to");
    plankey_context_set_available(context = small(0), &negative.storage, 1);
    assert_refused(context, "reservation.available", "world_size is 2");
    plankey_context_add_table(context = small(0), "sparse.users", negative.offset, 2);
    assert_refused(context, "tables[2].fqn", "a second table");
    plankey_context_add_table(context = small(0), "wide", negative.offset, 5);
    assert_refused(context, "tables[2].shape", "1 to 4 dimensions");
    plankey_context_add_constraint(context = small(0), "users", NULL);
    assert_refused(context, "constraints.users", "repeated key");
    plankey_context_add_option(context = small(0), "absent", "a", "b", NULL);
    assert_refused(context, "search_space[3].fqn", "no table is named absent");
    plankey_context_add_option(context = small(SMALL_OPTIONS), "sparse.users", "a", "b", NULL);
    assert_refused(context, "search_space[0]", "begin_search_space");
    plankey_context_add_option(context = small(0), "sparse.users", "a", "b", NULL);
    plankey_context_add_shard(context, &negative, (double[]){0, 0});
    assert_refused(context, "search_space[3].shards[0].size[1]", "negative");
    plankey_context_begin_search_space(context = small(0), (const char *[]){"a", "a"}, 2);
    assert_refused(context, "search_space.perf.a", "repeated key");
    plankey_writer_free(list);
    plankey_writer_free(named);
}
END_TEST

START_TEST(a_change_after_hashing_changes_the_key) {
    plankey_context *context = small(0);
    plankey_key before;
    plankey_key after;
    assert_ok(plankey_context_key(context, &before));
    plankey_context_set_batch_size(context, 513);
    assert_ok(plankey_context_key(context, &after));
    ck_assert_mem_ne(before.bytes, after.bytes, sizeof before);
    plankey_context_add_shard(context, &(plankey_shard){0}, (double[]){0, 0});
    assert_refused(context, "search_space", "add_option before its shards");
}
END_TEST

START_TEST(a_regular_split_takes_one_run) {
    plankey_context *context = small(0);
    plankey_context_add_option(context, "sparse.users", "row_wise", "other", NULL);
    for (int64_t i = 0; i < 500000; i++) {
        /* The estimates differ, but not as binary32. */
        plankey_context_add_shard(context, &(plankey_shard){{1, 64}, {i, 0}, {256, 0, 0}},
                                  (double[]){0.5 + ((double)(i % 3) * 1e-12), 1});
    }
    const uint8_t *data = NULL;
    size_t size = 0;
    assert_ok(plankey_context_encode(context, &data, &size));
    ck_assert_uint_lt(size, 1200);
    ck_assert_uint_lt(context->space.runs.capacity, 1200);
    plankey_context_free(context);
}
END_TEST

START_TEST(memory_steps_are_small_and_clear_of_whole_gib) {
    for (int64_t gib = 3; gib <= 8192; gib++) {
        ck_assert_int_eq(pk_memory_step((gib << 30) - 14000000),
                         pk_memory_step((gib << 30) + 14000000));
    }
    uint64_t seed = 5;
    for (int i = 0; i < 20000; i++) {
        int64_t size = (int64_t)(next_random(&seed) >> (2 + (i % 62)));
        int64_t stepped = pk_memory_step(size);
        ck_assert(fabs((double)(stepped - size)) <= (double)size / 32);
        ck_assert(stepped == PK_SIZE_LIMIT || pk_memory_step(stepped) == stepped);
    }
}
END_TEST

START_TEST(every_written_form_reads_back_with_the_key) {
    static const char *const files[] = {"vectors/edges.context.json", "vectors/empty.context.json",
                                        "samples/criteo-8x80g.context.json"};
    plankey_context *context = load_context(files[_i]);
    plankey_context *copy = NULL;
    plankey_bytes *bytes = NULL;
    const uint8_t *data = NULL;
    size_t size = 0;
    plankey_key key;
    assert_ok(plankey_context_key(context, &key));

    assert_ok(plankey_context_encode(context, &data, &size));
    assert_ok(plankey_value_check(data, size));
    assert_ok(plankey_context_decode(data, size, &copy));
    assert_error(pk_context_export(copy, &bytes), PLANKEY_INVALID, "", "exact memory");
    assert_same_key(take_key(copy), key);

    for (int saved = 0; saved < 2; saved++) {
        assert_ok((saved ? pk_context_save : pk_context_export)(context, &bytes));
        pk_span form = pk_bytes_span(bytes);
        assert_ok(saved ? pk_context_restore(form, &copy)
                        : plankey_context_decode(form.data, form.size, &copy));
        ck_assert(copy->exact);
        ck_assert(
            pk_span_equal(pk_buffer_span(&copy->available), pk_buffer_span(&context->available)));
        assert_same_key(take_key(copy), key);
        plankey_bytes_free(bytes);
    }
    plankey_context_free(context);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, structs_in_any_order_give_the_key_of_the_file);
    tcase_add_test(tests, a_missing_part_names_the_step_to_run);
    tcase_add_test(tests, typed_policies_equal_their_general_form);
    tcase_add_test(tests, bad_calls_stick_with_their_path);
    tcase_add_test(tests, a_change_after_hashing_changes_the_key);
    tcase_add_test(tests, a_regular_split_takes_one_run);
    tcase_add_test(tests, memory_steps_are_small_and_clear_of_whole_gib);
    tcase_add_loop_test(tests, every_written_form_reads_back_with_the_key, 0, 3);
}
