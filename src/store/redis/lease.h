/* A lease is a key with a short life, which a thread renews for as long as its holder lives. */
#ifndef PK_STORE_REDIS_LEASE_H
#define PK_STORE_REDIS_LEASE_H

#include <plankey/base.h>

/* The store's `lock` and `unlock`, for a pk_redis_client. */
plankey_status pk_redis_lock(void *client, const char *name, void **out);
plankey_status pk_redis_holder(void *client, const char *name, plankey_bytes **out);
void pk_redis_unlock(void *client, void *held);

#endif
