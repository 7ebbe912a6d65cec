/* From a URL or path to a store. */
#ifndef PK_STORE_OPEN_H
#define PK_STORE_OPEN_H

#include "store/store.h"

/* Opens a URL whose scheme the library does not know, without contacting anything. */
typedef struct pk_store_opener {
    plankey_status (*open)(const char *url, pk_store *out);

    /* Polled while any call waits for a Redis server; true ends the wait. May be NULL. */
    bool (*interrupted)(void *unused);
} pk_store_opener;

/* `url` NULL means the default cache, and `opener` may be NULL. Appends the store's location,
 * without credentials, to `location`. */
plankey_status pk_store_open(const char *url, const pk_store_opener *opener, pk_store *out,
                             pk_buffer *location);

#endif
