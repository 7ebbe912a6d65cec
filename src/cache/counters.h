/* Statistics. A process gathers them in memory and adds them to the store's in batches. */
#ifndef PK_CACHE_COUNTERS_H
#define PK_CACHE_COUNTERS_H

#include <plankey/store.h>

#include <stdatomic.h>

/* Their order is part of the stored format. */
typedef enum pk_counter {
    PK_HITS,
    PK_MISSES,
    PK_DAMAGED_READS,
    PK_SAVED_MICROSECONDS,
    PK_BYTES,    /* an estimate of the cache's size: the last measure, plus what was put since */
    PK_MEASURES, /* how often the size was measured */
    PK_UNSTORED,
    PK_BYPASSES,
    PK_COUNTERS
} pk_counter;

/* Set the first four, and zero the rest. */
typedef struct pk_counters {
    const plankey_store_vtable *store;
    void *self;
    const char *name; /* NULL if the store is not to be touched */
    bool writable;

    _Atomic int64_t pending[PK_COUNTERS];
    _Atomic int64_t next_flush; /* on the wall clock */
    atomic_uint generation;     /* of the process that gathered `pending` */
} pk_counters;

void pk_counters_add(pk_counters *counters, pk_counter counter, int64_t amount);

/* Flushes on a process's first call, which is often its only one, and then every few seconds. Both
 * leave this thread's error as it was. */
void pk_counters_flush_if_due(pk_counters *counters);
void pk_counters_flush(pk_counters *counters);

/* Flushes and gives the store's totals; PLANKEY_MISS if it keeps none. */
plankey_status pk_counters_read(pk_counters *counters, int64_t totals[PK_COUNTERS]);

#endif
