#include "support/caches.h"
#include "support/files.h"
#include "support/stores.h"
#include "support/values.h"

#include <stdio.h>
#include <unistd.h>

static char payload[1000];

static plankey_key numbered(int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    return key_of_text(text);
}

/* Key n was last used 10 - n days ago. */
static plankey_cache *ten_entries(void) {
    plankey_cache *cache = open_cache(scratch_directory());
    memset(payload, 'x', sizeof payload - 1);
    for (int i = 0; i < 10; i++) {
        plankey_key key = numbered(i);
        cache_text(cache, &key, payload);
        age_entry(cache, &key, (10L - i) * 86400);
    }
    return cache;
}

static void assert_kept(plankey_cache *cache, const char *expected) {
    char kept[11] = "";
    for (int i = 0; i < 10; i++) {
        plankey_key key = numbered(i);
        kept[i] = (char)(access(entry_path(cache, &key, 0).text, F_OK) == 0 ? '0' + i : '-');
    }
    ck_assert_str_eq(kept, expected);
}

static plankey_stats stats_of(plankey_cache *cache) {
    plankey_stats stats = {.size = sizeof stats};
    assert_ok(plankey_cache_stats(cache, &stats));
    return stats;
}

START_TEST(the_least_recently_used_go_first) {
    plankey_cache *cache = ten_entries();
    plankey_key oldest = numbered(0);
    uint64_t each = stats_of(cache).bytes / 10;
    assert_serves(cache, &oldest, payload);

    plankey_gc gc = {.size = sizeof gc, .max_age_seconds = 7.5 * 86400};
    assert_ok(plankey_cache_gc(cache, &gc));
    assert_kept(cache, "0--3456789");
    gc = (plankey_gc){.size = sizeof gc, .max_size = 4 * each};
    assert_ok(plankey_cache_gc(cache, &gc));
    assert_kept(cache, "0------789");
    ck_assert(gc.removed_entries == 4 && gc.removed_bytes == 4 * each);
    ck_assert(gc.kept_entries == 4 && gc.kept_bytes == 4 * each);
    plankey_cache_close(cache);
}
END_TEST

START_TEST(a_directory_keeps_itself_under_its_limit) {
    plankey_cache *before = ten_entries();
    const char *root = plankey_cache_location(before);
    char counters[512];
    ck_assert_uint_eq(stats_of(before).max_size, UINT64_C(5) << 30);
    /* A cache that was copied without its counters measures itself again. */
    snprintf(counters, sizeof counters, "%s/plankey-counters", root);
    remove_tree(counters);

    plankey_cache *cache = open_cache_with(root, (plankey_cache_options){.max_size = 60000});
    for (int i = 10; i < 40; i++) {
        plankey_key key = numbered(i);
        ck_assert_int_eq(cache_text(cache, &key, payload), PLANKEY_STORED);
        assert_serves(cache, &key, payload);
        ck_assert_uint_le(stats_of(cache).bytes, 60000);
        ck_assert_uint_ge(stats_of(cache).entries, 6);
    }
    assert_kept(cache, "----------");
    plankey_cache_close(cache);
    plankey_cache_close(before);
}
END_TEST

static int hit_three_times(void *cache) {
    plankey_key key = {{1}};
    int failures = 0;
    for (int i = 0; i < 3; i++) {
        plankey_result *result = NULL;
        failures += plankey_cache_get(cache, &key, NULL, &result) != PLANKEY_OK;
        plankey_result_free(result);
    }
    plankey_cache_close(cache);
    return failures;
}

START_TEST(statistics_add_up_across_processes) {
    plankey_cache *cache = open_cache(scratch_directory());
    plankey_call_options options = {.size = sizeof options, .compute_seconds = 1.5};
    plankey_key key = {{1}};
    plankey_key broken = {{2}};
    assert_misses(cache, &key);
    assert_ok(plankey_cache_put(cache, &key, "x", 1, &options, NULL));
    cache_text(cache, &broken, "y");
    write_file(entry_path(cache, &broken, 0).text, "junk", 4);
    assert_misses(cache, &broken);
    assert_serves(cache, &key, "x"); /* not yet flushed, and not the children's to report */
    pid_t children[8];
    for (size_t i = 0; i < PK_COUNT(children); i++) {
        children[i] = start_child(hit_three_times, cache);
    }
    for (size_t i = 0; i < PK_COUNT(children); i++) {
        ck_assert_int_eq(finish_child(children[i]), 0);
    }
    plankey_stats stats = stats_of(cache);
    ck_assert(stats.counted);
    ck_assert_uint_eq(stats.entries, 2);
    ck_assert_uint_eq(stats.hits, 25);
    ck_assert_uint_eq(stats.misses, 2);
    ck_assert_uint_eq(stats.damaged, 1);
    ck_assert_double_eq(stats.seconds_saved, 37.5);
    plankey_cache_close(cache);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_least_recently_used_go_first);
    tcase_add_test(tests, a_directory_keeps_itself_under_its_limit);
    tcase_add_test(tests, statistics_add_up_across_processes);
}
