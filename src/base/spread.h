/* Runs independent tasks on the threads that the process may use. No thread outlives the call. */
#ifndef PK_BASE_SPREAD_H
#define PK_BASE_SPREAD_H

#include "base/error.h"

/* A few cores read as fast as memory delivers. */
enum { PK_MOST_THREADS = 16 };

/* The least of the CPU affinity, the container's CPU quota, OMP_NUM_THREADS and PK_MOST_THREADS. */
size_t pk_thread_count(void);

typedef plankey_status pk_task(void *user, size_t index);

/* Runs `task` for each index below `count`, on at most `most` threads, of which the caller's is
 * one. The first failure ends it. If no thread can be started, the caller's does all the work. */
plankey_status pk_spread(pk_task *task, void *user, size_t count, size_t most);

#endif
