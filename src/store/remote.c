#include "store/remote.h"

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "store/url.h"

#include <math.h>

enum { TRIES = 3, SHORTEST_PAUSE = 1, LONGEST_PAUSE = 60, OPTIONAL_SECONDS = 1 };

plankey_status pk_remote_init(pk_remote *remote, const char *url) {
    pk_buffer shown = {0};
    *remote = (pk_remote){.timeout = 5, .cause_lock = PTHREAD_MUTEX_INITIALIZER};
    pk_url_redact(&shown, url);
    const char *text = pk_buffer_string(&shown);
    pk_text_escape_into(remote->location, sizeof remote->location,
                        (pk_span){text, strcspn(text, "?")});
    plankey_status status = pk_buffer_status(&shown);
    pk_buffer_free(&shown);
    return status;
}

plankey_status pk_remote_report(const pk_remote *remote, plankey_status status) {
    if (status == PLANKEY_STORE) {
        pk_error_prefix(remote->location);
    }
    return status;
}

static plankey_status refuse(pk_remote *remote, double seconds_left) {
    char cause[sizeof remote->cause] = "the store failed";
    if (pthread_mutex_trylock(&remote->cause_lock) == 0) {
        if (remote->cause[0]) {
            memcpy(cause, remote->cause, sizeof cause);
        }
        pthread_mutex_unlock(&remote->cause_lock);
    }
    return pk_fail(PLANKEY_STORE, "%s (not tried again for %s)", cause,
                   pk_format_seconds(seconds_left).text);
}

/* Lets a call through unless the store is paused. When a pause ends, one call tries the server, and
 * the others go on failing at once until that has succeeded. */
static plankey_status admit(pk_remote *remote, double now) {
    double resume_at = atomic_load(&remote->resume_at);
    while (resume_at > 0) {
        if (now < resume_at) {
            return refuse(remote, resume_at - now);
        }
        if (atomic_compare_exchange_weak(&remote->resume_at, &resume_at, now + remote->timeout)) {
            break;
        }
    }
    return PLANKEY_OK;
}

/* The pause is twice as long as the failed call took, or twice the last pause if the server is
 * still down after that. */
static void begin_pause(pk_remote *remote, double start, double last_pause) {
    if (pthread_mutex_trylock(&remote->cause_lock) == 0) {
        pk_text_escape_into(remote->cause, sizeof remote->cause,
                            pk_span_of(plankey_error_message()));
        pthread_mutex_unlock(&remote->cause_lock);
    }
    double now = pk_clock();
    double pause = fmin(fmax(2 * fmax(now - start, last_pause), SHORTEST_PAUSE), LONGEST_PAUSE);
    atomic_store(&remote->pause, pause);
    atomic_store(&remote->resume_at, now + pause);
}

/* 10 to 20 ms, then 40 to 80, so that a cluster's retries do not all arrive together. */
static double retry_delay(int tries) {
    return 0.01 * tries * tries * (1 + ((double)(pk_random() % 1024) / 1024));
}

/* An interrupted wait looks like a lost connection from within, and is no fault of the server. */
static plankey_status try_until_interrupted(const pk_remote *remote, pk_attempt_fn try_once,
                                            void *user, pk_attempt *attempt) {
    pk_interrupt outer = pk_interrupt_swap(remote->interrupt);
    if (outer.asked) {
        pk_interrupt_swap(outer);
    }
    plankey_status status = try_once(user, attempt);
    bool raised = pk_interrupt_swap(outer).raised;
    return raised && status == PLANKEY_STORE ? pk_fail(PLANKEY_INTERRUPTED, "interrupted") : status;
}

plankey_status pk_remote_try_optional(pk_remote *remote, pk_attempt_fn try_once, void *user) {
    double now = pk_clock();
    double resume_at = atomic_load(&remote->resume_at);
    if (now < resume_at) {
        return refuse(remote, resume_at - now);
    }
    if (now < atomic_load(&remote->optional_at)) {
        return pk_fail(PLANKEY_STORE, "the store was too slow a moment ago");
    }
    pk_attempt attempt = {now + fmin(remote->timeout, OPTIONAL_SECONDS), PK_FAULT_PASSING};
    plankey_status status = try_until_interrupted(remote, try_once, user, &attempt);
    if (status == PLANKEY_STORE && pk_clock() >= attempt.deadline) {
        atomic_store(&remote->optional_at, attempt.deadline + (10 * OPTIONAL_SECONDS));
    }
    return status;
}

plankey_status pk_remote_run(pk_remote *remote, pk_attempt_fn try_once, void *user) {
    double start = pk_clock();
    PK_TRY(admit(remote, start));
    double last_pause = atomic_load(&remote->pause);
    for (int tries = 1;; tries++) {
        pk_attempt attempt = {start + remote->timeout, PK_FAULT_PASSING};
        plankey_status status = try_until_interrupted(remote, try_once, user, &attempt);
        if (status != PLANKEY_STORE || attempt.fault == PK_FAULT_REQUEST) {
            if (atomic_load(&remote->resume_at) > 0) {
                atomic_store(&remote->pause, 0);
                atomic_store(&remote->resume_at, 0);
            }
            return status;
        }
        double delay = retry_delay(tries);
        if (attempt.fault == PK_FAULT_LASTING || tries == TRIES ||
            pk_clock() + (2 * delay) >= attempt.deadline) {
            begin_pause(remote, start, last_pause);
            return status;
        }
        pk_sleep(delay);
    }
}
