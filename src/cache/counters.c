#include "cache/counters.h"

#include "base/error.h"
#include "base/system.h"

enum { FLUSH_SECONDS = 2 };

static bool counting(const pk_counters *counters) {
    return counters->store->count && counters->writable;
}

/* What a forked child inherits is its parent's to report. */
static pk_counters *own_counters(pk_counters *counters) {
    unsigned generation = pk_fork_generation();
    if (atomic_load(&counters->generation) != generation &&
        atomic_exchange(&counters->generation, generation) != generation) {
        for (size_t i = 0; i < PK_COUNTERS; i++) {
            atomic_store(&counters->pending[i], 0);
        }
        atomic_store(&counters->next_flush, 0);
    }
    return counters;
}

void pk_counters_add(pk_counters *counters, pk_counter counter, int64_t amount) {
    if (amount && counting(counters)) {
        atomic_fetch_add(&own_counters(counters)->pending[counter], amount);
    }
}

/* With `read` false, the store is left alone if there is nothing to add. A batch that fails is
 * dropped, since the store may have applied it. */
static plankey_status exchange(pk_counters *counters, bool read, int64_t totals[PK_COUNTERS]) {
    own_counters(counters);
    int64_t deltas[PK_COUNTERS];
    bool any = false;
    for (size_t i = 0; i < PK_COUNTERS; i++) {
        deltas[i] = atomic_exchange(&counters->pending[i], 0);
        any = any || deltas[i];
        totals[i] = 0;
    }
    if (!any && !read) {
        return PLANKEY_OK;
    }
    return counters->store->count(counters->self, counters->name, any ? deltas : NULL, totals,
                                  PK_COUNTERS);
}

void pk_counters_flush(pk_counters *counters) {
    int64_t totals[PK_COUNTERS];
    pk_error earlier = {0};
    if (counting(counters)) {
        pk_error_keep(&earlier, PLANKEY_FAILED);
        exchange(counters, false, totals);
        pk_error_raise(&earlier);
    }
}

void pk_counters_flush_if_due(pk_counters *counters) {
    _Atomic int64_t *next = &own_counters(counters)->next_flush;
    int64_t now = pk_wall_clock();
    int64_t due = atomic_load(next);
    bool clock_went_back = due > now + FLUSH_SECONDS;
    if ((now >= due || clock_went_back) &&
        atomic_compare_exchange_strong(next, &due, now + FLUSH_SECONDS)) {
        pk_counters_flush(counters);
    }
}

plankey_status pk_counters_read(pk_counters *counters, int64_t totals[PK_COUNTERS]) {
    if (!counters->store->count || !counters->name) {
        return PLANKEY_MISS;
    }
    return exchange(counters, true, totals);
}
