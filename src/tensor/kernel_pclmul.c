/* The kernel for x86-64 CPUs with PCLMUL. */
#include "tensor/kernel.h"

#ifdef PK_KERNEL_X86
#include <immintrin.h>

#define TARGET __attribute__((target("pclmul")))
#define clmul_low(a, b) ((pk_gf)_mm_clmulepi64_si128((__m128i)(a), (__m128i)(b), 0x00))
#define clmul_high(a, b) ((pk_gf)_mm_clmulepi64_si128((__m128i)(a), (__m128i)(b), 0x11))

#include "tensor/kernel_body.h"

TARGET pk_gf pk_sum_pclmul(const pk_rows *rows, uint64_t position, uint64_t pitch) {
    return sum_rows(rows, position, pitch);
}
#endif
