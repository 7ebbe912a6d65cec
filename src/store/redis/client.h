/* A server's settings and its idle connections. Threads share it, and a forked child may use it. */
#ifndef PK_STORE_REDIS_CLIENT_H
#define PK_STORE_REDIS_CLIENT_H

#include "store/redis/connection.h"

typedef struct pk_redis_client {
    pk_redis_settings settings;
    pk_tls tls;
    pk_remote remote;

    /* Taken and returned by atomic swaps. A mutex might be locked at the moment of a fork. */
    _Atomic(pk_redis_connection *) idle[16];
} pk_redis_client;

/* `self` starts zeroed. Free it whatever the status. */
plankey_status pk_redis_client_init(pk_redis_client *self, const char *url);
void pk_redis_client_free(pk_redis_client *self);

/* The Redis key for an object's name; a `suffix` that starts with ':' makes it no object's. */
pk_span pk_redis_key(const pk_redis_client *self, pk_buffer *out, pk_span name, const char *suffix);

/* With the time-out, retries and pause. On success there is a reply, maybe an error, to each. */
plankey_status pk_redis_run(pk_redis_client *self, pk_redis_batch *batch);

/* One try, which neither heeds nor starts a pause. */
plankey_status pk_redis_try(pk_redis_client *self, pk_redis_batch *batch, pk_attempt *attempt);

#endif
