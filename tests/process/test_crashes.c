/* A writer is killed, or meets a full disk, at each of its system calls in turn. The functions
 * below take the place of the C library's for the statically linked plankey. */
#include "support/caches.h"
#include "support/files.h"
#include "support/small.h"
#include "support/stores.h"
#include "support/values.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int steps_left = -1; /* negative: never die */
static bool unsynced;       /* something was written to a new object and not yet synced */
static bool published_unsynced;

/* Called before and after each call. */
static long step(long result) {
    if (steps_left == 0) {
        kill(getpid(), SIGKILL);
    }
    steps_left -= steps_left > 0;
    return result;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ssize_t write(int fd, const void *data, size_t size) {
    step(0);
    unsynced = unsynced || (size >= 7 && memcmp(data, "PLANKEY", 7) == 0);
    return step(syscall(SYS_write, fd, data, steps_left >= 0 && size > 256 ? size / 2 : size));
}

int fsync(int fd) {
    step(0);
    unsynced = false;
    return (int)step(syscall(SYS_fsync, fd));
}

int link(const char *from, const char *to) {
    step(0);
    published_unsynced = published_unsynced || unsynced;
    return (int)step(linkat(AT_FDCWD, from, AT_FDCWD, to, 0));
}

int unlink(const char *path) {
    step(0);
    return (int)step(unlinkat(AT_FDCWD, path, 0));
}

int mkdir(const char *path, mode_t mode) {
    step(0);
    return (int)step(mkdirat(AT_FDCWD, path, mode));
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static plankey_context *context;

static plankey_status fill(void *user, plankey_plan *plan) {
    fill_small_plan(plan, *(int64_t *)user);
    return PLANKEY_OK;
}

typedef struct writer {
    plankey_cache *cache;
    int steps;
} writer;

static int write_until_killed(void *user) {
    const writer *self = user;
    steps_left = self->steps;
    plankey_status status =
        plankey_planner_run(self->cache, context, fill, &(int64_t){1000}, NULL, NULL, NULL);
    steps_left = -1;
    return status != PLANKEY_OK || published_unsynced;
}

START_TEST(readers_see_a_whole_entry_or_none) {
    int seen[2] = {0, 0};
    context = load_context("vectors/small.context.json");
    for (int steps = 0, outcome = -1; outcome != 0; steps++) {
        plankey_cache *cache = open_cache(scratch_directory());
        plankey_plan *plan = NULL;
        plankey_result *result = NULL;
        waitpid(start_child(write_until_killed, &(writer){cache, steps}), &outcome, 0);
        ck_assert(outcome == 0 || (WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGKILL));

        assert_ok(
            plankey_planner_run(cache, context, fill, &(int64_t){2000}, NULL, &plan, &result));
        bool hit = plankey_result_outcome(result) == PLANKEY_HIT;
        ck_assert(hit || plankey_result_outcome(result) == PLANKEY_STORED);
        ck_assert_str_eq(plankey_result_reason(result), ""); /* nothing damaged was passed over */
        ck_assert_int_eq(plankey_plan_shard(plan, 0, 0, NULL)->storage.hbm + 320,
                         hit ? 1000 : 2000);
        seen[hit]++;
        plankey_result_free(result);
        plankey_plan_free(plan);
        plankey_cache_close(cache);
    }
    ck_assert(seen[0] > 10 && seen[1] > 10);
    plankey_context_free(context);
}
END_TEST

/* The kernel's limit on file size stands in for a full disk: the write stops part-way. */
START_TEST(a_full_disk_is_an_error_that_leaves_earlier_entries_whole) {
    static char large[1 << 20];
    plankey_cache *cache = open_cache(scratch_directory());
    plankey_key earlier = key_of_text("earlier");
    plankey_key key = key_of_text("key");
    plankey_result *result = NULL;
    struct rlimit limit;
    cache_text(cache, &earlier, "whole");
    memset(large, 'x', sizeof large - 1);
    ck_assert(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && getrlimit(RLIMIT_FSIZE, &limit) == 0);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof large / 2, limit.rlim_max}),
                     0);

    assert_error(plankey_cache_put(cache, &key, large, sizeof large, NULL, NULL), PLANKEY_STORE, "",
                 strerror(EFBIG));
    assert_ok(plankey_cache_get_or_compute(cache, &key, compute_text, large, NULL, &result));
    ck_assert_int_eq(plankey_result_status(result), PLANKEY_STORE);
    ck_assert(result_is(result, large));
    assert_misses(cache, &key);
    assert_serves(cache, &earlier, "whole");
    ck_assert_uint_eq(count_files(plankey_cache_location(cache), ".tmp"), 0);

    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &limit), 0);
    ck_assert_int_eq(cache_text(cache, &key, large), PLANKEY_STORED);
    plankey_cache_close(cache);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, readers_see_a_whole_entry_or_none);
    tcase_add_test(tests, a_full_disk_is_an_error_that_leaves_earlier_entries_whole);
}
