/* Keeping a cache within its limits. */
#ifndef PK_CACHE_EVICTION_H
#define PK_CACHE_EVICTION_H

#include "cache/listing.h"

#include <plankey/manage.h>

/* After a put: evicts if the size estimate has passed the cache's limit, and spares `fresh`. */
void pk_evict_if_full(plankey_cache *cache, const plankey_key *fresh);

/* plankey_cache_gc, on a struct of this release's size. `progress` may be NULL. */
plankey_status pk_cache_gc(plankey_cache *cache, const pk_progress *progress, plankey_gc *gc);

#endif
