#include "base/system.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

double pk_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec / 1e9);
}

int64_t pk_wall_clock(void) {
    return (int64_t)time(NULL);
}

void pk_sleep(double seconds) {
    if (seconds > 0) {
        struct timespec span = {.tv_sec = (time_t)seconds};
        span.tv_nsec = (long)((seconds - (double)span.tv_sec) * 1e9);
        nanosleep(&span, NULL);
    }
}

uint64_t pk_random(void) {
    static atomic_uint_fast64_t calls;
    uint64_t value = 0;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) == (ssize_t)sizeof value) {
        return value;
    }
    /* Early in boot, or under a sandbox that forbids the call. */
    value = (uint64_t)(pk_clock() * 1e9) ^ (uint64_t)getpid() << 40;
    return (value + atomic_fetch_add(&calls, 1)) * 0x9e3779b97f4a7c15U;
}

static atomic_uint generation;

static void note_fork(void) {
    atomic_fetch_add(&generation, 1);
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

unsigned pk_fork_generation(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return atomic_load_explicit(&generation, memory_order_relaxed);
}

const char *pk_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int pk_lock_briefly(int fd, int operation) {
    enum { ATTEMPTS = 500 };
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (flock(fd, operation | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
            return 0;
        }
        pk_sleep(0.0005);
    }
    return EWOULDBLOCK;
}

int pk_read_fully(int fd, void *data, size_t size, size_t *got) {
    for (*got = 0; *got < size;) {
        ssize_t count = read(fd, (char *)data + *got, size - *got);
        if (count == 0) {
            break;
        }
        if (count > 0) {
            *got += (size_t)count;
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

int pk_write_fully(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0) {
            return EIO;
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

int pk_read_to_end(int fd, size_t limit, pk_buffer *out) {
    enum { CHUNK = 65536 };
    struct stat info;
    size_t want = CHUNK;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode)) {
        if ((uint64_t)info.st_size > limit) {
            return EFBIG;
        }
        want = (size_t)info.st_size + 1;
    }
    for (size_t total = 0;; want = CHUNK) {
        size_t got = 0;
        if (!pk_buffer_grow(out, want)) {
            return ENOMEM;
        }
        int code = pk_read_fully(fd, out->data + out->size, want, &got);
        out->size += got;
        total += got;
        if (total > limit) {
            return EFBIG;
        }
        if (code || got < want) {
            return code;
        }
    }
}
