#include "store/redis/worker.h"

#include "base/error.h"

#include <math.h>
#include <signal.h>
#include <time.h>

plankey_status pk_worker_start(pk_worker *worker, void *(*run)(void *), void *user) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&worker->lock, NULL);
    worker->raised = false;

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&worker->thread, NULL, run, user);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code) {
        pk_worker_destroy(worker);
        return pk_fail_errno(PLANKEY_STORE, code, "cannot start a thread");
    }
    return PLANKEY_OK;
}

void pk_worker_raise(pk_worker *worker) {
    pthread_mutex_lock(&worker->lock);
    worker->raised = true;
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}

bool pk_worker_wait(pk_worker *worker, double deadline) {
    double whole = 0;
    double fraction = modf(fmin(deadline, INT32_MAX), &whole);
    const struct timespec until = {.tv_sec = (time_t)whole, .tv_nsec = (long)(fraction * 1e9)};
    pthread_mutex_lock(&worker->lock);
    for (int code = 0; !worker->raised && code == 0;) {
        code = pthread_cond_timedwait(&worker->changed, &worker->lock, &until);
    }
    bool raised = worker->raised;
    pthread_mutex_unlock(&worker->lock);
    return raised;
}

void pk_worker_destroy(pk_worker *worker) {
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->lock);
}
