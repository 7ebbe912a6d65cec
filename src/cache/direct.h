/* A faster way to read a large entry of a directory cache: straight into the caller's memory, in
 * pieces that are checksummed while they are still in the CPU's cache, and on several threads. */
#ifndef PK_CACHE_DIRECT_H
#define PK_CACHE_DIRECT_H

#include "cache/cache.h"
#include "cache/call.h"

/* A shorter entry gains nothing from it. */
enum { PK_DIRECT_SIZE = 128 << 10 };

bool pk_can_read_directly(const plankey_cache *cache);

/* `start` is the object's first PK_DIRECT_SIZE bytes. Returns whether the entry was read, and is
 * whole. If not, the ordinary read finds out why. */
bool pk_read_directly(plankey_cache *cache, const pk_place *place, pk_span start,
                      const pk_destination *destination, pk_entry *out);

#endif
