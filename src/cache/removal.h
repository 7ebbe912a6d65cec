/* Removing a key. */
#ifndef PK_CACHE_REMOVAL_H
#define PK_CACHE_REMOVAL_H

#include "cache/listing.h"

/* Removes a key's card, and the entries and saved contexts of its slots below `end`. */
plankey_status pk_cache_remove_slots(plankey_cache *cache, const plankey_key *key, unsigned end);
plankey_status pk_cache_remove_listed(plankey_cache *cache, const pk_listed *listed);

#endif
