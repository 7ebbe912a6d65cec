/* Host names to addresses, within a deadline. */
#ifndef PK_STORE_REDIS_RESOLVE_H
#define PK_STORE_REDIS_RESOLVE_H

#include <plankey/base.h>

#include <netdb.h>

/* Free *out with freeaddrinfo. */
plankey_status pk_resolve(const char *host, uint16_t port, double deadline, struct addrinfo **out);

#endif
