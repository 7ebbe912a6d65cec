#include "support/caches.h"
#include "support/stores.h"
#include "support/values.h"

#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

static const plankey_key first = {{1}};
static const plankey_key second = {{1, 1}};
static mode_t file_mode;

static int check_mode(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    mode_t expected = kind == FTW_D ? file_mode | (file_mode & 0444) >> 2 : file_mode;
    ck_assert_msg(walk->level == 0 || (info->st_mode & 0777) == expected, "%s has mode %o", path,
                  info->st_mode & 0777);
    return 0;
}

static int set_mode(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)walk;
    return chmod(path, kind == FTW_D ? file_mode | 0111 : file_mode);
}

/* Root passes every permission check, so it goes on as nobody, in its own group. */
static bool become_ordinary(void) {
    return geteuid() != 0 || setuid(65534) == 0;
}

static int work_as_a_teammate(void *cache) {
    plankey_result *result = NULL;
    return !become_ordinary() ||
           plankey_cache_get_or_compute(cache, &second, compute_text, (char[]){"mine"}, NULL,
                                        &result) != PLANKEY_OK ||
           plankey_result_outcome(result) != PLANKEY_STORED ||
           plankey_cache_remove(cache, &first) != PLANKEY_OK;
}

START_TEST(the_umask_decides_so_a_team_can_share) {
    const char *root = scratch_directory();
    mode_t mask = _i ? 0007 : 0077;
    umask(mask);
    plankey_cache *cache = open_cache(root);
    assert_misses(cache, &first);
    cache_text(cache, &first, "ours");
    file_mode = 0666 & ~mask;
    ck_assert_int_eq(nftw(root, check_mode, 8, FTW_PHYS), 0);
    if (_i) {
        ck_assert_int_eq(chmod(root, 0770), 0);
        ck_assert_int_eq(finish_child(start_child(work_as_a_teammate, cache)), 0);
        assert_serves(cache, &second, "mine");
    }
    plankey_cache_close(cache);
}
END_TEST

static int work_without_writing(void *cache) {
    plankey_result *hit = NULL;
    plankey_result *fresh = NULL;
    char text[] = "fresh";
    return !become_ordinary() ||
           plankey_cache_get_or_compute(cache, &first, compute_text, text, NULL, &hit) !=
               PLANKEY_OK ||
           plankey_cache_get_or_compute(cache, &second, compute_text, text, NULL, &fresh) !=
               PLANKEY_OK ||
           plankey_result_status(fresh) != PLANKEY_STORE || !result_is(hit, "ours") ||
           !result_is(fresh, text) ||
           plankey_cache_put(cache, &second, "x", 1, NULL, NULL) != PLANKEY_STORE;
}

START_TEST(a_read_only_directory_serves_hits) {
    const char *root = scratch_directory();
    plankey_cache *cache = open_cache(root);
    cache_text(cache, &first, "ours");
    age_entry(cache, &first, 7200);
    file_mode = 0444;
    ck_assert_int_eq(nftw(root, set_mode, 8, FTW_PHYS), 0);
    int failed = finish_child(start_child(work_without_writing, cache));
    file_mode = 0644;
    ck_assert_int_eq(nftw(root, set_mode, 8, FTW_PHYS), 0);
    ck_assert_int_eq(failed, 0);
    plankey_cache_close(cache);
}
END_TEST

static int remove_the_unreadable(void *cache) {
    plankey_result *result = NULL;
    return !become_ordinary() || plankey_cache_get(cache, &first, NULL, &result) != PLANKEY_STORE ||
           plankey_cache_remove(cache, &first) != PLANKEY_OK;
}

START_TEST(an_entry_that_cannot_be_read_can_be_removed) {
    const char *root = scratch_directory();
    plankey_cache *cache = open_cache(root);
    cache_text(cache, &first, "ours");
    file_mode = 0666;
    ck_assert_int_eq(nftw(root, set_mode, 8, FTW_PHYS), 0);
    ck_assert_int_eq(chmod(entry_path(cache, &first, 0).text, 0), 0);
    ck_assert_int_eq(finish_child(start_child(remove_the_unreadable, cache)), 0);
    assert_misses(cache, &first);
    plankey_cache_close(cache);
}
END_TEST

static plankey_context *context;

static int explain_as_a_teammate(void *cache) {
    plankey_explanation *explanation = NULL;
    return become_ordinary() ? (int)plankey_explain(cache, context, NULL, &explanation) : -1;
}

START_TEST(one_unreadable_entry_does_not_stop_an_explanation) {
    const char *root = scratch_directory();
    plankey_plan *plan = load_plan("vectors/small.plan.json");
    plankey_key keys[2];
    umask(0022);
    ck_assert_int_eq(chmod(root, 0755), 0);
    plankey_cache *cache = open_cache(root);
    context = load_context("vectors/small.context.json");
    for (int64_t i = 0; i < 2; i++) {
        assert_ok(plankey_planner_put(cache, context, plan, NULL, NULL));
        assert_ok(plankey_context_key(context, &keys[i]));
        plankey_context_set_batch_size(context, i + 1);
    }
    for (size_t i = 0; i < 2; i++) {
        pk_file_path path = entry_path(cache, &keys[i], 0);
        ck_assert_int_eq(chmod(path.text, 0), 0);
        stpcpy(path.text + strlen(path.text), ".context");
        ck_assert_int_eq(chmod(path.text, 0), 0);
        ck_assert_int_eq(finish_child(start_child(explain_as_a_teammate, cache)),
                         i ? PLANKEY_STORE : PLANKEY_OK);
    }
    plankey_context_free(context);
    plankey_plan_free(plan);
    plankey_cache_close(cache);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, one_unreadable_entry_does_not_stop_an_explanation);
    tcase_add_test(tests, an_entry_that_cannot_be_read_can_be_removed);
    tcase_add_loop_test(tests, the_umask_decides_so_a_team_can_share, 0, 2);
    tcase_add_test(tests, a_read_only_directory_serves_hits);
}
