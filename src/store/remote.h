/* What every remote store does about failure: one deadline for an operation, a few retries within
 * it, and then a pause, so that a dead server is not paid for on every call. */
#ifndef PK_STORE_REMOTE_H
#define PK_STORE_REMOTE_H

#include "base/buffer.h"
#include "store/interrupt.h"

#include <pthread.h>
#include <stdatomic.h>

typedef enum pk_fault {
    PK_FAULT_PASSING = 0, /* such as a lost connection: try again, then pause */
    PK_FAULT_LASTING,     /* such as a wrong password: pause */
    PK_FAULT_REQUEST      /* the server works and refused this request: others may succeed */
} pk_fault;

typedef struct pk_attempt {
    double deadline; /* on pk_clock */
    pk_fault fault;  /* set along with PLANKEY_STORE */
} pk_attempt;

typedef plankey_status (*pk_attempt_fn)(void *user, pk_attempt *attempt);

/* Shared by threads, and sound in a forked child: nothing here waits for a lock. */
typedef struct pk_remote {
    double timeout;
    pk_interrupt interrupt;     /* for calls that bring none of their own */
    _Atomic double pause;       /* the length of the latest pause; 0 while the server is well */
    _Atomic double resume_at;   /* on pk_clock */
    _Atomic double optional_at; /* until then, optional calls are not tried */
    pthread_mutex_t cause_lock;
    char cause[512];
    char location[256]; /* without credentials or options */
} pk_remote;

plankey_status pk_remote_init(pk_remote *remote, const char *url);

/* Returns `status`, and if that is a store failure, makes its message say which store. */
plankey_status pk_remote_report(const pk_remote *remote, plankey_status status);

/* Runs `try_once` until it gives anything but PLANKEY_STORE, or the tries or the time run out.
 * During a pause, fails at once with the cause of that pause. */
plankey_status pk_remote_run(pk_remote *remote, pk_attempt_fn try_once, void *user);

/* For what a job can do without, such as statistics: one try, of a second at most, whose failure
 * starts no pause. After a time-out, only optional calls fail at once for a while. */
plankey_status pk_remote_try_optional(pk_remote *remote, pk_attempt_fn try_once, void *user);

#endif
