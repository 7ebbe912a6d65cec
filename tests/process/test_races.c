#include "base/system.h"
#include "support/caches.h"
#include "support/files.h"
#include "support/stores.h"
#include "support/values.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RACERS = 32 };

typedef struct tally {
    int outcomes[4];
    char answer[80];
} tally;

/* Starts the racers at once, and asserts that all give one answer. `cache` may be NULL. */
static tally race(const char *cache) {
    int gate[2];
    int outputs[RACERS][2];
    pid_t children[RACERS];
    tally total = {0};
    ck_assert_int_eq(pipe2(gate, O_CLOEXEC), 0);
    for (int i = 0; i < RACERS; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        ck_assert_int_eq(pipe2(outputs[i], O_CLOEXEC), 0);
        children[i] = fork();
        if (children[i] == 0) {
            dup2(gate[0], STDIN_FILENO);
            dup2(outputs[i][1], STDOUT_FILENO);
            execl(TESTS_BINARY_DIR "/racer", "racer", number, cache, NULL);
            _exit(127);
        }
        close(outputs[i][1]);
    }
    close(gate[0]);
    close(gate[1]);
    for (int i = 0; i < RACERS; i++) {
        char line[sizeof total.answer] = "";
        size_t got = 0;
        ck_assert_int_eq(pk_read_fully(outputs[i][0], line, sizeof line - 1, &got), 0);
        close(outputs[i][0]);
        ck_assert_int_eq(finish_child(children[i]), 0);
        total.outcomes[line[0] & 3]++;
        if (i == 0) {
            memcpy(total.answer, line + 2, sizeof line - 2);
        }
        ck_assert_str_eq(line + 2, total.answer);
    }
    return total;
}

static plankey_key small_key(void) {
    return take_key(load_context("vectors/small.context.json"));
}

START_TEST(processes_with_other_heaps_locales_and_orders_get_one_key) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_key key = small_key();
    plankey_key_to_hex(&key, hex);
    tally total = race(NULL);
    ck_assert_str_eq(total.answer, hex);
}
END_TEST

enum { CLEAN, TRUNCATED, FLIPPED, MISPLACED, DAMAGES };

static void damage(plankey_cache *cache, const plankey_key *key, int how) {
    plankey_key other = key_of_text("other");
    cache_text(cache, key, "the old payload");
    cache_text(cache, &other, "another payload");
    pk_buffer entry = read_file(entry_path(cache, how == MISPLACED ? &other : key, 0).text);
    entry.data[entry.size - 20] ^= how == FLIPPED;
    write_file(entry_path(cache, key, 0).text, entry.data, entry.size - (how == TRUNCATED));
    pk_buffer_free(&entry);
}

START_TEST(racers_with_different_payloads_return_one) {
    bool locks = _i < DAMAGES;
    plankey_cache *cache = open_cache(scratch_directory());
    plankey_key key = small_key();
    if (_i % DAMAGES != CLEAN) {
        damage(cache, &key, _i % DAMAGES);
    }
    assert_misses(cache, &key);
    setenv("PLANKEY_LOCKS", locks ? "on" : "off", 1);
    tally total = race(plankey_cache_location(cache));
    ck_assert_int_eq(total.outcomes[PLANKEY_STORED], 1);
    ck_assert_int_eq(total.outcomes[PLANKEY_UNCACHED], 0);
    if (locks) {
        ck_assert_int_eq(total.outcomes[PLANKEY_HIT], RACERS - 1);
    } else {
        ck_assert_int_gt(total.outcomes[PLANKEY_FOUND], 0);
    }
    assert_serves(cache, &key, total.answer);
    ck_assert_uint_eq(count_files(plankey_cache_location(cache), ".lock"), 0);
    ck_assert_uint_eq(count_files(plankey_cache_location(cache), ".tmp"), 0);
    plankey_cache_close(cache);
}
END_TEST

static int started[2];
static int lifeline[2];

/* Forks a worker that outlives this process, as a planner's pool would, and never finishes. */
static plankey_status hang(void *user, plankey_bytes **out) {
    char byte = 0;
    size_t got = 0;
    (void)user, (void)out;
    close(lifeline[1]);
    if (fork() == 0) {
        pk_write_fully(started[1], "", 1);
    }
    pk_read_fully(lifeline[0], &byte, 1, &got);
    _exit(0);
}

static int hold_the_lease(void *cache) {
    plankey_result *result = NULL;
    return (int)plankey_cache_get_or_compute(cache, &(plankey_key){{1}}, hang, NULL, NULL, &result);
}

typedef struct victim {
    pid_t pid;
    double due;
    double killed;
} victim;

/* Polled by the waiter, so the holder dies while it really waits. */
static bool kill_when_due(void *user) {
    victim *holder = user;
    if (holder->killed == 0 && pk_clock() > holder->due) {
        kill(holder->pid, SIGKILL);
        holder->killed = pk_clock();
    }
    return false;
}

static plankey_status take_over(void *user, plankey_bytes **out) {
    const victim *holder = user;
    ck_assert_msg(holder->killed > 0, "computed while the holder lived");
    ck_assert_double_lt(pk_clock() - holder->killed, 2);
    return plankey_bytes_new("heir", 4, out);
}

START_TEST(a_waiter_takes_over_from_a_killed_holder) {
    plankey_cache *cache = open_cache(scratch_directory());
    plankey_result *result = NULL;
    char byte = 0;
    ck_assert(pipe(started) == 0 && pipe(lifeline) == 0);
    victim holder = {.pid = start_child(hold_the_lease, cache)};
    ck_assert_int_eq(read(started[0], &byte, 1), 1);
    holder.due = pk_clock() + 0.5;
    plankey_call_options options = {
        .size = sizeof options, .interrupted = kill_when_due, .user = &holder, .wait_seconds = 20};
    assert_ok(plankey_cache_get_or_compute(cache, &(plankey_key){{1}}, take_over, &holder, &options,
                                           &result));
    ck_assert_int_eq(plankey_result_outcome(result), PLANKEY_STORED);
    ck_assert(result_is(result, "heir"));
    close(lifeline[1]);
    waitpid(holder.pid, NULL, 0);
    plankey_cache_close(cache);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, processes_with_other_heaps_locales_and_orders_get_one_key);
    tcase_add_loop_test(tests, racers_with_different_payloads_return_one, 0, 2 * DAMAGES);
    tcase_add_test(tests, a_waiter_takes_over_from_a_killed_holder);
}
