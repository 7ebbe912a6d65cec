#include "base/spread.h"

#include "base/quota.h"
#include "base/system.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

static size_t quota = SIZE_MAX;

static void read_quota(void) {
    quota = pk_cpu_quota("/proc/self");
}

size_t pk_thread_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    cpu_set_t cpus[8]; /* room for 8,192 CPUs */
    const char *setting = pk_environment("OMP_NUM_THREADS");
    long asked = setting ? strtol(setting, NULL, 10) : 0;
    if (asked == 1 || sched_getaffinity(0, sizeof cpus, cpus) != 0) {
        return 1;
    }
    pthread_once(&once, read_quota);
    size_t count = pk_smaller((size_t)CPU_COUNT_S(sizeof cpus, cpus), PK_MOST_THREADS);
    return pk_smaller(pk_smaller(count, quota), asked > 0 ? (size_t)asked : SIZE_MAX);
}

typedef struct work {
    pk_task *task;
    void *user;
    size_t count;
    atomic_size_t next;
    atomic_bool failed;
    pk_error error; /* written by the one thread that sets `failed` */
} work;

static void *take_tasks(void *user) {
    work *self = user;
    for (size_t index = self->next++; index < self->count && !self->failed; index = self->next++) {
        plankey_status status = self->task(self->user, index);
        if (status != PLANKEY_OK && !atomic_exchange(&self->failed, true)) {
            pk_error_keep(&self->error, status);
        }
    }
    return NULL;
}

/* Returns how many it started. They block signals, which are for the program's own threads. */
static size_t start_helpers(pthread_t *helpers, size_t wanted, work *self) {
    sigset_t blocked;
    sigset_t before;
    size_t started = 0;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); /* a fault in the caller's memory still reaches its handler */
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    while (started < wanted && pthread_create(&helpers[started], NULL, take_tasks, self) == 0) {
        started++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

plankey_status pk_spread(pk_task *task, void *user, size_t count, size_t most) {
    pthread_t helpers[PK_MOST_THREADS];
    work self = {.task = task, .user = user, .count = count};
    size_t threads = pk_smaller(count, most);
    threads = threads > 1 ? pk_smaller(threads, pk_thread_count()) : 1;
    size_t started = threads > 1 ? start_helpers(helpers, threads - 1, &self) : 0;
    take_tasks(&self);
    while (started) {
        pthread_join(helpers[--started], NULL);
    }
    return pk_error_raise(&self.error);
}
