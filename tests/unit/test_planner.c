#include "support/caches.h"
#include "support/files.h"
#include "support/small.h"
#include "support/values.h"

static plankey_cache *cache;

static void set_up(void) {
    cache = open_cache(scratch_directory());
}

static void tear_down(void) {
    plankey_cache_close(cache);
}

static plankey_context *host_with(int64_t hbm) {
    plankey_context *context = NULL;
    const plankey_memory left = {hbm, INT64_C(128) << 30, INT64_C(2) << 30};
    assert_ok(plankey_context_new(&context));
    fill_small_context(context, 0, 0);
    plankey_context_set_available(context, (plankey_memory[]){left, left}, 2);
    return context;
}

static plankey_status fill(void *user, plankey_plan *plan) {
    fill_small_plan(plan, *(int64_t *)user);
    return PLANKEY_OK;
}

/* Runs a host that has `hbm` and a planner that would use `planned`. */
static void assert_run(int64_t hbm, int64_t planned, plankey_outcome outcome, int64_t served) {
    plankey_context *context = host_with(hbm);
    plankey_plan *plan = NULL;
    plankey_result *result = NULL;
    assert_ok(plankey_planner_run(cache, context, fill, &planned, NULL, &plan, &result));
    ck_assert_int_eq(plankey_result_outcome(result), outcome);
    ck_assert_int_eq(plankey_result_status(result),
                     outcome == PLANKEY_UNCACHED ? PLANKEY_UNFIT : PLANKEY_OK);
    ck_assert_int_eq(plankey_plan_shard(plan, 0, 0, NULL)->storage.hbm + 320, served);
    plankey_result_free(result);
    plankey_plan_free(plan);
    plankey_context_free(context);
}

/* Frees the context. */
static void assert_finding(plankey_context *context, plankey_finding finding, const char *words) {
    plankey_explanation *explanation = NULL;
    assert_ok(plankey_explain(cache, context, NULL, &explanation));
    ck_assert_int_eq(plankey_explanation_finding(explanation), finding);
    assert_contains(plankey_explanation_summary(explanation), words);
    ck_assert(!plankey_explanation_diff(explanation) == (finding != PLANKEY_FINDING_DIFFERS));
    plankey_explanation_free(explanation);
    plankey_context_free(context);
}

static const int64_t full = SMALL_AVAILABLE_HBM;

START_TEST(a_host_one_byte_short_replans_once_and_then_both_hit) {
    assert_finding(host_with(full), PLANKEY_FINDING_EMPTY, "the cache is empty");
    assert_run(full, full, PLANKEY_STORED, full);
    assert_finding(host_with(full - 1), PLANKEY_FINDING_UNFIT, "does not fit rank 0 by 1 B");
    assert_run(full - 1, full - 1, PLANKEY_STORED, full - 1);
    assert_run(full, 1000, PLANKEY_HIT, full);
    assert_run(full - 1, 1000, PLANKEY_HIT, full - 1);
    assert_finding(host_with(full - 1), PLANKEY_FINDING_HIT, "fits");
}
END_TEST

START_TEST(a_fresh_plan_that_fails_comes_back_marked_and_uncached) {
    plankey_context *context = host_with(full);
    plankey_plan *plan = NULL;
    assert_run(full, full + 1, PLANKEY_UNCACHED, full + 1);
    assert_ok(plankey_plan_new(&plan));
    fill_small_plan(plan, full + 1);
    assert_error(plankey_planner_put(cache, context, plan, NULL, NULL), PLANKEY_UNFIT,
                 "reservation.available[0].hbm", "by 1 B");
    assert_status(plankey_planner_get(cache, context, NULL, NULL, NULL), PLANKEY_MISS);
    assert_error(plankey_planner_run(cache, context, fill, &(int64_t){0}, NULL, NULL, NULL),
                 PLANKEY_INVALID, "tables[0].shards[0].storage.hbm", "negative");
    plankey_plan_free(plan);
    plankey_context_free(context);
}
END_TEST

START_TEST(damage_and_bytes_that_are_no_plan_are_passed_over) {
    plankey_key key = take_key(host_with(full));
    cache_text(cache, &key, "not msgpack");
    assert_finding(host_with(full), PLANKEY_FINDING_UNFIT, "not a plan");
    write_file(entry_path(cache, &key, 0).text, "junk", 4);
    assert_finding(host_with(full), PLANKEY_FINDING_DAMAGED, "slot 0 is damaged");
    assert_run(full, 1000, PLANKEY_STORED, 1000);
    assert_run(full, 2000, PLANKEY_HIT, 1000);
}
END_TEST

START_TEST(canonical_bytes_never_pass_a_plan) {
    plankey_context *context = host_with(full);
    plankey_context *stepped = NULL;
    const uint8_t *data = NULL;
    size_t size = 0;
    assert_run(full, 1000, PLANKEY_STORED, 1000);
    assert_ok(plankey_context_encode(context, &data, &size));
    assert_ok(plankey_context_decode(data, size, &stepped));
    assert_error(plankey_planner_get(cache, stepped, NULL, NULL, NULL), PLANKEY_INVALID, "",
                 "exact memory");
    assert_finding(stepped, PLANKEY_FINDING_HIT, "cannot tell whether it fits");
    plankey_context_free(context);
}
END_TEST

static plankey_context *variant(int64_t batch_size, double percentage, const char *version) {
    plankey_context *context = host_with(full);
    plankey_context_set_batch_size(context, batch_size);
    plankey_context_reserve_fixed_percentage(context, percentage);
    plankey_context_set_planner(context, "example", version, NULL);
    return context;
}

START_TEST(the_nearest_context_is_found_among_many) {
    for (int64_t batch_size = 1; batch_size <= 30; batch_size++) {
        plankey_context *context = variant(batch_size, 0.01 * (double)batch_size, "1");
        assert_ok(plankey_planner_run(cache, context, fill, &(int64_t){1000}, NULL, NULL, NULL));
        plankey_context_free(context);
    }
    assert_finding(variant(17, 0.01 * 17, "2"), PLANKEY_FINDING_DIFFERS,
                   " in planner.version: \"1\" -> \"2\"");

    /* With its context damaged, the next nearest stands in. */
    plankey_key key = take_key(variant(17, 0.01 * 17, "1"));
    pk_file_path path = entry_path(cache, &key, 0);
    memcpy(path.text + strlen(path.text), ".context", sizeof ".context");
    write_file(path.text, "junk", 4);
    assert_finding(variant(17, 0.01 * 17, "2"), PLANKEY_FINDING_DIFFERS, "-> 17; ");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_host_one_byte_short_replans_once_and_then_both_hit);
    tcase_add_test(tests, a_fresh_plan_that_fails_comes_back_marked_and_uncached);
    tcase_add_test(tests, damage_and_bytes_that_are_no_plan_are_passed_over);
    tcase_add_test(tests, canonical_bytes_never_pass_a_plan);
    tcase_add_test(tests, the_nearest_context_is_found_among_many);
}
