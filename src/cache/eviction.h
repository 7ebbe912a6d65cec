/* Keeping a cache within its limits. */
#ifndef PK_CACHE_EVICTION_H
#define PK_CACHE_EVICTION_H

#include "cache/listing.h"

#include <plankey/manage.h>

/* After a put: evicts if the size estimate has passed the cache's limit. It spares the new entry's
 * key, and the key that the entry leads to. */
void pk_evict_if_full(plankey_cache *cache, const plankey_key spared[2]);

/* plankey_cache_gc, on a struct of this release's size. `progress` may be NULL. */
plankey_status pk_cache_gc(plankey_cache *cache, const pk_progress *progress, plankey_gc *gc);

#endif
