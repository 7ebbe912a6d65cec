/* The directory store's counters: 16 little-endian integers and their XXH3-128, rewritten in place
 * under flock. They are never synced, and damage resets them. */
#ifndef PK_STORE_DIRECTORY_COUNTERS_H
#define PK_STORE_DIRECTORY_COUNTERS_H

#include "store/directory_files.h"

#include <plankey/store.h>

plankey_status pk_directory_count(void *self, const char *name, const int64_t *deltas,
                                  int64_t *totals, size_t count);

#endif
