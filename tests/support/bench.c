#include "support/bench.h"

#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void bench_pair(bench_side *a, bench_side *b, size_t rounds, size_t batch) {
    bench_side *sides[] = {a, b};
    double *times = calloc(2 * rounds, sizeof *times);
    if (!times) {
        abort();
    }
    for (size_t turn = 0; turn < 2 * rounds; turn++) {
        const bench_side *side = sides[turn % 2];
        double start = pk_clock();
        for (size_t i = 0; i < batch; i++) {
            side->run(side->user);
        }
        times[(turn % 2 * rounds) + (turn / 2)] = (pk_clock() - start) / (double)batch;
    }
    for (size_t i = 0; i < 2; i++) {
        qsort(times + (i * rounds), rounds, sizeof *times, compare_times);
        sides[i]->seconds = times[(i * rounds) + (rounds / 2)];
    }
    free(times);
}

static void report(const char *what, double a, double b, const char *bound, double target,
                   bool met) {
    printf("%s: %.4g ms / %.4g ms = %.2fx (target %s %gx: %s)\n", what, a * 1e3, b * 1e3, a / b,
           bound, target, met ? "met" : "MISSED");
    fflush(stdout);
}

void bench_at_least(const char *what, double a, double b, double target) {
    report(what, a, b, "at least", target, a / b >= target);
}

void bench_at_most(const char *what, double a, double b, double target) {
    report(what, a, b, "at most", target, a / b <= target);
}

void bench_require(plankey_status status) {
    if (status != PLANKEY_OK) {
        fprintf(stderr, "status %d: %s\n", status, plankey_error_message());
        exit(EXIT_FAILURE);
    }
}
