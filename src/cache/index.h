/* Index lists, which find entries that resemble each other without listing the cache.
 *
 * An entry's header names the lists that it belongs on, and each list has the last few entries that
 * named it. A list is stored as entries, so it is signed, verified and evicted like any other. It
 * is only a hint: it may name entries that are gone, and of several writers at once some may be
 * left out.
 */
#ifndef PK_CACHE_INDEX_H
#define PK_CACHE_INDEX_H

#include "cache/objects.h"

enum { PK_LIST_ID_SIZE = 8 };

/* What a list says of one entry. */
typedef struct pk_index_item {
    plankey_key key;
    plankey_key plan; /* the same, or the key that a request leads to */
    pk_span digests;
} pk_index_item;

/* Puts a stored entry on each of its lists. A failure only costs an explanation. */
void pk_index_add(plankey_cache *cache, const pk_entry *entry);

/* Visits the items of one list, the newest first. A list that is absent or damaged has none. */
plankey_status pk_index_visit(plankey_cache *cache, const uint8_t id[PK_LIST_ID_SIZE],
                              plankey_status (*visit)(void *user, const pk_index_item *item),
                              void *user);

#endif
