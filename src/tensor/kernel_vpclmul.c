/* The kernel for x86-64 CPUs with VPCLMULQDQ. It keeps to 256 bits, which all of them have. */
#include "tensor/kernel.h"

#ifdef PK_KERNEL_X86
#include <immintrin.h>

#define TARGET __attribute__((target("pclmul,avx2,vpclmulqdq")))
#define clmul_low(a, b) ((pk_gf)_mm_clmulepi64_si128((__m128i)(a), (__m128i)(b), 0x00))
#define clmul_high(a, b) ((pk_gf)_mm_clmulepi64_si128((__m128i)(a), (__m128i)(b), 0x11))
#define OWN_ADD_LINES

#include "tensor/kernel_body.h"

INLINE __m256i load_pair(const void *data) {
    return _mm256_loadu_si256(data);
}

INLINE pk_gf sum_pair(__m256i pair) {
    return (pk_gf)(_mm256_castsi256_si128(pair) ^ _mm256_extracti128_si256(pair, 1));
}

INLINE void add_lines(products *sum, const pk_powers *powers, size_t index, const uint8_t *data,
                      size_t lines, ptrdiff_t ahead) {
    __m256i low = _mm256_setzero_si256();
    __m256i mixed = low;
    __m256i high = low;
    for (; lines; lines--) {
        prefetch(data, ahead);
        for (size_t i = 0; i < LINE / sizeof(__m256i); i++, index += 2, data += sizeof(__m256i)) {
            __m256i blocks = load_pair(data);
            __m256i folded = blocks ^ _mm256_shuffle_epi32(blocks, 0x4e);
            __m256i keys = load_pair(&powers->key[index]);
            low ^= _mm256_clmulepi64_epi128(blocks, keys, 0x00);
            mixed ^= _mm256_clmulepi64_epi128(folded, load_pair(&powers->folded[index]), 0x00);
            high ^= _mm256_clmulepi64_epi128(blocks, keys, 0x11);
        }
    }
    sum->low ^= sum_pair(low);
    sum->mixed ^= sum_pair(mixed);
    sum->high ^= sum_pair(high);
}

TARGET pk_gf pk_sum_vpclmul(const pk_rows *rows, uint64_t position, uint64_t pitch) {
    return sum_rows(rows, position, pitch);
}
#endif
