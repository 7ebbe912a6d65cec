/* A list of distinct names, with look-up by name. */
#ifndef PK_KEY_NAMES_H
#define PK_KEY_NAMES_H

#include "base/buffer.h"

#define PK_NOT_FOUND SIZE_MAX

/* All zeros is an empty list. */
typedef struct pk_names {
    pk_buffer text; /* the names, each followed by NUL */
    pk_buffer ends; /* size_t: where each name ends in `text` */
    size_t *slots;  /* a hash table, in which each slot has a name's index plus one, or 0 */
    size_t slot_count;
} pk_names;

static inline size_t pk_names_count(const pk_names *names) {
    return PK_LENGTH(&names->ends, size_t);
}

/* The name at `index`, in the order in which they were added. NUL follows it. */
pk_span pk_names_get(const pk_names *names, size_t index);

/* The name's index, or PK_NOT_FOUND. */
size_t pk_names_find(const pk_names *names, pk_span name);

/* Appends a name; PLANKEY_EXISTS, with no error set, if it is there already. */
plankey_status pk_names_add(pk_names *names, pk_span name);

/* Fills `out` with a pk_span for each name, in the order of their bytes. */
void pk_names_sorted(const pk_names *names, pk_buffer *out);

void pk_names_free(pk_names *names);

#endif
