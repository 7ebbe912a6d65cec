/* Statistics, for the command. */
#ifndef PK_CACHE_STATS_H
#define PK_CACHE_STATS_H

#include "cache/listing.h"

#include <plankey/manage.h>

/* plankey_cache_stats, with its progress reported. `progress` may be NULL. */
plankey_status pk_cache_stats(plankey_cache *cache, const pk_progress *progress,
                              plankey_stats *stats);

#endif
