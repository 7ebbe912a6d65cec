/* Puts the members of a map or set in canonical order. */
#ifndef PK_CANON_SORT_H
#define PK_CANON_SORT_H

#include "base/buffer.h"

#include <endian.h>

/* A member is an entry of a map, or an item of a set, which is its own key. The eight bytes that
 * follow its key must be readable. */
typedef struct pk_member {
    uint64_t word;       /* from pk_member_word; it decides most comparisons */
    const uint8_t *data; /* the encoded key, and then the value if there is one */
    uint32_t key_size;
    uint32_t size; /* of both; the sort never reads it */
} pk_member;

/* The first eight bytes of the key, as a big-endian number. A short key is padded with
 * zeros, which keeps the order, since no encoded value is the start of another. */
static inline uint64_t pk_member_word(const pk_member *member) {
    uint64_t word = 0;
    size_t left = member->key_size;
    memcpy(&word, member->data, sizeof word);
    word = be64toh(word);
    return left < sizeof word ? word & ~(UINT64_MAX >> (8 * left)) : word;
}

static inline int pk_member_compare(const pk_member *a, const pk_member *b) {
    if (a->word != b->word) {
        return a->word < b->word ? -1 : 1;
    }
    return memcmp(a->data, b->data, a->key_size < b->key_size ? a->key_size : b->key_size);
}

void pk_members_sort(pk_member *members, size_t count);

#endif
