/* Amounts are sizes in bytes, each under a name: the budgets of a general context, and the usage of
 * a general plan. */
#ifndef PK_CONTEXT_AMOUNTS_H
#define PK_CONTEXT_AMOUNTS_H

#include "context/sizes.h"
#include "key/names.h"

/* All zeros is an empty list. */
typedef struct pk_amounts {
    pk_names names;
    pk_buffer sizes; /* int64_t */
} pk_amounts;

static inline size_t pk_amounts_count(const pk_amounts *amounts) {
    return PK_LENGTH(&amounts->sizes, int64_t);
}

static inline int64_t pk_amounts_size(const pk_amounts *amounts, size_t index) {
    return PK_ITEMS(&amounts->sizes, int64_t)[index];
}

/* The size under `name`, or -1 if there is none. */
int64_t pk_amounts_find(const pk_amounts *amounts, pk_span name);

/* Adds an amount, or replaces the one of its name. `path` is that of the whole map, for errors. */
plankey_status pk_amounts_set(pk_amounts *amounts, pk_span name, int64_t size, const pk_path *path);

/* Adds each entry of `map`, which may be NULL. With `rounded`, its sizes are memory steps, as in
 * canonical bytes. */
plankey_status pk_amounts_read(pk_amounts *amounts, const msgpack_object *map, const pk_path *path,
                               bool rounded);

/* Writes them as a map; with `rounded`, in memory steps. */
void pk_amounts_write(plankey_writer *writer, const pk_amounts *amounts, bool rounded);
void pk_amounts_free(pk_amounts *amounts);

#endif
