#include "tensor/kernel.h"

#include <pthread.h>

#ifdef PK_KERNEL_ARM
#include <sys/auxv.h>
#endif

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

/* Each kernel needs all that the next one does, so a CPU can run those from some index on. */
static const pk_kernel kernels[] = {
#if defined(PK_KERNEL_X86)
    {"VPCLMULQDQ", pk_sum_vpclmul},
    {"PCLMUL", pk_sum_pclmul},
#elif defined(PK_KERNEL_ARM)
    {"PMULL", pk_sum_pmull},
#endif
    {"portable", pk_sum_portable},
};

static size_t first_usable(void) {
#if defined(PK_KERNEL_X86)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("pclmul")) {
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq") ? 0 : 1;
    }
#elif defined(PK_KERNEL_ARM)
    if (getauxval(AT_HWCAP) & HWCAP_PMULL) {
        return 0;
    }
#endif
    return PK_COUNT(kernels) - 1;
}

const pk_kernel *pk_kernel_at(size_t index) {
    index += first_usable();
    return index < PK_COUNT(kernels) ? &kernels[index] : NULL;
}
