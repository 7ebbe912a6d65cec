/* Fails each allocation in turn, in plankey and in the libraries beneath it. Every call must then
 * give its right result or an error; under AddressSanitizer it must also leak nothing. */
#include "cli/cli.h"
#include "support/caches.h"
#include "support/files.h"
#include "support/small.h"
#include "support/stores.h"
#include "support/values.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* These run before a sanitizer has set itself up. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))
#define VISIBLE __attribute__((visibility("default"))) EARLY

static long countdown = -1; /* negative: never fail */

static EARLY bool fails(void) {
    bool now = countdown == 0;
    countdown -= countdown >= 0;
    if (now) {
        errno = ENOMEM;
    }
    return now;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-inconsistent-*) */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
__attribute__((weak)) void *__interceptor_malloc(size_t), *__interceptor_calloc(size_t, size_t),
    *__interceptor_realloc(void *, size_t);

VISIBLE void *malloc(size_t size) {
    return fails() ? NULL : (__interceptor_malloc ? __interceptor_malloc : __libc_malloc)(size);
}

VISIBLE void *calloc(size_t count, size_t size) {
    return fails() ? NULL
                   : (__interceptor_calloc ? __interceptor_calloc : __libc_calloc)(count, size);
}

VISIBLE void *realloc(void *block, size_t size) {
    return fails() ? NULL
                   : (__interceptor_realloc ? __interceptor_realloc : __libc_realloc)(block, size);
}

/* Jansson is spared, since plankey makes sure of its memory beforehand. */
__typeof__(json_loadb) __real_json_loadb, __wrap_json_loadb;

json_t *__wrap_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error) {
    long left = countdown;
    countdown = -1;
    json_t *root = __real_json_loadb(text, size, flags, error);
    countdown = left;
    return root;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-inconsistent-*) */

/* Stops failing, and says whether the failure happened. */
static bool disarm(void) {
    bool happened = countdown < 0;
    countdown = -1;
    return happened;
}

static plankey_status fill(void *user, plankey_plan *plan) {
    (void)user;
    fill_small_plan(plan, 1000);
    return PLANKEY_OK;
}

static plankey_status whole_job(const char *path, plankey_key *key, plankey_plan **plan) {
    plankey_cache_options options = {.size = sizeof options, .max_size = 100000};
    plankey_cache *cache = NULL;
    plankey_context *context = NULL;
    plankey_status status = plankey_cache_open(path, &options, &cache);
    status = status ? status : plankey_context_new(&context);
    if (status == PLANKEY_OK) {
        fill_small_context(context, 0, 0);
        status = plankey_context_key(context, key);
    }
    status = status ? status : plankey_planner_run(cache, context, fill, NULL, NULL, NULL, NULL);
    status = status ? status : plankey_planner_run(cache, context, fill, NULL, NULL, plan, NULL);
    plankey_context_free(context);
    plankey_cache_close(cache);
    return status;
}

START_TEST(the_whole_job_from_c) {
    plankey_key expected = take_key(load_context("vectors/small.context.json"));
    long errors = 0;
    for (long turn = 0, happened = 1; happened; turn++) {
        const char *path = scratch_directory();
        plankey_key key = {{0}};
        plankey_plan *plan = NULL;
        countdown = turn;
        plankey_status status = whole_job(path, &key, &plan);
        happened = disarm();
        if (status == PLANKEY_OK) {
            assert_same_key(key, expected);
            ck_assert_int_eq(plankey_plan_shard(plan, 0, 0, NULL)->storage.hbm, 680);
            ck_assert_uint_eq(plankey_plan_shard_count(plan, 1), 2);
        } else {
            ck_assert_msg(happened && (status == PLANKEY_NO_MEMORY || status == PLANKEY_FAILED),
                          "allocation %ld: %s", turn, plankey_error_message());
            ck_assert_ptr_null(plan);
            errors++;
        }
        plankey_plan_free(plan);
    }
    ck_assert_int_gt(errors, 50);
}
END_TEST

static const char *const commands[][5] = {
    {"key", "--value", "edges.msgpack"},
    {"encode", "edges.msgpack"},
    {"get", "small.msgpack"},
    {"get", "6ca7"},
    {"put", "small.msgpack", "plan.msgpack"},
    {"run", "small.msgpack", "--", "false"},
    {"run", "small.msgpack", "--pin=pin.json", "--", "false"},
    {"get", "--pin", "6ca7"},
    {"explain", "edges.msgpack", "--all"},
    {"diff", "6ca7", "edges.msgpack", "--json"},
    {"diff", "--value", "small.msgpack", "edges.msgpack"},
    {"show", "6ca7"},
    {"ls"},
    {"verify", "--repair"},
    {"gc"},
    {"copy", "cache", "cache"},
    {"key", "--value", "value.json"},
};

typedef struct invocation {
    const char *const *words;
    long turn;
} invocation;

enum { DID_NOT_FAIL = 64 };

/* The exit status, plus DID_NOT_FAIL if no allocation failed. The output goes to the file "out". */
static int invoke(void *user) {
    const invocation *self = user;
    char *argv[7] = {(char *)"plankey"};
    int argc = 1;
    for (; argc <= 5 && self->words[argc - 1]; argc++) {
        argv[argc] = (char *)self->words[argc - 1];
    }
    const int saved[] = {dup(STDOUT_FILENO), dup(STDERR_FILENO)};
    const int files[] = {creat("out", 0666), creat("errors", 0666)};
    for (int i = 0; i < 2; i++) {
        if (saved[i] < 0 || files[i] < 0) {
            abort();
        }
        dup2(files[i], STDOUT_FILENO + i);
    }
    countdown = self->turn;
    int status = pk_cli_main(argc, argv, NULL);
    status += disarm() ? 0 : DID_NOT_FAIL;
    for (int i = 0; i < 2; i++) {
        dup2(saved[i], STDOUT_FILENO + i);
        close(saved[i]);
        close(files[i]);
    }
    return status;
}

static void lay_out_files(void) {
    static const char *const files[][2] = {{"vectors/small.context.json", "small.msgpack"},
                                           {"vectors/edges.context.json", "edges.msgpack"},
                                           {"vectors/small.plan.json", "plan.msgpack"}};
    static const char json[] = "\xef\xbb\xbf{\"a long enough key to grow a buffer\": [NaN, 1, {}]}";
    ck_assert_int_eq(chdir(scratch_directory()), 0);
    for (size_t i = 0; i < PK_COUNT(files); i++) {
        pk_buffer value = load_json(files[i][0]);
        write_file(files[i][1], value.data, value.size);
        pk_buffer_free(&value);
    }
    write_file("value.json", json, strlen(json));
    setenv("PLANKEY_CACHE", "cache", 1);
    setenv("PLANKEY_SECRET", "sixteen bytes or more", 1);
    ck_assert_int_eq(invoke(&(invocation){commands[4], -1}), 0);
}

START_TEST(each_command) {
    lay_out_files();
    int expected = invoke(&(invocation){commands[_i], -1});
    pk_buffer right = read_file("out");
    ck_assert(expected <= 1 && right.size > 0);
    int status = 0;
    long errors = 0;
    for (invocation next = {commands[_i], 0}; status < DID_NOT_FAIL; next.turn++) {
        status = invoke(&next);
        pk_buffer out = read_file("out");
        pk_buffer said = read_file("errors");
        bool same = status % DID_NOT_FAIL == expected &&
                    pk_span_equal(pk_buffer_span(&out), pk_buffer_span(&right));
        ck_assert_msg(same || ((status == 2 || status == 3) && said.size),
                      "allocation %ld of %s: status %d, %s%.300s", next.turn, next.words[0], status,
                      pk_buffer_string(&said), pk_buffer_string(&out));
        errors += !same;
        pk_buffer_free(&out);
        pk_buffer_free(&said);
    }
    ck_assert_int_gt(errors, 5);
    pk_buffer_free(&right);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_whole_job_from_c);
    tcase_add_loop_test(tests, each_command, 0, PK_COUNT(commands));
}
