/* Random strided tensors, and the fingerprint's sum worked out bit by bit. */
#ifndef TESTS_SUPPORT_TENSORS_H
#define TESTS_SUPPORT_TENSORS_H

#include <plankey/tensor.h>

enum { TEST_DIMS = 4 };

/* A number from 0 to `count` - 1. */
int64_t random_below(uint64_t *state, int64_t count);

/* The caller frees them. */
uint8_t *random_bytes(uint64_t *state, size_t size);

/* A row-major tensor with random contents. */
typedef struct dense {
    const char *dtype;
    int64_t item_size;
    size_t ndim;
    int64_t shape[TEST_DIMS];
    size_t bytes;
    uint8_t *data;
} dense;

dense dense_random(uint64_t *state);

/* A copy of a box, with its dimensions in any order, padded, reversed and misaligned at random. */
typedef struct scattered {
    plankey_tensor tensor;
    int64_t shape[TEST_DIMS];
    int64_t strides[TEST_DIMS];
    uint8_t *memory; /* for the caller to free */
} scattered;

void scatter(scattered *out, const dense *whole, const int64_t *offset, const int64_t *size,
             uint64_t *state);

/* XORs into `sum` the share of `size` bytes that lie at `position` in a tensor. */
void reference_sum(uint8_t sum[16], uint64_t position, const uint8_t *data, size_t size);

#endif
