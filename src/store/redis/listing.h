/* Listing a Redis store's objects, with their sizes and last uses. */
#ifndef PK_STORE_REDIS_LISTING_H
#define PK_STORE_REDIS_LISTING_H

#include <plankey/store.h>

/* Beside each object, a key with this suffix holds the time of its last use. Redis's own idle time
 * will not serve: any read resets it, even that of a listing, and so may a restart. */
#define PK_REDIS_USED ":used"

/* The store's `list`, for a pk_redis_client. */
plankey_status pk_redis_list(void *client, const char *prefix, const plankey_bytes *cursor,
                             plankey_store_visit_fn visit, void *user, plankey_bytes **next);

#endif
