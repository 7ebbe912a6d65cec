/* How many calls on its store a put and an explained miss make, however much the cache holds. */
#include "store/directory.h"
#include "support/caches.h"
#include "support/stores.h"
#include "support/values.h"

static struct {
    size_t reads;
    size_t listings;
    size_t listed;
    plankey_store_visit_fn visit;
} calls;

static plankey_status counted_get(void *self, const char *name, size_t limit, bool use,
                                  plankey_bytes **out) {
    calls.reads++;
    return pk_directory_vtable.get(self, name, limit, use, out);
}

static plankey_status counted_visit(void *user, const char *name, uint64_t size, int64_t used) {
    calls.listed++;
    return calls.visit(user, name, size, used);
}

static plankey_status counted_list(void *self, const char *prefix, const plankey_bytes *cursor,
                                   plankey_store_visit_fn visit, void *user, plankey_bytes **next) {
    calls.listings++;
    calls.visit = visit;
    return pk_directory_vtable.list(self, prefix, cursor, counted_visit, user, next);
}

static plankey_status cannot_count(void *self, const char *name, const int64_t *deltas,
                                   int64_t *totals, size_t count) {
    return deltas ? plankey_error_set(PLANKEY_STORE, "read-only")
                  : pk_directory_vtable.count(self, name, NULL, totals, count);
}

static plankey_status cannot_remove(void *self, const char *name) {
    (void)self, (void)name;
    return plankey_error_set(PLANKEY_STORE, "not allowed");
}

static plankey_store_vtable vtable;

static plankey_cache *open_counted(const char *root, uint64_t max_size) {
    vtable.get = counted_get;
    vtable.list = counted_list;
    return open_cache_with(NULL,
                           (plankey_cache_options){.max_size = max_size,
                                                   .store = &vtable,
                                                   .store_self = open_store(1, "%s", root).self});
}

static void put_number(plankey_cache *cache, uint32_t number) {
    plankey_key key;
    assert_ok(plankey_key_of_bytes(&number, sizeof number, &key));
    cache_text(cache, &key, "payload");
}

enum { NO_COUNTERS, UNWRITABLE_COUNTERS, MANY_PROCESSES, NO_REMOVAL, TROUBLES };

START_TEST(a_full_cache_is_listed_only_now_and_then) {
    enum { PUTS = 900, LIMIT = 60000 };
    const char *root = scratch_directory();
    plankey_stats stats = {.size = sizeof stats};
    vtable = pk_directory_vtable;
    vtable.count = _i == NO_REMOVAL ? vtable.count : NULL;
    vtable.count = _i == UNWRITABLE_COUNTERS ? cannot_count : vtable.count;
    vtable.remove = _i == NO_REMOVAL ? cannot_remove : vtable.remove;
    plankey_cache *cache = open_counted(root, LIMIT);
    for (uint32_t i = 0; i < PUTS; i++) {
        put_number(cache, i);
        if (_i == MANY_PROCESSES) {
            plankey_cache_close(cache);
            cache = open_counted(root, LIMIT);
        }
    }
    ck_assert_uint_lt(calls.listings, PUTS / 8);
    assert_ok(plankey_cache_stats(cache, &stats));
    /* With many processes the measures fall at random, and the limit holds only roughly. */
    ck_assert(_i == NO_REMOVAL || stats.bytes <= (_i == MANY_PROCESSES ? 2 * LIMIT : LIMIT));
    plankey_cache_close(cache);
}
END_TEST

START_TEST(an_explanation_reads_a_bounded_part_of_the_cache) {
    plankey_explanation *why = NULL;
    plankey_context *context = load_context("vectors/small.context.json");
    plankey_plan *plan = load_plan("vectors/small.plan.json");
    vtable = pk_directory_vtable;
    plankey_cache *cache = open_counted(scratch_directory(), UINT64_MAX);
    for (uint32_t i = 0; i < 1500; i++) {
        put_number(cache, i);
    }
    calls.reads = 0;
    assert_ok(plankey_explain(cache, context, NULL, &why));
    assert_contains(plankey_explanation_summary(why), "the part of the cache that was searched");
    ck_assert(calls.reads < 150 && calls.listed < 1100);
    plankey_explanation_free(why);

    assert_ok(plankey_planner_put(cache, context, plan, NULL, NULL));
    plankey_context_set_batch_size(context, 1);
    calls.reads = calls.listed = 0;
    assert_ok(plankey_explain(cache, context, NULL, &why));
    assert_contains(plankey_explanation_summary(why), "batch_size: 512 -> 1");
    ck_assert(calls.reads == 2 && calls.listed == 1);
    plankey_explanation_free(why);
    plankey_plan_free(plan);
    plankey_context_free(context);
    plankey_cache_close(cache);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_full_cache_is_listed_only_now_and_then, 0, TROUBLES);
    tcase_add_test(tests, an_explanation_reads_a_bounded_part_of_the_cache);
}
