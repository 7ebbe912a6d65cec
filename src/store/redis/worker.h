/* A thread of the library's own, and a flag that one side raises and the other waits for. */
#ifndef PK_STORE_REDIS_WORKER_H
#define PK_STORE_REDIS_WORKER_H

#include <plankey/base.h>

#include <pthread.h>

typedef struct pk_worker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool raised;
} pk_worker;

/* The thread blocks every signal, so that signals still reach the caller's threads. */
plankey_status pk_worker_start(pk_worker *worker, void *(*run)(void *), void *user);
void pk_worker_raise(pk_worker *worker);

/* Whether the flag was raised before `deadline`, which is on pk_clock. */
bool pk_worker_wait(pk_worker *worker, double deadline);

/* For a worker that started, once neither side will use it again. */
void pk_worker_destroy(pk_worker *worker);

#endif
