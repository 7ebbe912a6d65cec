/* The variants of a key, for callers that have no conditions to lead them to one. */
#ifndef PK_CACHE_VARIANTS_H
#define PK_CACHE_VARIANTS_H

#include "cache/objects.h"

/* Gets the header of a variant's first entry. Any status but PLANKEY_OK ends the visit. */
typedef plankey_status (*pk_variant_fn)(void *user, const pk_entry *header);

/* Lists the variants of `key`, and visits up to `most` of them, from the last used on. With `most`
 * below SIZE_MAX, the listing is bounded too. */
plankey_status pk_variants_visit(plankey_cache *cache, const plankey_key *key, size_t most,
                                 pk_variant_fn visit, void *user);

/* Sets *out to the key of the entry that was written last: `first`, which lies under a key of its
 * own, or a variant of that key. */
plankey_status pk_variants_newest(plankey_cache *cache, const pk_entry *first, plankey_key *out);

#endif
