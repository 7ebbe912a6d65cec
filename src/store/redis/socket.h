/* A stream socket whose every wait ends at a deadline.
 *
 * hiredis's own sockets will not do: they raise SIGPIPE, survive exec, and time out for each read,
 * so that a server which trickles holds the caller for ever. */
#ifndef PK_STORE_REDIS_SOCKET_H
#define PK_STORE_REDIS_SOCKET_H

#include "base/buffer.h"

#include <sys/types.h>

typedef struct pk_socket {
    int fd;              /* -1 when closed */
    double deadline;     /* on pk_clock; set before each use */
    unsigned generation; /* of the process that opened it */
    ino_t inode;
} pk_socket;

plankey_status pk_socket_connect_tcp(pk_socket *self, const char *host, uint16_t port);
plankey_status pk_socket_connect_unix(pk_socket *self, const char *path);

plankey_status pk_socket_send(pk_socket *self, pk_span data);

/* Gets at least one byte; the end of the stream is a failure. */
plankey_status pk_socket_receive(pk_socket *self, void *data, size_t capacity, size_t *got);

/* Whether this process opened it, and the peer has neither spoken unasked nor hung up. */
bool pk_socket_is_reusable(const pk_socket *self);

/* In a forked child, leaves the parent's connection as it is. */
void pk_socket_close(pk_socket *self);

#endif
