/* The fingerprint's sum, over j, of block j times H^(j+1) in GF(2^128), for each kind of CPU. */
#ifndef PK_TENSOR_KERNEL_H
#define PK_TENSOR_KERNEL_H

#include "tensor/rows.h"

#if defined(__x86_64__)
#define PK_KERNEL_X86
#elif defined(__aarch64__) && defined(__linux__)
#define PK_KERNEL_ARM
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || !defined(__SIZEOF_INT128__)
#error "plankey needs a 64-bit little-endian CPU"
#endif

/* An element of the field: its low half, then its high half. Addition is XOR. */
typedef uint64_t pk_gf __attribute__((vector_size(16)));

enum { PK_BLOCK = 16, PK_PAGE_BLOCKS = 256, PK_PAGE = PK_BLOCK * PK_PAGE_BLOCKS, PK_LEVELS = 7 };

/* A block's power of H is the product of one key, for its place in its 4 KiB page, and one weight
 * for each byte of the page's number. */
typedef struct pk_powers {
    _Alignas(64) pk_gf key[PK_PAGE_BLOCKS]; /* H^(i+1) */
    pk_gf folded[PK_PAGE_BLOCKS];           /* the XOR of a key's halves, for Karatsuba's method */
    pk_gf weight[PK_LEVELS][256];           /* H^(i * 256^(level+1)) */
} pk_powers;

const pk_powers *pk_powers_get(void);

/* The sum of `rows`, which start at byte `position` of the whole tensor, `pitch` bytes apart. */
typedef pk_gf pk_kernel_sum(const pk_rows *rows, uint64_t position, uint64_t pitch);

pk_kernel_sum pk_sum_portable, pk_sum_pclmul, pk_sum_vpclmul, pk_sum_pmull;
pk_gf pk_gf_multiply(pk_gf a, pk_gf b);

typedef struct pk_kernel {
    const char *name;
    pk_kernel_sum *sum;
} pk_kernel;

/* The kernels that this CPU can run, from the fastest to the portable one; then NULL. */
const pk_kernel *pk_kernel_at(size_t index);

#endif
