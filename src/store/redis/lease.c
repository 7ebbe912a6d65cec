#include "store/redis/lease.h"

#include "base/error.h"
#include "base/system.h"
#include "store/redis/client.h"
#include "store/redis/worker.h"

#include <math.h>
#include <stdlib.h>

/* A lease that is gone, as after a restart of the server, is taken again. */
#define RENEW                                                                                      \
    "local holder = redis.call('GET', KEYS[1]) "                                                   \
    "if holder == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) "                           \
    "elseif not holder then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end"

#define RELEASE "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"

typedef struct lease {
    pk_redis_client *client;
    unsigned generation; /* of the process that took it */
    pk_worker renewer;   /* raised to stop it */

    /* Made ahead, since renewing and releasing have no way to report a failure. */
    pk_redis_batch take, renew, release;
} lease;

static plankey_status prepare(lease *self, const char *name) {
    pk_buffer text = {0};
    pk_digits digits[2];
    pk_span key = pk_redis_key(self->client, &text, pk_span_of(name), ":lease");
    pk_span token = pk_redis_number(&digits[0], (int64_t)(pk_random() >> 1));
    pk_span life = pk_redis_number(&digits[1], (int64_t)self->client->settings.lease_ms);
    PK_COMMAND(&self->take, PK_WORD("SET"), key, token, PK_WORD("NX"), PK_WORD("PX"), life);
    PK_COMMAND(&self->renew, PK_WORD("EVAL"), PK_WORD(RENEW), PK_WORD("1"), key, token, life);
    PK_COMMAND(&self->release, PK_WORD("EVAL"), PK_WORD(RELEASE), PK_WORD("1"), key, token);
    bool failed = text.failed || self->renew.request.failed || self->release.request.failed;
    pk_buffer_free(&text);
    return failed ? pk_no_memory() : PLANKEY_OK;
}

static void lease_free(lease *self) {
    pk_redis_batch_free(&self->take);
    pk_redis_batch_free(&self->renew);
    pk_redis_batch_free(&self->release);
    free(self);
}

/* Four times in a lease's life, so that two renewals in a row may fail. */
static void *keep_renewing(void *user) {
    lease *self = user;
    double period = (double)self->client->settings.lease_ms / 4000;
    for (double due = pk_clock() + period; !pk_worker_wait(&self->renewer, due);) {
        double now = pk_clock();
        pk_attempt attempt = {.deadline = now + fmin(period, self->client->remote.timeout)};
        (void)pk_redis_try(self->client, &self->renew, &attempt);
        due = now + period;
    }
    return NULL;
}

static plankey_status take(lease *self, const char *name) {
    PK_TRY(prepare(self, name));
    PK_TRY(pk_redis_run(self->client, &self->take));
    PK_TRY(pk_redis_expect_set(pk_redis_reply(&self->take, 0)));
    return pk_worker_start(&self->renewer, keep_renewing, self);
}

plankey_status pk_redis_lock(void *client, const char *name, void **out) {
    lease *self = calloc(1, sizeof *self);
    if (!self) {
        return pk_no_memory();
    }
    self->client = client;
    self->generation = pk_fork_generation();
    plankey_status status = pk_remote_report(&self->client->remote, take(self, name));
    if (status == PLANKEY_OK) {
        *out = self;
    } else {
        lease_free(self);
    }
    return status;
}

void pk_redis_unlock(void *client, void *held) {
    (void)client;
    lease *self = held;
    /* A forked child has no renewer, may have caught one in mid-change, and holds no lease. */
    if (self->generation != pk_fork_generation()) {
        return;
    }
    pk_worker_raise(&self->renewer);
    pthread_join(self->renewer.thread, NULL);
    pk_worker_destroy(&self->renewer);
    (void)pk_redis_run(self->client, &self->release); /* if this fails, the lease lapses */
    lease_free(self);
}
