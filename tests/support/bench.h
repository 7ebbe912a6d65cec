/* Benchmarks report ratios, from timings taken in turns so that both sides meet the same noise. */
#ifndef TESTS_SUPPORT_BENCH_H
#define TESTS_SUPPORT_BENCH_H

#include <plankey/base.h>

typedef struct bench_side {
    void (*run)(void *user);
    void *user;
    double seconds; /* the median for one run, once measured */
} bench_side;

/* Times `rounds` batches of `batch` runs of each side. */
void bench_pair(bench_side *a, bench_side *b, size_t rounds, size_t batch);

/* Prints a line with both times, a / b, and whether that meets the target. */
void bench_at_least(const char *what, double a, double b, double target);
void bench_at_most(const char *what, double a, double b, double target);

/* Exits with the library's message unless `status` is PLANKEY_OK. */
void bench_require(plankey_status status);

#endif
