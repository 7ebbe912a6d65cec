/* Clocks, randomness and whole reads and writes. */
#ifndef PK_BASE_SYSTEM_H
#define PK_BASE_SYSTEM_H

#include "base/buffer.h"

#include <sys/stat.h>

/* Seconds on a clock that never goes back. */
double pk_clock(void);

/* Seconds since 1970. */
int64_t pk_wall_clock(void);

/* May return early on a signal. */
void pk_sleep(double seconds);

/* Differs between calls, threads, forked processes and hosts. For names and jitter, not secrets. */
uint64_t pk_random(void);

/* Grows by one in each forked child, and is cheaper than getpid. */
unsigned pk_fork_generation(void);

/* The variable's value, or NULL if it is unset or empty. */
const char *pk_environment(const char *name);

static inline bool pk_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* These return 0 or an errno value, and carry on after a signal. */

/* flock, for a quarter of a second at most, since the holder may have been stopped. Where locks do
 * not work at all it returns 0, so that the caller goes on without one. */
int pk_lock_briefly(int fd, int operation);

/* Reads until `size` bytes or the end, and says how many it got. */
int pk_read_fully(int fd, void *data, size_t size, size_t *got);
int pk_write_fully(int fd, const void *data, size_t size);

/* Appends all that is left to read; EFBIG, at once for a regular file, if that is over `limit`. */
int pk_read_to_end(int fd, size_t limit, pk_buffer *out);

#endif
