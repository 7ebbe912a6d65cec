/* The kernel for any CPU, and the powers that every kernel uses. */
#include "tensor/kernel.h"

#include <pthread.h>

#define TARGET

/* Integer products stand in for carry-less ones: with only every fifth bit of each factor kept, at
 * most 13 ones meet in a place, and their carries die out before the next place that counts.
 * Inlined into the unrolled kernel, it would take longer to compile than the whole library. */
__attribute__((noinline)) static pk_gf clmul(uint64_t a, uint64_t b) {
    const uint64_t fifths = 0x1084210842108421;
    pk_gf product = {0, 0};
    for (unsigned place = 0; place < 5; place++) {
        __extension__ unsigned __int128 sum = 0;
        for (unsigned i = 0; i < 5; i++) {
            __extension__ unsigned __int128 part = a & fifths << i;
            sum ^= part * (b & fifths << ((place + 5 - i) % 5));
        }
        product |= (pk_gf){(uint64_t)sum & fifths << place,
                           (uint64_t)(sum >> 64) & fifths << ((place + 1) % 5)};
    }
    return product;
}

static inline pk_gf clmul_low(pk_gf a, pk_gf b) {
    return clmul(a[0], b[0]);
}

static inline pk_gf clmul_high(pk_gf a, pk_gf b) {
    return clmul(a[1], b[1]);
}

#include "tensor/kernel_body.h"

pk_gf pk_sum_portable(const pk_rows *rows, uint64_t position, uint64_t pitch) {
    return sum_rows(rows, position, pitch);
}

pk_gf pk_gf_multiply(pk_gf a, pk_gf b) {
    return multiply(a, b);
}

static pk_powers powers;

static void fill_powers(void) {
    /* The first 16 bytes of the SHA-256 of "fingerprint/1". Its order is 2^128 - 1. */
    const pk_gf h = {0x15b2c5b361e640d1, 0x060029f2c95761d0};
    pk_gf power = {1, 0};
    for (size_t i = 0; i < PK_PAGE_BLOCKS; i++) {
        power = pk_gf_multiply(power, h);
        powers.key[i] = power;
        powers.folded[i] = (pk_gf){power[0] ^ power[1], 0};
    }
    for (size_t level = 0; level < PK_LEVELS; level++) {
        pk_gf step = power;
        power = (pk_gf){1, 0};
        for (size_t i = 0; i < PK_COUNT(powers.weight[level]); i++) {
            powers.weight[level][i] = power;
            power = pk_gf_multiply(power, step);
        }
    }
}

const pk_powers *pk_powers_get(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_powers);
    return &powers;
}
