#include "base/system.h"
#include "support/caches.h"
#include "support/files.h"
#include "support/small.h"
#include "support/stores.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { THREADS = 8, KEYS = 24 };

static plankey_cache *cache;
static atomic_int plannings[KEYS];
static atomic_int failures;
static atomic_bool done;

static plankey_status count_and_plan(void *user, plankey_plan *plan) {
    atomic_int *count = user;
    atomic_fetch_add(count, 1);
    fill_small_plan(plan, 1000 + (count - plannings));
    return PLANKEY_OK;
}

static bool run_one(int index) {
    plankey_context *context = NULL;
    plankey_plan *plan = NULL;
    bool right = plankey_context_new(&context) == PLANKEY_OK;
    if (right) {
        fill_small_context(context, (uint64_t)index, 0);
        plankey_context_set_batch_size(context, index + 1);
        right = plankey_planner_run(cache, context, count_and_plan, &plannings[index], NULL, &plan,
                                    NULL) == PLANKEY_OK &&
                plankey_plan_shard(plan, 0, 0, NULL)->storage.hbm + 320 == 1000 + index;
    }
    plankey_plan_free(plan);
    plankey_context_free(context);
    return right;
}

static void *run_all(void *unused) {
    char message[32];
    snprintf(message, sizeof message, "thread %ju", (uintmax_t)pthread_self());
    for (int i = 0; i < KEYS; i++) {
        plankey_stats stats = {.size = sizeof stats};
        failures += !run_one(i) || plankey_cache_stats(cache, &stats) != PLANKEY_OK;
        plankey_error_set(PLANKEY_FAILED, message);
        sched_yield();
        failures += strcmp(plankey_error_message(), message) != 0;
    }
    return unused;
}

START_TEST(threads_share_one_cache_and_plan_each_key_once) {
    pthread_t threads[THREADS];
    plankey_stats stats = {.size = sizeof stats};
    cache = open_cache(scratch_directory());
    for (size_t i = 0; i < THREADS; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_all, NULL), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    ck_assert_int_eq(failures, 0);
    for (size_t i = 0; i < KEYS; i++) {
        ck_assert_int_eq(plannings[i], 1);
    }
    assert_ok(plankey_cache_stats(cache, &stats));
    ck_assert_uint_eq(stats.entries, KEYS);
    ck_assert_uint_eq(stats.misses, KEYS);
    plankey_cache_close(cache);
}
END_TEST

static atomic_int arrivals;
static atomic_int computations;

static bool note_waiting(void *waiting) {
    arrivals += !*(bool *)waiting;
    *(bool *)waiting = true;
    return false;
}

/* The first `*failing` computations store nothing. Those after the second cannot end until all have
 * begun, so a queue would time out. */
static plankey_status fail_at_first(void *failing, plankey_bytes **out) {
    int turn = ++computations;
    double deadline = pk_clock() + 10;
    while ((turn == 1 && arrivals < THREADS - 1) || (turn > 2 && computations < THREADS)) {
        if (pk_clock() > deadline) {
            return PLANKEY_FAILED;
        }
        pk_sleep(0.001);
    }
    pk_sleep(turn == 2 ? 0.3 : 0);
    PK_TRY(plankey_bytes_new("x", 1, out));
    return turn <= *(int *)failing ? PLANKEY_UNFIT : PLANKEY_OK;
}

static void *join_flight(void *failing) {
    bool waiting = false;
    plankey_call_options options = {
        .size = sizeof options, .interrupted = note_waiting, .user = &waiting};
    plankey_result *result = NULL;
    failures += plankey_cache_get_or_compute(cache, &(plankey_key){{1}}, fail_at_first, failing,
                                             &options, &result) != PLANKEY_OK;
    plankey_result_free(result);
    return NULL;
}

START_TEST(one_waiter_tries_again_and_then_the_rest_do_not_queue) {
    pthread_t threads[THREADS];
    int failing = _i ? THREADS : 1;
    const char *root = scratch_directory();
    cache = open_cache(root);
    for (size_t i = 0; i < THREADS; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, join_flight, &failing), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    ck_assert_int_eq(failures, 0);
    ck_assert_int_eq(computations, _i ? THREADS : 2);
    ck_assert_uint_eq(count_files(root, ".lock"), 0);
    plankey_cache_close(cache);
}
END_TEST

/* A sanitizer's own allocator may stay locked in a child that is forked while another thread is in
 * it, so there the busy thread stands still for the fork. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED 1
#endif
#endif
#ifndef SANITIZED
#define SANITIZED 0
#endif

static pthread_mutex_t standstill = PTHREAD_MUTEX_INITIALIZER;

static void take_turn(int (*operation)(pthread_mutex_t *)) {
    if (SANITIZED) {
        operation(&standstill);
    }
}

static void *churn(void *unused) {
    const plankey_key key = {{0xff}};
    while (!done) {
        plankey_result *result = NULL;
        take_turn(pthread_mutex_lock);
        plankey_cache_get_or_compute(cache, &key, compute_text, (char[]){"x"}, NULL, &result);
        failures += !result_is(result, "x");
        plankey_cache_remove(cache, &key);
        take_turn(pthread_mutex_unlock);
        pk_sleep(0.0001);
    }
    return unused;
}

static int use_in_child(void *index) {
    return !run_one(*(int *)index);
}

START_TEST(a_child_forked_beside_a_busy_thread_uses_the_cache) {
    pthread_t thread;
    cache = open_cache(scratch_directory());
    ck_assert_int_eq(pthread_create(&thread, NULL, churn, NULL), 0);
    for (int i = 0; i < KEYS; i++) {
        take_turn(pthread_mutex_lock);
        pid_t child = start_child(use_in_child, &i);
        take_turn(pthread_mutex_unlock);
        ck_assert_int_eq(finish_child(child), 0);
    }
    done = true;
    pthread_join(thread, NULL);
    for (int i = 0; i < KEYS; i++) {
        ck_assert(run_one(i));
        ck_assert_int_eq(plannings[i], 0);
    }
    ck_assert_int_eq(failures, 0);
    plankey_cache_close(cache);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, threads_share_one_cache_and_plan_each_key_once);
    tcase_add_loop_test(tests, one_waiter_tries_again_and_then_the_rest_do_not_queue, 0, 2);
    tcase_add_test(tests, a_child_forked_beside_a_busy_thread_uses_the_cache);
}
