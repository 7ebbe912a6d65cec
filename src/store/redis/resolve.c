/* getaddrinfo takes no time-out, so it runs on a thread that the caller can walk away from. */
#include "store/redis/resolve.h"

#include "base/error.h"
#include "base/system.h"
#include "store/interrupt.h"
#include "store/redis/worker.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct lookup {
    pk_worker worker;
    atomic_int owners;
    int code;
    struct addrinfo *addresses;
    uint16_t port;
    char host[];
} lookup;

static int find(const char *host, uint16_t port, int flags, struct addrinfo **out) {
    const struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    return getaddrinfo(host, service, &hints, out);
}

static void release(lookup *job) {
    if (atomic_fetch_sub(&job->owners, 1) == 1) {
        if (job->addresses) {
            freeaddrinfo(job->addresses);
        }
        pk_worker_destroy(&job->worker);
        free(job);
    }
}

static void *look_up(void *user) {
    lookup *job = user;
    job->code = find(job->host, job->port, 0, &job->addresses);
    pk_worker_raise(&job->worker);
    release(job);
    return NULL;
}

static plankey_status await(lookup *job, double deadline, struct addrinfo **out) {
    while (!pk_worker_wait(&job->worker, fmin(deadline, pk_clock() + PK_INTERRUPT_SECONDS))) {
        if (pk_clock() >= deadline || pk_interrupted()) {
            pthread_detach(job->worker.thread);
            return pk_fail(PLANKEY_STORE, "timed out looking up the host");
        }
    }
    pthread_join(job->worker.thread, NULL);
    if (job->code) {
        return pk_fail(PLANKEY_STORE, "cannot look up the host: %s", gai_strerror(job->code));
    }
    *out = job->addresses;
    job->addresses = NULL;
    return PLANKEY_OK;
}

plankey_status pk_resolve(const char *host, uint16_t port, double deadline, struct addrinfo **out) {
    if (find(host, port, AI_NUMERICHOST, out) == 0) {
        return PLANKEY_OK;
    }
    size_t size = strlen(host) + 1;
    lookup *job = calloc(1, sizeof *job + size);
    if (!job) {
        return pk_no_memory();
    }
    atomic_init(&job->owners, 2);
    job->port = port;
    memcpy(job->host, host, size);
    plankey_status status = pk_worker_start(&job->worker, look_up, job);
    if (status != PLANKEY_OK) {
        free(job);
        return status;
    }
    status = await(job, deadline, out);
    release(job);
    return status;
}
