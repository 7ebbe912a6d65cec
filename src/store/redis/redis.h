/* The store on a Redis or Valkey server. */
#ifndef PK_STORE_REDIS_REDIS_H
#define PK_STORE_REDIS_REDIS_H

#include "store/interrupt.h"
#include "store/store.h"

/* For redis://, rediss://, redis+unix:// and unix://. Connects only when first used. */
plankey_status pk_redis_open(const char *url, pk_interrupt interrupt, pk_store *out);

#endif
