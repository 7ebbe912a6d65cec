/* The Redis store when each of its allocations, or a thread, fails in turn. The linker sends them
 * through the wrappers here (see tests/CMakeLists.txt), and the sanitizers look for leaks. */
#include "base/error.h"
#include "support/redis.h"
#include "support/stores.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#define NAME "plankey-v1/ab/abcdef.0"

/* Counts down to the call that fails. Other threads never fail. */
static _Thread_local long countdown = -1;

static bool fails_now(void) {
    bool now = countdown == 0;
    countdown -= countdown >= 0;
    return now;
}

#define WRAP(type, name, parameters, arguments, failure)                                           \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type scarce_##name parameters __asm__("__wrap_" #name);                                        \
    type scarce_##name parameters {                                                                \
        return fails_now() ? (failure) : real_##name arguments;                                    \
    }

WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *block, size_t size), (block, size), NULL)
WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *options, void *(*run)(void *), void *user),
     (thread, options, run, user), EAGAIN)

static plankey_status count_object(void *user, const char *name, uint64_t size, int64_t used) {
    *(int *)user += strcmp(name, NAME) == 0 && size == 4 && used > 0;
    return PLANKEY_OK;
}

static plankey_status use_everything(const plankey_store_vtable *store, void *self) {
    void *lease = NULL;
    plankey_bytes *bytes = NULL;
    int64_t total = 0;
    int listed = 0;
    PK_TRY(store->lock(self, NAME, &lease));
    store->unlock(self, lease);
    PK_TRY(store->put(self, NAME, "plan", 4));
    PK_TRY(store->list(self, "plankey-v1/", NULL, count_object, &listed, &bytes));
    PK_TRY(store->count(self, NAME, &(int64_t){3}, &total, 1));
    PK_TRY(store->get(self, NAME, 3, true, &bytes));
    bool right =
        pk_span_equal(pk_bytes_span(bytes), pk_span_of("pla")) && listed == 1 && total == 3;
    plankey_bytes_free(bytes);
    return right ? store->remove(self, NAME) : pk_fail(PLANKEY_FAILED, "a wrong answer");
}

START_TEST(a_failed_allocation_is_an_error_and_never_a_wrong_answer) {
    test_redis server = test_redis_start(scratch_directory(), "user ann on >pw ~* +@all");
    char url[128];
    snprintf(url, sizeof url, "redis://ann:pw@localhost:%u/1?prefix=p:&ttl=1d", server.port);
    long at = 0;
    for (bool failed = true; failed; at++) {
        pk_store store;
        pk_buffer location = {0};
        countdown = at;
        plankey_status status = pk_store_open(url, NULL, &store, &location);
        if (status == PLANKEY_OK) {
            status = use_everything(store.vtable, store.self);
            close_store(store);
        }
        failed = countdown < 0;
        countdown = -1;
        pk_buffer_free(&location);
        bool excused = status == PLANKEY_NO_MEMORY ||
                       (status == PLANKEY_STORE && strstr(plankey_error_message(), "thread"));
        ck_assert_msg(status == PLANKEY_OK || (failed && excused), "call %ld gave %d: %s", at,
                      status, plankey_error_message());
        test_redis_ask(&server, "FLUSHALL");
    }
    ck_assert_int_gt(at, 30);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_failed_allocation_is_an_error_and_never_a_wrong_answer);
}
