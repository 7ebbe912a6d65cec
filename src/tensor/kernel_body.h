/* What every kernel shares, compiled once for each. The file that includes this first defines
 *
 *   TARGET                  the attributes of a function that may use its instructions
 *   clmul_low, clmul_high   the carry-less product of two low halves, and of two high halves
 *   OWN_ADD_LINES           if it goes on to define add_lines with wider vectors
 *
 * and then calls sum_rows. */
#include "tensor/kernel.h"

#define INLINE static inline __attribute__((always_inline)) TARGET

/* How far ahead to ask for memory. The CPU's own prefetcher stops at each page and each gap. */
enum { LINE = 64, AHEAD = 4096 };

__extension__ typedef unsigned __int128 uint128;

/* A sum of 256-bit products, as the three terms of Karatsuba's method. Reducing it once for many
 * products leaves three multiplications a block. */
typedef struct products {
    pk_gf low;
    pk_gf mixed;
    pk_gf high;
} products;

INLINE pk_gf load(const uint8_t *data) {
    pk_gf block;
    memcpy(&block, data, sizeof block);
    return block;
}

INLINE pk_gf fold(pk_gf a) {
    return a ^ (pk_gf){a[1], a[0]};
}

INLINE void add_product(products *sum, pk_gf a, pk_gf a_folded, pk_gf b, pk_gf b_folded) {
    sum->low ^= clmul_low(a, b);
    sum->mixed ^= clmul_low(a_folded, b_folded);
    sum->high ^= clmul_high(a, b);
}

INLINE pk_gf reduce(products sum) {
    const pk_gf x128 = {0x87, 0x87}; /* x^7 + x^2 + x + 1 */
    pk_gf middle = sum.mixed ^ sum.low ^ sum.high ^ clmul_high(sum.high, x128);
    return sum.low ^ clmul_low(sum.high, x128) ^ (pk_gf) { 0, middle[0] } ^
           clmul_high(middle, x128);
}

INLINE pk_gf multiply(pk_gf a, pk_gf b) {
    products product = {{0}, {0}, {0}};
    add_product(&product, a, fold(a), b, fold(b));
    return reduce(product);
}

INLINE void add_block(products *sum, const pk_powers *powers, size_t index, pk_gf block) {
    add_product(sum, block, fold(block), powers->key[index], powers->folded[index]);
}

/* The address may lie outside the tensor, where pointer arithmetic is not defined. */
INLINE void prefetch(const uint8_t *data, ptrdiff_t distance) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)data + (uintptr_t)distance));
}

/* Adds lines of 64 bytes, whose first block is at `index` in its page, and prefetches what lies
 * `ahead` bytes from each. */
INLINE void add_lines(products *sum, const pk_powers *powers, size_t index, const uint8_t *data,
                      size_t lines, ptrdiff_t ahead);

#ifndef OWN_ADD_LINES
INLINE void add_lines(products *sum, const pk_powers *powers, size_t index, const uint8_t *data,
                      size_t lines, ptrdiff_t ahead) {
    for (; lines; lines--, index++, data += PK_BLOCK) {
        prefetch(data, ahead);
        /* A second load folds a block without the port that multiplies, but reads past it. */
        for (size_t i = 1; i < LINE / PK_BLOCK; i++, index++, data += PK_BLOCK) {
            pk_gf block = load(data);
            add_product(sum, block, block ^ load(data + 8), powers->key[index],
                        powers->folded[index]);
        }
        add_block(sum, powers, index, load(data));
    }
}
#endif

/* A block that holds `size` bytes, from 1 to 15, at `offset`, and zeros around them. */
INLINE pk_gf load_part(const uint8_t *data, size_t size, size_t offset) {
    uint128 bits = 0;
    /* Two loads that may overlap cover every size without a loop. */
    if (size >= 8) {
        uint64_t ends[2];
        memcpy(&ends[0], data, 8);
        memcpy(&ends[1], data + size - 8, 8);
        bits = ends[0] | (uint128)ends[1] << (8 * (size - 8));
    } else if (size >= 4) {
        uint32_t ends[2];
        memcpy(&ends[0], data, 4);
        memcpy(&ends[1], data + size - 4, 4);
        bits = ends[0] | (uint64_t)ends[1] << (8 * (size - 4));
    } else {
        bits = data[0] | (uint32_t)data[size / 2] << (8 * (size / 2)) |
               (uint32_t)data[size - 1] << (8 * (size - 1));
    }
    bits <<= 8 * offset;
    return (pk_gf){(uint64_t)bits, (uint64_t)(bits >> 64)};
}

/* Adds `size` bytes that lie at `offset` in one page. */
INLINE void add_bytes(products *sum, const pk_powers *powers, size_t offset, const uint8_t *data,
                      size_t size, ptrdiff_t ahead) {
    size_t index = offset / PK_BLOCK;
    size_t skip = offset % PK_BLOCK;
    if (skip) {
        size_t head = pk_smaller(size, PK_BLOCK - skip);
        add_block(sum, powers, index++, load_part(data, head, skip));
        data += head;
        size -= head;
    }
    size_t done = size - (size % LINE);
    add_lines(sum, powers, index, data, done / LINE, ahead);
    if (done == size) {
        return;
    }
    prefetch(data + done, ahead);
    for (; size - done >= PK_BLOCK; done += PK_BLOCK) {
        add_block(sum, powers, index + (done / PK_BLOCK), load(data + done));
    }
    if (done < size) {
        add_block(sum, powers, index + (done / PK_BLOCK), load_part(data + done, size - done, 0));
    }
}

/* The sum so far, in three stages, so that a power of H is applied once for all that shares it. */
typedef struct stages {
    uint64_t page;
    products in_page;
    products in_group; /* of 256 pages */
    pk_gf total;
} stages;

INLINE void close_page(stages *sum, const pk_powers *powers) {
    pk_gf value = reduce(sum->in_page);
    pk_gf weight = powers->weight[0][sum->page % 256];
    add_product(&sum->in_group, value, fold(value), weight, fold(weight));
    sum->in_page = (products){{0}, {0}, {0}};
}

INLINE void close_group(stages *sum, const pk_powers *powers) {
    pk_gf value = reduce(sum->in_group);
    size_t level = 1;
    for (uint64_t digits = sum->page / 256; digits; digits /= 256) {
        value = multiply(value, powers->weight[level++][digits % 256]);
    }
    sum->total ^= value;
    sum->in_group = (products){{0}, {0}, {0}};
}

INLINE pk_gf sum_rows(const pk_rows *rows, uint64_t position, uint64_t pitch) {
    const pk_powers *powers = pk_powers_get();
    stages sum = {.page = position / PK_PAGE};
    ptrdiff_t ahead = AHEAD;
    if (rows->count > 1 && rows->size < AHEAD) {
        ahead = rows->stride * (ptrdiff_t)(AHEAD / (rows->size < LINE ? LINE : rows->size));
    }
    for (size_t row = 0; row < rows->count; row++, position += pitch) {
        const uint8_t *data = pk_row(rows, row);
        /* A row that starts within a cache line ends in one more than add_lines asks for. */
        prefetch(data, ahead + (ptrdiff_t)rows->size - 1);
        for (size_t done = 0, size = 0; done < rows->size; done += size) {
            uint64_t page = (position + done) / PK_PAGE;
            size_t offset = (position + done) % PK_PAGE;
            if (page != sum.page) {
                close_page(&sum, powers);
                if (page / 256 != sum.page / 256) {
                    close_group(&sum, powers);
                }
                sum.page = page;
            }
            size = pk_smaller(rows->size - done, PK_PAGE - offset);
            add_bytes(&sum.in_page, powers, offset, data + done, size, ahead);
        }
    }
    close_page(&sum, powers);
    close_group(&sum, powers);
    return sum.total;
}
