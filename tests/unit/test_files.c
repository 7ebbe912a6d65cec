/* Files of contexts, plans and pins, through the public calls. */
#include "support/caches.h"
#include "support/files.h"
#include "support/stores.h"
#include "support/values.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define VECTOR(name) TESTS_SOURCE_DIR "/vectors/" name

/* The faults of file systems that have no links, or whose locks succeed for everyone. */
static bool has_links = true;
static bool has_locks = true;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*) */
__typeof__(link) __real_link, __wrap_link;
__typeof__(flock) __real_flock, __wrap_flock;

int __wrap_link(const char *from, const char *to) {
    errno = EPERM;
    return has_links ? __real_link(from, to) : -1;
}

int __wrap_flock(int fd, int operation) {
    return has_locks ? __real_flock(fd, operation) : 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */

static size_t changes(const plankey_plan *a, const plankey_plan *b) {
    plankey_diff *diff = NULL;
    assert_ok(plankey_diff_plans(a, b, &diff));
    size_t count = plankey_diff_count(diff);
    plankey_diff_free(diff);
    return count;
}

START_TEST(a_general_context_is_read_with_its_inputs_and_budgets) {
    plankey_context *context = NULL;
    plankey_reader reader;
    size_t size = 0;
    assert_ok(plankey_context_read(VECTOR("general.context.json"), &context));
    const uint8_t *inputs = plankey_context_inputs(context, &size);
    plankey_reader_init(&reader, inputs, size);
    ck_assert(plankey_read_field(&reader, "layers") && plankey_read_array(&reader) == 2);
    ck_assert_int_eq(plankey_context_budget(context, "gpu0"), 85000000000);
    ck_assert_int_eq(plankey_context_budget(context, "gpu2"), -1);
    ck_assert(plankey_context_budget_name(context, 3) && !plankey_context_budget_name(context, 4));
    plankey_context_free(context);
    assert_error(plankey_context_read("absent.json", &context), PLANKEY_INVALID, "",
                 "absent.json: cannot open it");
    assert_error(plankey_context_read(VECTOR("small.plan.json"), &context), PLANKEY_INVALID,
                 "params", "small.plan.json: params: unknown field");
}
END_TEST

START_TEST(a_plan_that_is_written_reads_back) {
    static const char *const sources[] = {VECTOR("small.pin.json"), VECTOR("general.plan.json")};
    static const char *const names[] = {"new/folder/plan.json", "plan.msgpack", "plan"};
    plankey_plan *first = load_plan("vectors/small.plan.json");
    ck_assert_int_eq(chdir(scratch_directory()), 0);
    for (size_t i = 0; i < PK_COUNT(sources) * PK_COUNT(names); i++) {
        plankey_plan *plan = NULL;
        plankey_plan *again = NULL;
        assert_ok(plankey_plan_read(sources[i % 2], &plan));
        assert_ok(plankey_plan_write(plan, names[i / 2]));
        assert_ok(plankey_plan_read(names[i / 2], &again));
        ck_assert_uint_eq(changes(plan, again), 0);
        ck_assert((changes(first, again) > 0) == i % 2);
        plankey_plan_free(plan);
        plankey_plan_free(again);
    }
    ck_assert_uint_eq(count_files(".", ""), PK_COUNT(names));
    ck_assert_int_eq(symlink("target", "link"), 0);
    assert_ok(plankey_plan_write(first, "link"));
    ck_assert_int_eq(access("target", R_OK), 0);
    assert_error(plankey_plan_write(first, "plan/inside"), PLANKEY_INVALID, "", "cannot write it");
    assert_error(plankey_plan_write(first, "out/"), PLANKEY_INVALID, "", "Is a directory");
    ck_assert_int_ne(access("out", F_OK), 0);
    plankey_plan_free(first);
}
END_TEST

START_TEST(a_plan_on_standard_output_keeps_its_place_in_the_log) {
    static const char *const names[] = {"-", "/dev/stdout", "/dev/fd/1"};
    plankey_plan *plan = load_plan("vectors/general.plan.json");
    ck_assert_int_eq(chdir(scratch_directory()), 0);
    ck_assert(freopen("log", "w", stdout) && fputs("before\n", stdout) >= 0);
    assert_ok(plankey_plan_write(plan, names[_i]));
    ck_assert(fputs("after\n", stdout) >= 0 && fflush(stdout) == 0);
    pk_buffer log = read_file("log");
    ck_assert(strstr(pk_buffer_string(&log), "before\n{\"value\":"));
    ck_assert(strstr(pk_buffer_string(&log), "}\nafter\n"));
    pk_buffer_free(&log);
    plankey_plan_free(plan);
}
END_TEST

static plankey_status plan_number(void *user, plankey_plan *plan) {
    char text[16];
    (void)snprintf(text, sizeof text, "%d", *(int *)user);
    plankey_plan_set_producer(plan, text);
    plankey_writer *value = NULL;
    plankey_status status = plankey_writer_new(&value);
    plankey_write_nil(value);
    plankey_plan_set_value(plan, value);
    plankey_writer_free(value);
    return status;
}

/* The number of the plan that this racer ends with, or 100 after a failure. */
static int run_with_pin(void *user) {
    plankey_cache_options off = {.size = sizeof off, .mode = PLANKEY_MODE_OFF};
    plankey_cache *cache = NULL;
    plankey_context *context = NULL;
    plankey_plan *plan = NULL;
    bool ok = !plankey_cache_open("cache", &off, &cache) &&
              !plankey_context_read(VECTOR("general.context.json"), &context) &&
              !plankey_pin_run("pin.json", cache, context, plan_number, user, NULL, &plan, NULL);
    int number = ok ? plankey_plan_producer(plan)[0] - '0' : 100;
    plankey_plan_free(plan);
    plankey_context_free(context);
    plankey_cache_close(cache);
    return number;
}

static plankey_pin *first_pin;

static int replace_pin(void *user) {
    plankey_context *context = NULL;
    plankey_plan *plan = NULL;
    plankey_pin *pin = NULL;
    bool ok = !plankey_context_read(VECTOR("general.context.json"), &context) &&
              !plankey_plan_new(&plan) && !plan_number(user, plan);
    plankey_plan_set_usage(plan, "gpu0", 1);
    ok = ok && !plankey_pin_new(plan, context, NULL, &pin);
    plankey_status status = ok ? plankey_pin_write(pin, "pin.json", first_pin) : PLANKEY_FAILED;
    plankey_pin_free(pin);
    plankey_plan_free(plan);
    plankey_context_free(context);
    return status == PLANKEY_OK       ? *(int *)user
           : status == PLANKEY_EXISTS ? run_with_pin(user)
                                      : 100;
}

static void race(int (*racer)(void *)) {
    int numbers[6];
    pid_t children[PK_COUNT(numbers)];
    for (size_t i = 0; i < PK_COUNT(numbers); i++) {
        numbers[i] = (int)i;
        children[i] = start_child(racer, &numbers[i]);
    }
    for (size_t i = 0; i < PK_COUNT(numbers); i++) {
        numbers[i] = finish_child(children[i]);
        ck_assert(numbers[i] < 100 && numbers[i] == numbers[0]);
    }
    ck_assert_int_eq(run_with_pin(&(int){9}), numbers[0]);
}

START_TEST(racers_end_with_one_plan_and_the_earlier_pin_stays) {
    has_links = _i & 1;
    has_locks = _i & 2;
    for (int round = 0; round < 5; round++) {
        plankey_pin *kept = NULL;
        ck_assert_int_eq(chdir(scratch_directory()), 0);
        race(run_with_pin);
        assert_ok(plankey_pin_read("pin.json", &first_pin));
        race(replace_pin);
        assert_ok(plankey_pin_read("pin.json.~1~", &kept));
        ck_assert_uint_eq(changes(plankey_pin_plan(kept), plankey_pin_plan(first_pin)), 0);
        ck_assert_uint_eq(count_files(".", ""), 2);
        plankey_pin_free(kept);
        plankey_pin_free(first_pin);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_general_context_is_read_with_its_inputs_and_budgets);
    tcase_add_test(tests, a_plan_that_is_written_reads_back);
    tcase_add_loop_test(tests, a_plan_on_standard_output_keeps_its_place_in_the_log, 0, 3);
    tcase_add_loop_test(tests, racers_end_with_one_plan_and_the_earlier_pin_stays, 0, 4);
}
