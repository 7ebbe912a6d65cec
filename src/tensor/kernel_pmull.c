/* The kernel for 64-bit Arm CPUs with PMULL. */
#include "tensor/kernel.h"

#ifdef PK_KERNEL_ARM

#define TARGET

/* In assembly, since compilers disagree on how one function may turn the intrinsics on. */
static inline pk_gf clmul_low(pk_gf a, pk_gf b) {
    pk_gf product;
    __asm__(".arch_extension aes\n\tpmull %0.1q, %1.1d, %2.1d" : "=w"(product) : "w"(a), "w"(b));
    return product;
}

static inline pk_gf clmul_high(pk_gf a, pk_gf b) {
    pk_gf product;
    __asm__(".arch_extension aes\n\tpmull2 %0.1q, %1.2d, %2.2d" : "=w"(product) : "w"(a), "w"(b));
    return product;
}

#include "tensor/kernel_body.h"

pk_gf pk_sum_pmull(const pk_rows *rows, uint64_t position, uint64_t pitch) {
    return sum_rows(rows, position, pitch);
}
#endif
