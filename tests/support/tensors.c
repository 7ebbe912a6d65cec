#include "support/tensors.h"

#include "support/suite.h"

#include <stdlib.h>

__extension__ typedef unsigned __int128 uint128;

int64_t random_below(uint64_t *state, int64_t count) {
    return (int64_t)((next_random(state) >> 16) % (uint64_t)count);
}

uint8_t *random_bytes(uint64_t *state, size_t size) {
    uint8_t *bytes = malloc(size ? size : 1);
    if (!bytes) {
        abort();
    }
    for (size_t i = 0; i < size; i++) {
        bytes[i] = (uint8_t)(next_random(state) >> 56);
    }
    return bytes;
}

dense dense_random(uint64_t *state) {
    static const char *const dtypes[] = {"uint8", "bfloat16", "float32", "int64", "complex128"};
    static const int64_t longest[] = {0, 1500, 48, 12, 6};
    int64_t kind = random_below(state, 5);
    dense made = {.dtype = dtypes[kind], .item_size = INT64_C(1) << kind};
    made.ndim = (size_t)random_below(state, TEST_DIMS + 1);
    made.bytes = (size_t)made.item_size;
    for (size_t i = 0; i < made.ndim; i++) {
        made.shape[i] = random_below(state, 50) ? 1 + random_below(state, longest[made.ndim]) : 0;
        made.bytes *= (size_t)made.shape[i];
    }
    made.data = random_bytes(state, made.bytes);
    return made;
}

/* Chooses the strides, and returns the offset of the first element in `memory`. */
static int64_t arrange(scattered *out, const dense *whole, uint64_t *state) {
    size_t order[TEST_DIMS] = {0, 1, 2, 3};
    bool plain = random_below(state, 2);
    for (size_t i = 1; !plain && i < whole->ndim; i++) {
        size_t other = (size_t)random_below(state, (int64_t)i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    int64_t start = random_below(state, 16);
    int64_t first = start;
    int64_t extent = whole->item_size;
    for (size_t i = whole->ndim; i--;) {
        size_t dim = order[i];
        int64_t stride = extent + (random_below(state, 3) ? 0 : random_below(state, 9));
        int64_t reach = out->shape[dim] ? (out->shape[dim] - 1) * stride : 0;
        bool reversed = !plain && random_below(state, 4) == 0;
        out->strides[dim] = reversed ? -stride : stride;
        first += reversed ? reach : 0;
        extent += reach;
    }
    out->memory = random_bytes(state, (size_t)(start + extent));
    return first;
}

void scatter(scattered *out, const dense *whole, const int64_t *offset, const int64_t *size,
             uint64_t *state) {
    int64_t count = 1;
    for (size_t i = 0; i < whole->ndim; i++) {
        out->shape[i] = size[i];
        count *= size[i];
    }
    int64_t first = arrange(out, whole, state);
    for (int64_t element = 0; element < count; element++) {
        int64_t from = 0;
        int64_t to = first;
        int64_t step = whole->item_size;
        for (int64_t rest = element, i = (int64_t)whole->ndim; i--; rest /= size[i]) {
            from += (offset[i] + (rest % size[i])) * step;
            to += rest % size[i] * out->strides[i];
            step *= whole->shape[i];
        }
        memcpy(out->memory + to, whole->data + from, (size_t)whole->item_size);
    }
    out->tensor = (plankey_tensor){sizeof out->tensor, whole->dtype, whole->ndim,
                                   out->shape,         out->strides, out->memory + first};
}

static uint128 times(uint128 a, uint128 b) {
    uint128 product = 0;
    for (; b; b >>= 1) {
        product ^= a * (b & 1);
        a = a << 1 ^ ((a >> 127) * 0x87);
    }
    return product;
}

void reference_sum(uint8_t sum[16], uint64_t position, const uint8_t *data, size_t size) {
    const uint128 h = (uint128)0x060029f2c95761d0 << 64 | 0x15b2c5b361e640d1;
    uint128 total = 0;
    for (size_t i = size; i--;) {
        total ^= (uint128)data[i] << (8 * ((position + i) % 16));
        if (i == 0 || (position + i) % 16 == 0) {
            total = times(total, h);
        }
    }
    uint128 square = h;
    for (uint64_t exponent = position / 16; exponent; exponent /= 2) {
        total = exponent % 2 ? times(total, square) : total;
        square = times(square, square);
    }
    for (size_t i = 0; i < 16; i++) {
        sum[i] ^= (uint8_t)(total >> (8 * i));
    }
}
