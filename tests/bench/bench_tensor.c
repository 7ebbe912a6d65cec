/* The fingerprint and the tensor digests against one thread's bare read and SHA-256, on 256 MiB. */
#include "base/spread.h"
#include "support/bench.h"
#include "tensor/kernel.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 256 << 20, ROUNDS = 9 };

static uint8_t *memory;

/* A matrix of float32, as boxes of equal width. */
typedef struct matrix {
    int64_t columns;
    int64_t width;
    bool views; /* of one matrix, as opposed to each box packed by itself, as a rank holds it */
} matrix;

static void sha256(void *unused) {
    plankey_key key;
    (void)unused;
    bench_require(plankey_key_of_bytes(memory, SIZE, &key));
}

/* Loads every byte in order, and does as little as it can with them. */
static void bare_read(void *unused) {
    static volatile uint64_t kept;
    pk_gf sums[4] = {{0}, {0}, {0}, {0}};
    (void)unused;
    for (size_t at = 0; at < SIZE; at += sizeof sums) {
        for (size_t i = 0; i < PK_COUNT(sums); i++) {
            pk_gf block;
            memcpy(&block, memory + at + (i * sizeof block), sizeof block);
            sums[i] ^= block;
        }
    }
    pk_gf all = sums[0] ^ sums[1] ^ sums[2] ^ sums[3];
    kept = kept ^ all[0] ^ all[1];
}

static void fingerprint(void *user) {
    const matrix *whole = user;
    const int64_t rows = SIZE / 4 / whole->columns;
    const int64_t strides[] = {4 * whole->columns, 4};
    plankey_fingerprint *sum = NULL;
    char hex[PLANKEY_HEX_SIZE];
    bench_require(plankey_fingerprint_new(0, &sum));
    for (int64_t left = 0; left < whole->columns; left += whole->width) {
        plankey_tensor box = {.size = sizeof box,
                              .dtype = "float32",
                              .ndim = 2,
                              .shape = (int64_t[]){rows, whole->width},
                              .strides = whole->views ? strides : NULL,
                              .data = memory + (4 * left * (whole->views ? 1 : rows))};
        bench_require(plankey_fingerprint_add(sum, "w", &box, (int64_t[]){rows, whole->columns},
                                              (int64_t[]){0, left}));
    }
    bench_require(plankey_fingerprint_finish(sum, hex, NULL));
    plankey_fingerprint_free(sum);
}

static void xxh128(void *strides) {
    uint8_t digest[16];
    plankey_tensor square = {sizeof square, "float32", 2, (int64_t[]){8192, 8192}, strides, memory};
    bench_require(plankey_tensor_xxh128(&square, digest));
}

static void portable(void *unused) {
    (void)unused;
    pk_sum_portable(&(pk_rows){memory, SIZE, 1, 0}, 0, 0);
}

/* A target of 0 is none. */
static void measure(const char *what, void (*run)(void *), void *user, double target) {
    char title[128];
    bench_side bare = {sha256, NULL, 0};
    bench_side ours = {run, user, 0};
    bench_pair(&bare, &ours, ROUNDS, 1);
    snprintf(title, sizeof title, "SHA-256 / %s", what);
    if (target > 0) {
        bench_at_least(title, bare.seconds, ours.seconds, target);
    } else {
        printf("%s: %.4g ms / %.4g ms = %.2fx\n", title, bare.seconds * 1e3, ours.seconds * 1e3,
               bare.seconds / ours.seconds);
    }
}

static void measure_against_read(const char *title, matrix whole, double target) {
    bench_side bare = {bare_read, NULL, 0};
    bench_side ours = {fingerprint, &whole, 0};
    bench_pair(&bare, &ours, 3 * (size_t)ROUNDS, 1);
    bench_at_least(title, bare.seconds, ours.seconds, target);
}

int main(void) {
    const char *kernel = pk_kernel_at(0)->name;
    memory = malloc(SIZE);
    if (!memory) {
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < SIZE; i++) {
        memory[i] = (uint8_t)(i * 2654435761U >> 24);
    }
    printf("The fingerprint's kernel is %s, on %zu threads.\n", kernel, pk_thread_count());
    measure_against_read("a bare read / fingerprint", (matrix){512, 512, false}, 0.8);
    measure_against_read("a bare read / fingerprint, 256-byte column views",
                         (matrix){512, 64, true}, 0.4);
    measure("fingerprint", fingerprint, &(matrix){512, 512, false},
            strcmp(kernel, "VPCLMULQDQ") == 0 ? 8 : 3);
    measure("fingerprint, 256-byte column shards", fingerprint, &(matrix){512, 64, false}, 3);
    measure("fingerprint, 256-byte column views", fingerprint, &(matrix){512, 64, true}, 3);
    measure("fingerprint, 100-byte column shards", fingerprint, &(matrix){125, 25, false}, 0);
    measure("fingerprint, portable kernel", portable, NULL, 0);
    measure("XXH3-128 digest", xxh128, NULL, 0);
    measure("XXH3-128 digest, transposed", xxh128, (int64_t[]){4, INT64_C(4) * 8192}, 0);
    free(memory);
    return EXIT_SUCCESS;
}
