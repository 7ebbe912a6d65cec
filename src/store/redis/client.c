#include "store/redis/client.h"

#include "base/system.h"
#include "base/text.h"

#include "base/error.h"

plankey_status pk_redis_client_init(pk_redis_client *self, const char *url) {
    PK_TRY(pk_remote_init(&self->remote, url));
    PK_TRY(pk_redis_settings_parse(url, &self->settings));
    return self->settings.tls ? pk_tls_init(&self->tls, &self->settings) : PLANKEY_OK;
}

void pk_redis_client_free(pk_redis_client *self) {
    for (size_t i = 0; i < PK_COUNT(self->idle); i++) {
        pk_redis_disconnect(atomic_load(&self->idle[i]));
    }
    pk_tls_free(&self->tls);
    pk_redis_settings_free(&self->settings);
}

pk_span pk_redis_key(const pk_redis_client *self, pk_buffer *out, pk_span name,
                     const char *suffix) {
    out->size = 0;
    pk_buffer_puts(out, self->settings.prefix ? self->settings.prefix : "");
    pk_buffer_append(out, name.data, name.size);
    pk_buffer_puts(out, suffix);
    return pk_buffer_span(out);
}

static pk_redis_connection *take_idle(pk_redis_client *self) {
    for (size_t i = 0; i < PK_COUNT(self->idle); i++) {
        pk_redis_connection *connection = atomic_exchange(&self->idle[i], NULL);
        if (connection && pk_redis_is_reusable(connection)) {
            return connection;
        }
        pk_redis_disconnect(connection);
    }
    return NULL;
}

static void give_back(pk_redis_client *self, pk_redis_connection *connection) {
    for (size_t i = 0; i < PK_COUNT(self->idle) && connection; i++) {
        connection = atomic_exchange(&self->idle[i], connection);
    }
    pk_redis_disconnect(connection);
}

/* After a failover the name leads to a new primary, and an old connection to a replica. */
static bool met_a_replica(const pk_redis_batch *batch) {
    return pk_redis_is_error(pk_redis_reply(batch, 0), "READONLY");
}

plankey_status pk_redis_try(pk_redis_client *self, pk_redis_batch *batch, pk_attempt *attempt) {
    pk_redis_connection *connection = take_idle(self);
    if (!connection) {
        PK_TRY(pk_redis_connect(&self->settings, &self->tls, attempt, &connection));
    }
    batch->tries++;
    plankey_status status = pk_redis_exchange(connection, batch, attempt);
    if (status == PLANKEY_OK && !met_a_replica(batch)) {
        give_back(self, connection);
    } else {
        pk_redis_disconnect(connection);
    }
    return status;
}

typedef struct call {
    pk_redis_client *client;
    pk_redis_batch *batch;
} call;

/* A server hangs up on a value that is over its limit, often before its reason can be read. */
static plankey_status try_call(void *user, pk_attempt *attempt) {
    enum { LEAST_LIMIT = 1 << 20 };
    const call *self = user;
    plankey_status status = pk_redis_try(self->client, self->batch, attempt);
    if (status == PLANKEY_STORE && attempt->fault == PK_FAULT_PASSING && self->batch->tries > 1 &&
        self->batch->request.size > LEAST_LIMIT && pk_clock() < attempt->deadline) {
        attempt->fault = PK_FAULT_REQUEST;
        return pk_fail(
            status,
            "%s; %s may be over the server's proto-max-bulk-len or client-query-buffer-limit",
            plankey_error_message(), pk_format_size(self->batch->request.size).text);
    }
    return status;
}

plankey_status pk_redis_run(pk_redis_client *self, pk_redis_batch *batch) {
    return (batch->optional ? pk_remote_try_optional : pk_remote_run)(&self->remote, try_call,
                                                                      &(call){self, batch});
}
