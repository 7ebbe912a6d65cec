#include "tensor/kernel.h"

#ifdef PK_KERNEL_ARM
#include <sys/auxv.h>
#endif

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
