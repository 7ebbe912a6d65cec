#include "cache/stats.h"

plankey_status pk_cache_stats(plankey_cache *cache, const pk_progress *progress,
                              plankey_stats *stats) {
    if (stats->size < sizeof stats->size || stats->size > 4096) {
        return pk_invalid(NULL, "set the `size` field to sizeof(plankey_stats)");
    }
    plankey_stats own = {.size = stats->size, .max_size = cache->max_size};
    int64_t totals[PK_COUNTERS];
    pk_buffer list = {0};
    plankey_status status = pk_cache_scan(cache, NULL, progress, &list);
    for (size_t i = 0; i < PK_LENGTH(&list, pk_listed); i++) {
        own.entries += pk_listed_counts(&PK_ITEMS(&list, pk_listed)[i]);
    }
    own.bytes = pk_listed_space(cache, &list);
    pk_buffer_free(&list);
    PK_TRY(status);

    /* The first try also adds this process's counts, which a full or read-only store refuses. */
    status = pk_counters_read(&cache->counters, totals);
    status = status == PLANKEY_STORE ? pk_counters_read(&cache->counters, totals) : status;
    PK_TRY(pk_step_over(cache, progress, status == PLANKEY_MISS ? PLANKEY_OK : status));
    if (status == PLANKEY_OK) {
        own.counted = true;
        own.hits = (uint64_t)totals[PK_HITS];
        own.misses = (uint64_t)totals[PK_MISSES];
        own.unstored = (uint64_t)totals[PK_UNSTORED];
        own.bypasses = (uint64_t)totals[PK_BYPASSES];
        own.damaged = (uint64_t)totals[PK_DAMAGED_READS];
        own.seconds_saved = (double)totals[PK_SAVED_MICROSECONDS] / 1e6;
    }
    memset(stats, 0, own.size);
    memcpy(stats, &own, own.size < sizeof own ? own.size : sizeof own);
    return PLANKEY_OK;
}

plankey_status plankey_cache_stats(plankey_cache *cache, plankey_stats *stats) {
    PK_NEED(cache, stats);
    pk_error skipped = {0};
    pk_progress progress = pk_progress_keeping(&skipped);
    PK_TRY(pk_cache_stats(cache, &progress, stats));
    return pk_error_raise(&skipped);
}
