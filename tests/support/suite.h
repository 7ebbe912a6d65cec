/* What every Check suite shares. A suite defines add_tests; main.c does the rest. */
#ifndef TESTS_SUPPORT_SUITE_H
#define TESTS_SUPPORT_SUITE_H

#include <plankey/plankey.h>

#include <check.h>
#include <string.h>

void add_tests(TCase *tests);

/* A new directory for this test, removed when the suite ends. */
const char *scratch_directory(void);

/* xorshift64*, so that property tests repeat exactly. `state` must not be 0. */
uint64_t next_random(uint64_t *state);

#define assert_status(call, expected)                                                              \
    do {                                                                                           \
        plankey_status actual_ = (call);                                                           \
        ck_assert_msg(actual_ == (expected), "%s gave %d, not %s: %s", #call, actual_, #expected,  \
                      plankey_error_message());                                                    \
    } while (0)

#define assert_ok(call) assert_status(call, PLANKEY_OK)

#define assert_contains(text, part)                                                                \
    ck_assert_msg(strstr((text), (part)), "\"%s\" lacks \"%s\"", (text), (part))

/* The call fails with this status, at exactly this path, with `cause` in its message. */
#define assert_error(call, status, path, cause)                                                    \
    do {                                                                                           \
        assert_status(call, status);                                                               \
        ck_assert_str_eq(plankey_error_path(), (path));                                            \
        assert_contains(plankey_error_message(), (cause));                                         \
    } while (0)

#endif
