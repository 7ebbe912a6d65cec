#include "support/caches.h"
#include "support/files.h"
#include "support/small.h"
#include "support/values.h"

#include <stdlib.h>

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
                   "planner.version: \"1\" -> \"2\" (against stored ");

    /* With its context damaged, the next nearest stands in. */
    plankey_key key = take_key(variant(17, 0.01 * 17, "1"));
    pk_file_path path = entry_path(cache, &key, 0);
    memcpy(path.text + strlen(path.text), ".context", sizeof ".context");
    write_file(path.text, "junk", 4);
    assert_finding(variant(17, 0.01 * 17, "2"), PLANKEY_FINDING_DIFFERS, "-> 17; ");
}
END_TEST

typedef struct stages {
    plankey_context *built;
    int builds;
    int plans;
} stages;

static plankey_context *general_context(const char *inputs, int64_t budget) {
    plankey_context *context = NULL;
    plankey_writer *writer = writer_of(inputs);
    assert_ok(plankey_context_new(&context));
    plankey_context_set_budget(context, "gpu", 1);
    plankey_context_set_inputs(context, writer);
    plankey_context_set_budget(context, "gpu", budget);
    plankey_context_set_planner(context, "stages", "1", NULL);
    plankey_writer_free(writer);
    return context;
}

static plankey_status build_stages(void *user, plankey_context **context) {
    stages *self = user;
    self->builds++;
    *context = self->built;
    return PLANKEY_OK;
}

static plankey_status plan_stages(void *user, plankey_plan *plan) {
    plankey_writer *value = writer_of("[1, 2]");
    ((stages *)user)->plans++;
    plankey_plan_set_value(plan, value);
    plankey_plan_set_usage(plan, "gpu", 7);
    plankey_writer_free(value);
    return PLANKEY_OK;
}

START_TEST(a_request_that_hits_builds_no_context) {
    stages job = {.built = general_context("'dear'", 9)};
    plankey_context *request = general_context("'cheap'", 9);
    plankey_call_options options = {.size = sizeof options, .explain_seconds = 1};
    for (int round = 0; round < 2; round++) {
        plankey_plan *plan = NULL;
        plankey_result *result = NULL;
        size_t size = 0;
        int64_t used = 0;
        assert_ok(plankey_planner_run_request(cache, request, build_stages, plan_stages, &job,
                                              &options, &plan, &result));
        ck_assert_str_eq(plankey_result_reason(result), round ? "" : "the cache is empty");
        assert_same_key(*plankey_result_key(result), take_key(general_context("'dear'", 9)));
        ck_assert_mem_eq(plankey_plan_value(plan, &size), "\x92\x01\x02", 3);
        ck_assert_str_eq(plankey_plan_usage(plan, 0, &used), "gpu");
        ck_assert(size == 3 && used == 7 && job.builds == 1 && job.plans == 1);
        plankey_result_free(result);
        plankey_plan_free(plan);
    }
    plankey_context_free(job.built);
    job.built = NULL;
    assert_error(
        plankey_planner_run_request(cache, NULL, build_stages, plan_stages, &job, NULL, NULL, NULL),
        PLANKEY_INVALID, "", "the context is NULL");
    plankey_context_free(request);
}
END_TEST

START_TEST(a_miss_that_is_logged_has_a_reason) {
    plankey_context *context = general_context("'dear'", 9);
    plankey_result *result = NULL;
    setenv("PLANKEY_LOG", "/dev/null", 1);
    assert_ok(plankey_planner_run(cache, context, plan_stages, &(stages){0}, NULL, NULL, &result));
    unsetenv("PLANKEY_LOG");
    ck_assert_str_eq(plankey_result_reason(result), "the cache is empty");
    plankey_result_free(result);
    plankey_context_free(context);
}
END_TEST

START_TEST(the_two_kinds_do_not_mix_and_inputs_nest_one_level_less) {
    plankey_key key;
    plankey_writer *deep = NULL;
    plankey_context *context = general_context("1", 9);
    plankey_context_set_batch_size(context, 8);
    assert_error(plankey_context_key(context, &key), PLANKEY_INVALID, "inputs", "a table context");
    plankey_context_free(context);

    plankey_plan *plan = NULL;
    plankey_bytes *bytes = NULL;
    assert_ok(plankey_plan_new(&plan));
    fill_small_plan(plan, 1000);
    plankey_plan_set_usage(plan, "gpu", 1);
    assert_error(plankey_plan_encode(plan, &bytes), PLANKEY_INVALID, "usage", "tables");
    plankey_plan_free(plan);

    assert_ok(plankey_writer_new(&deep));
    for (int depth = PLANKEY_MAX_DEPTH; depth >= PLANKEY_MAX_DEPTH - 1; depth--) {
        plankey_writer_reset(deep);
        for (int i = 0; i < 2 * depth; i++) {
            (i < depth ? plankey_write_array : plankey_write_end)(deep);
        }
        context = general_context("1", 9);
        plankey_context_set_inputs(context, deep);
        assert_status(plankey_context_key(context, &key),
                      depth == PLANKEY_MAX_DEPTH ? PLANKEY_INVALID : PLANKEY_OK);
        plankey_context_free(context);
    }
    plankey_writer_free(deep);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_host_one_byte_short_replans_once_and_then_both_hit);
    tcase_add_test(tests, a_fresh_plan_that_fails_comes_back_marked_and_uncached);
    tcase_add_test(tests, damage_and_bytes_that_are_no_plan_are_passed_over);
    tcase_add_test(tests, canonical_bytes_never_pass_a_plan);
    tcase_add_test(tests, the_nearest_context_is_found_among_many);
    tcase_add_test(tests, a_request_that_hits_builds_no_context);
    tcase_add_test(tests, a_miss_that_is_logged_has_a_reason);
    tcase_add_test(tests, the_two_kinds_do_not_mix_and_inputs_nest_one_level_less);
}
