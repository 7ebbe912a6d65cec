/* Sixteen processes use one directory while one of them is killed every few milliseconds.
 *
 *   soak DIRECTORY OPERATIONS [upkeep]
 *
 * It fails on a wrong or damaged read, on two answers for one key, or if a put that was
 * acknowledged is lost. With `upkeep`, gc and verify --repair run beside them, so entries may go
 * and come back.
 */
#include "base/system.h"
#include "cache/survey.h"
#include "support/suite.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 16, OPERATIONS_A_KEY = 20, LARGEST = 6000 };

typedef struct board {
    _Atomic uint64_t operations;
    _Atomic uint64_t hits;
    _Atomic uint64_t stored;
    _Atomic uint64_t answers[]; /* for each key, the stamp that was acknowledged */
} board;

static board *shared;
static plankey_cache *cache;
static uint64_t total;
static bool upkeep;

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "soak: %s (%s)\n", what, plankey_error_message());
        _exit(EXIT_FAILURE);
    }
}

/* A payload is its key's number, its writer's stamp, and bytes that follow from both. */
static size_t fill(uint64_t number, uint64_t stamp, uint64_t *words) {
    uint64_t state = (number ^ stamp) | 1;
    size_t count = 2 + (next_random(&state) % ((LARGEST / 8) - 2));
    words[0] = number;
    words[1] = stamp;
    for (size_t i = 2; i < count; i++) {
        words[i] = next_random(&state);
    }
    return count * sizeof *words;
}

static plankey_status compute(void *user, plankey_bytes **out) {
    uint64_t words[LARGEST / 8];
    return plankey_bytes_new(words, fill(*(uint64_t *)user, pk_random() | 1, words), out);
}

static void check_result(uint64_t number, const plankey_result *result) {
    uint64_t words[LARGEST / 8];
    uint64_t stamp = 0;
    uint64_t earlier = 0;
    require(plankey_result_size(result) >= 16, "a short read");
    memcpy(&stamp, plankey_result_data(result) + 8, sizeof stamp);
    require(fill(number, stamp, words) == plankey_result_size(result) &&
                memcmp(words, plankey_result_data(result), plankey_result_size(result)) == 0,
            "a wrong read");
    require(!*plankey_result_reason(result), plankey_result_reason(result));
    require(upkeep || atomic_compare_exchange_strong(&shared->answers[number], &earlier, stamp) ||
                earlier == stamp,
            "two answers for one key");
    shared->hits += plankey_result_outcome(result) == PLANKEY_HIT;
    shared->stored += plankey_result_outcome(result) == PLANKEY_STORED;
}

static void operate(uint64_t number, unsigned kind) {
    plankey_key key;
    plankey_result *result = NULL;
    plankey_bytes *payload = NULL;
    bool acknowledged = shared->answers[number] != 0;
    plankey_status status = plankey_key_of_bytes(&number, sizeof number, &key);
    if (status == PLANKEY_OK && kind == 0) {
        status = plankey_cache_get_or_compute(cache, &key, compute, &number, NULL, &result);
    } else if (status == PLANKEY_OK && kind == 1 && compute(&number, &payload) == PLANKEY_OK) {
        status = plankey_cache_put(cache, &key, plankey_bytes_data(payload),
                                   plankey_bytes_size(payload), NULL, &result);
    } else if (status == PLANKEY_OK) {
        status = plankey_cache_get(cache, &key, NULL, &result);
    }
    if (status == PLANKEY_OK) {
        check_result(number, result);
    } else {
        require(status == PLANKEY_MISS && !strstr(plankey_error_message(), "damaged"), "a failure");
        require(!acknowledged, "an acknowledged put was lost");
    }
    plankey_result_free(result);
    plankey_bytes_free(payload);
}

static void no_problem(void *user, const pk_place *place, const char *why) {
    (void)user, (void)place;
    require(false, why);
}

static void verify(bool repair) {
    require(pk_cache_verify(cache, repair, &(pk_survey){.problem = no_problem}) == PLANKEY_OK,
            "verify failed");
}

static pid_t start(size_t worker) {
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    if (child) {
        return child;
    }
    for (uint64_t state = pk_random() | 1;;) {
        uint64_t done = shared->operations;
        uint64_t newest = done / OPERATIONS_A_KEY;
        uint64_t random = next_random(&state);
        if (done >= total) {
            _exit(EXIT_SUCCESS);
        }
        if (worker == WORKERS) {
            plankey_gc gc = {.size = sizeof gc, .max_size = 10 * LARGEST};
            require(plankey_cache_gc(cache, &gc) == PLANKEY_OK, "gc failed");
        } else if (worker > WORKERS) {
            if (shared->stored > 0) { /* until then there is no cache to verify */
                verify(true);
            }
        } else {
            /* Half of the work contends for the newest keys. */
            uint64_t back = (random >> 8) % (random & 1 ? 2 : newest + 1);
            operate(back < newest ? newest - back : 0, (random >> 1) % 4);
            shared->operations++;
        }
    }
}

static bool ended_well(pid_t child) {
    int outcome = 0;
    return waitpid(child, &outcome, 0) == child &&
           (outcome == 0 || (WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGKILL));
}

int main(int argc, char **argv) {
    require(argc >= 3, "usage: soak DIRECTORY OPERATIONS [upkeep]");
    total = strtoull(argv[2], NULL, 10);
    upkeep = argc > 3;
    size_t keys = (total / OPERATIONS_A_KEY) + 1;
    size_t count = WORKERS + (upkeep ? 2 : 0);
    shared = mmap(NULL, sizeof *shared + (keys * sizeof *shared->answers), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED && plankey_cache_open(argv[1], NULL, &cache) == PLANKEY_OK,
            "cannot start");

    pid_t workers[WORKERS + 2];
    uint64_t kills = 0;
    bool good = true;
    for (size_t i = 0; i < count; i++) {
        workers[i] = start(i);
    }
    for (; good && shared->operations < total; kills++) {
        size_t victim = pk_random() % count;
        pk_sleep(0.005);
        kill(workers[victim], SIGKILL);
        good = ended_well(workers[victim]);
        workers[victim] = start(victim);
    }
    uint64_t operations = atomic_exchange(&shared->operations, total);
    for (size_t i = 0; i < count; i++) {
        good = ended_well(workers[i]) && good;
    }
    require(good, "a worker failed");
    printf("%" PRIu64 " operations, %" PRIu64 " hits, %" PRIu64 " stored, %" PRIu64 " kills\n",
           operations, shared->hits, shared->stored, kills);
    for (uint64_t number = 0; number < keys; number++) {
        operate(number, 2);
    }
    verify(false);
    require(shared->hits > 0 && shared->stored > 0, "nothing was tested");
    plankey_cache_close(cache);
    return EXIT_SUCCESS;
}
