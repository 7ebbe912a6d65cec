/* One logged-in connection to a server, for one thread at a time. */
#ifndef PK_STORE_REDIS_CONNECTION_H
#define PK_STORE_REDIS_CONNECTION_H

#include "store/redis/batch.h"
#include "store/redis/tls.h"

typedef struct pk_redis_connection pk_redis_connection;

plankey_status pk_redis_connect(const pk_redis_settings *settings, const pk_tls *tls,
                                pk_attempt *attempt, pk_redis_connection **out);

/* Sends the batch and reads all its replies. After a failure, close the connection. */
plankey_status pk_redis_exchange(pk_redis_connection *self, pk_redis_batch *batch,
                                 pk_attempt *attempt);

/* False in a forked child, and once the server has hung up. */
bool pk_redis_is_reusable(const pk_redis_connection *self);
void pk_redis_disconnect(pk_redis_connection *self);

#endif
