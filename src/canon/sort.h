/* Puts the members of a map or set in canonical order. */
#ifndef PK_CANON_SORT_H
#define PK_CANON_SORT_H

#include "base/buffer.h"

#include <endian.h>

/* A map's entry or a set's item. Eight bytes past its key must be readable. */
typedef struct pk_member {
    uint64_t word; /* eight bytes of the key, which decide most comparisons */
    const uint8_t *data;
    uint32_t key_size;
    uint32_t size; /* with the value. Sorting only zeroes it, for a repeat of the key before */
} pk_member;

/* The key from `offset` on, as a number. No encoded value starts another, so zeros can pad it. */
static inline uint64_t pk_member_word(const pk_member *member, size_t offset) {
    uint64_t word = 0;
    size_t left = member->key_size - offset;
    memcpy(&word, member->data + offset, sizeof word);
    word = be64toh(word);
    return left < sizeof word ? word & ~(UINT64_MAX >> (8 * left)) : word;
}

static inline int pk_member_compare(const pk_member *a, const pk_member *b) {
    if (a->word != b->word) {
        return a->word < b->word ? -1 : 1;
    }
    return memcmp(a->data, b->data, a->key_size < b->key_size ? a->key_size : b->key_size);
}

/* Each member's word starts its key. `spare` has room for `count` members. */
void pk_members_sort(pk_member *members, pk_member *spare, size_t count);

#endif
