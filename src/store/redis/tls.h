/* TLS over a pk_socket. It comes from OpenSSL directly, since many builds of hiredis have none and
 * the rest do not check the host's name. */
#ifndef PK_STORE_REDIS_TLS_H
#define PK_STORE_REDIS_TLS_H

#include "store/redis/settings.h"
#include "store/redis/socket.h"
#include "store/remote.h"

#include <openssl/ssl.h>

typedef struct pk_tls {
    SSL_CTX *context;
    BIO_METHOD *transport;
} pk_tls;

/* Reads the certificates. Free `self` whatever the status. */
plankey_status pk_tls_init(pk_tls *self, const pk_redis_settings *settings);
void pk_tls_free(pk_tls *self);

/* Succeeds only if the peer proves that it is `host`. Free *out with SSL_free whatever the status;
 * that sends nothing, so it is safe in a forked child. `socket` must not move meanwhile. */
plankey_status pk_tls_connect(const pk_tls *self, pk_socket *socket, const char *host,
                              pk_fault *fault, SSL **out);

plankey_status pk_tls_send(SSL *session, pk_span data);
plankey_status pk_tls_receive(SSL *session, void *data, size_t capacity, size_t *got);

#endif
