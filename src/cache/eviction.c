#include "cache/eviction.h"

#include "base/system.h"
#include "cache/removal.h"

#include <stdio.h>

typedef struct eviction {
    plankey_cache *cache;
    const pk_progress *progress;
    const plankey_key *spared; /* two, after a put; NULL if a user asked for this */
    uint64_t limit;
    uint64_t trigger; /* nothing goes for its size unless the cache is larger than this */
    plankey_gc *gc;   /* its max_size is the size to come down to */
    bool stuck;       /* a key could not be removed */
    size_t keys_in_folder[UINT8_MAX + 1];
} eviction;

static bool is_spared(const eviction *self, const pk_listed *listed) {
    return self->spared && (pk_same_key(&self->spared[0], &listed->key) ||
                            pk_same_key(&self->spared[1], &listed->key));
}

/* Whether one key is so large that it should be removed first, and not all the others. */
static bool is_oversized(const eviction *self, const pk_listed *listed) {
    return listed->space + self->cache->traits.block > self->limit ||
           listed->size > (uint64_t)(listed->entries + listed->saved_contexts + listed->cleared) *
                              PK_MAX_ENTRY;
}

static plankey_status remove_key(eviction *self, pk_listed *listed) {
    plankey_gc *gc = self->gc;
    plankey_status status = pk_cache_remove_listed(self->cache, listed);
    if (status == PLANKEY_OK) {
        bool last = --self->keys_in_folder[pk_listed_folder(listed)] == 0;
        uint64_t space = listed->space + (last ? self->cache->traits.block : 0);
        gc->removed_entries += pk_listed_counts(listed);
        gc->kept_entries -= pk_listed_counts(listed);
        gc->removed_bytes += space;
        gc->kept_bytes -= space;
    }
    self->stuck |= status != PLANKEY_OK;
    listed->end = 0; /* it is not tried again */
    return pk_step_over(self->cache, self->progress, status);
}

/* A key goes only if its last use is known, and lies before the limit even if it was recorded late.
 */
static plankey_status remove_by_age(eviction *self, pk_listed *items, size_t count) {
    int64_t now = pk_wall_clock() - self->cache->traits.use_lag - 1;
    size_t unknown = 0;
    for (size_t i = 0; i < count && self->gc->max_age_seconds > 0; i++) {
        if ((double)(now - items[i].used) < self->gc->max_age_seconds) {
            continue;
        }
        if (!self->cache->store.touch) {
            unknown += pk_listed_counts(&items[i]);
        } else if (items[i].used) {
            PK_TRY(remove_key(self, &items[i]));
            pk_progress_report(self->progress, i + 1, count);
        }
    }
    return pk_step_over(self->cache, self->progress,
                        unknown ? pk_fail(PLANKEY_STORE,
                                          "this store records no uses, so entries that are older "
                                          "than the limit (%zu) may still be in use, and are kept; "
                                          "limit its size instead",
                                          unknown)
                                : PLANKEY_OK);
}

/* Where a store cannot tell the last use, the time of writing stands in. */
static plankey_status date_by_header(plankey_cache *cache, pk_listed *listed) {
    pk_object object;
    plankey_status status = pk_cache_peek(cache, listed, &object);
    listed->used = object.state == PK_WHOLE ? object.entry.time : 0;
    plankey_bytes_free(object.bytes);
    return status;
}

static plankey_status remove_by_size(eviction *self, pk_buffer *list) {
    pk_listed *items = PK_ITEMS(list, pk_listed);
    size_t count = PK_LENGTH(list, pk_listed);
    plankey_gc *gc = self->gc;
    uint64_t goal = gc->max_size;
    for (size_t i = 0; i < count; i++) {
        if (is_spared(self, &items[i])) {
            /* The room to free is a tenth of what the new key leaves. If it is too large for the
             * cache by itself, the others do not make way, and it is the first to go next time. */
            goal += is_oversized(self, &items[i]) ? items[i].space : items[i].space / 10;
        } else if (is_oversized(self, &items[i])) {
            items[i].used = 0;
        } else if (!items[i].used && items[i].end) {
            PK_TRY(
                pk_step_over(self->cache, self->progress, date_by_header(self->cache, &items[i])));
        }
    }
    pk_buffer_sort(list, sizeof *items, pk_listed_oldest_first);
    for (size_t i = 0; i < count && gc->kept_bytes > goal; i++) {
        if (items[i].end && !is_spared(self, &items[i])) {
            PK_TRY(remove_key(self, &items[i]));
            pk_progress_report(self->progress, i + 1, count);
        }
    }
    return PLANKEY_OK;
}

static plankey_status remove_keys(eviction *self, pk_buffer *list) {
    pk_listed *items = PK_ITEMS(list, pk_listed);
    size_t count = PK_LENGTH(list, pk_listed);
    self->gc->kept_bytes = pk_listed_space(self->cache, list);
    for (size_t i = 0; i < count; i++) {
        self->gc->kept_entries += pk_listed_counts(&items[i]);
        self->keys_in_folder[pk_listed_folder(&items[i])]++;
    }
    PK_TRY(remove_by_age(self, items, count));
    return self->gc->kept_bytes > self->trigger ? remove_by_size(self, list) : PLANKEY_OK;
}

static plankey_status evict(eviction *self) {
    plankey_cache *cache = self->cache;
    int64_t before[PK_COUNTERS];
    bool counted = pk_counters_read(&cache->counters, before) == PLANKEY_OK;
    pk_buffer list = {0};
    plankey_status status = pk_cache_scan(cache, NULL, self->progress, &list);
    if (status == PLANKEY_OK) {
        status = remove_keys(self, &list);
    }
    /* If too much could not be removed, the estimate is set low all the same. Otherwise every put
     * would list the cache and try again. */
    uint64_t kept = self->gc->kept_bytes;
    if (self->spared && (status != PLANKEY_OK || (self->stuck && kept > self->trigger))) {
        kept = self->gc->max_size;
    }
    /* The counter is corrected by a difference, so that what others stored meanwhile still counts.
     * A directory that holds no cache gets no counters. */
    if (counted && (self->spared || (status == PLANKEY_OK && (list.size || before[PK_BYTES])))) {
        pk_counters_add(&cache->counters, PK_BYTES, (int64_t)(kept - (uint64_t)before[PK_BYTES]));
        pk_counters_add(&cache->counters, PK_MEASURES, 1);
        pk_counters_flush(&cache->counters);
    }
    pk_buffer_free(&list);
    if (status == PLANKEY_OK && cache->store.sweep) {
        status = pk_step_over(cache, self->progress,
                              cache->store.sweep(cache->self, &self->gc->removed_leftovers));
    }
    return status;
}

/* Without counters, a process measures once in each twentieth of the limit that it writes. Where in
 * that span is left to chance, so that many short processes measure as often as one long one. */
static bool measure_is_due(plankey_cache *cache) {
    uint64_t span = (cache->max_size / 20) + 1;
    uint64_t written = atomic_exchange(&cache->unmeasured, 0);
    uint64_t unset = 0;
    atomic_compare_exchange_strong(&cache->measure_phase, &unset, 1 + (pk_random() % span));
    uint64_t before = atomic_fetch_add(&cache->measure_phase, written);
    return before / span != (before + written) / span;
}

void pk_evict_if_full(plankey_cache *cache, const plankey_key spared[2]) {
    int64_t totals[PK_COUNTERS];
    if (cache->max_size == UINT64_MAX) {
        return;
    }
    /* Two evictions at once can leave the estimate negative, which reads as huge here and so is
     * measured again. */
    bool due = measure_is_due(cache);
    bool counted = pk_counters_read(&cache->counters, totals) == PLANKEY_OK;
    bool estimated = counted && totals[PK_MEASURES] > 0;
    if (estimated ? (uint64_t)totals[PK_BYTES] <= cache->max_size : !counted && !due) {
        return;
    }
    /* It frees a tenth of the limit, so a listing is followed by many puts that need none. */
    plankey_gc gc = {.max_size = cache->max_size - (cache->max_size / 10)};
    uint64_t trigger = cache->max_size - (counted ? 0 : cache->max_size / 20);
    eviction self = {.cache = cache,
                     .spared = spared,
                     .limit = cache->max_size,
                     .trigger = estimated ? gc.max_size : trigger,
                     .gc = &gc};
    char name[PK_NAME_SIZE];
    void *lease = NULL;
    (void)snprintf(name, sizeof name, "%s/eviction", cache->top_folder);
    plankey_status locked =
        cache->locks ? cache->store.lock(cache->self, name, &lease) : PLANKEY_FAILED;
    if (locked != PLANKEY_EXISTS) {
        evict(&self);
    }
    if (locked == PLANKEY_OK) {
        cache->store.unlock(cache->self, lease);
    }
}

plankey_status pk_cache_gc(plankey_cache *cache, const pk_progress *progress, plankey_gc *gc) {
    plankey_gc work = {.max_size = gc->max_size ? gc->max_size : cache->max_size,
                       .max_age_seconds = gc->max_age_seconds};
    PK_TRY(pk_cache_require_writable(cache));
    if (!(gc->max_age_seconds >= 0)) {
        return pk_invalid(PK_FIELD(NULL, "max_age_seconds"), "must not be negative");
    }
    eviction self = {.cache = cache,
                     .progress = progress,
                     .limit = work.max_size,
                     .trigger = work.max_size,
                     .gc = &work};
    plankey_status status = evict(&self);
    work.size = gc->size;
    work.max_size = gc->max_size;
    *gc = work;
    return status;
}

plankey_status plankey_cache_gc(plankey_cache *cache, plankey_gc *gc) {
    PK_NEED(cache, gc);
    plankey_gc own;
    PK_TRY(pk_sized_copy(&own, sizeof own, gc, "plankey_gc"));
    pk_error skipped = {0};
    pk_progress progress = pk_progress_keeping(&skipped);
    plankey_status status = pk_cache_gc(cache, &progress, &own);
    memcpy(gc, &own, own.size < sizeof own ? own.size : sizeof own);
    return status == PLANKEY_OK ? pk_error_raise(&skipped) : status;
}
