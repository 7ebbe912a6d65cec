#include "store/redis/socket.h"

#include "base/error.h"
#include "base/system.h"
#include "store/interrupt.h"
#include "store/redis/resolve.h"

#include <errno.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* Returns 0 or an errno value. */
static int await(int fd, short events, double deadline) {
    for (;;) {
        struct pollfd watch = {.fd = fd, .events = events};
        double left = deadline - pk_clock();
        if (left <= 0) {
            return ETIMEDOUT;
        }
        int ready = poll(&watch, 1, (int)ceil(fmin(left, PK_INTERRUPT_SECONDS) * 1000));
        if (ready > 0) {
            return 0;
        }
        if (ready < 0 && errno != EINTR) {
            return errno;
        }
        if (pk_interrupted()) {
            return ECANCELED;
        }
    }
}

static int finish_connecting(int fd, double deadline) {
    int code = await(fd, POLLOUT, deadline);
    socklen_t size = sizeof code;
    if (code == 0 && getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &size) != 0) {
        return errno;
    }
    return code;
}

static int connect_to(pk_socket *self, const struct sockaddr *address, socklen_t size,
                      double deadline) {
    struct stat info;
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return errno;
    }
    int code = connect(fd, address, size) == 0 ? 0 : errno;
    if (code == EINPROGRESS) {
        code = finish_connecting(fd, deadline);
    }
    if (code || fstat(fd, &info) != 0) {
        code = code ? code : errno;
        close(fd);
        return code;
    }
    self->fd = fd;
    self->generation = pk_fork_generation();
    self->inode = info.st_ino;
    return 0;
}

static plankey_status connected(int code) {
    return code ? pk_fail_errno(PLANKEY_STORE, code, "cannot connect") : PLANKEY_OK;
}

plankey_status pk_socket_connect_tcp(pk_socket *self, const char *host, uint16_t port) {
    struct addrinfo *addresses = NULL;
    PK_TRY(pk_resolve(host, port, self->deadline, &addresses));
    int code = EADDRNOTAVAIL;
    for (const struct addrinfo *at = addresses; at && code; at = at->ai_next) {
        /* An address that drops packets must leave time for the next. */
        double deadline = at->ai_next ? (pk_clock() + self->deadline) / 2 : self->deadline;
        code = connect_to(self, at->ai_addr, at->ai_addrlen, deadline);
    }
    freeaddrinfo(addresses);
    if (code == 0) {
        /* Without probes, a firewall may silently forget a connection that idles during planning.
         */
        const int on = 1;
        const int idle_seconds = 30;
        setsockopt(self->fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
        setsockopt(self->fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
        setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
    return connected(code);
}

plankey_status pk_socket_connect_unix(pk_socket *self, const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, path, strnlen(path, sizeof address.sun_path - 1));
    return connected(connect_to(self, (struct sockaddr *)&address, sizeof address, self->deadline));
}

static plankey_status broken(int code, const char *doing) {
    return code == ETIMEDOUT ? pk_fail(PLANKEY_STORE, "timed out %s", doing)
                             : pk_fail_errno(PLANKEY_STORE, code, "lost the connection %s", doing);
}

plankey_status pk_socket_send(pk_socket *self, pk_span data) {
    int code = 0;
    for (size_t done = 0; done < data.size && code == 0;) {
        ssize_t count = send(self->fd, data.data + done, data.size - done, MSG_NOSIGNAL);
        if (count >= 0) {
            done += (size_t)count;
        } else {
            code = errno == EAGAIN || errno == EINTR ? await(self->fd, POLLOUT, self->deadline)
                                                     : errno;
        }
    }
    return code ? broken(code, "while sending") : PLANKEY_OK;
}

plankey_status pk_socket_receive(pk_socket *self, void *data, size_t capacity, size_t *got) {
    int code = 0;
    while ((code = await(self->fd, POLLIN, self->deadline)) == 0) {
        ssize_t count = recv(self->fd, data, capacity, 0);
        if (count > 0) {
            *got = (size_t)count;
            return PLANKEY_OK;
        }
        if (count == 0) {
            return pk_fail(PLANKEY_STORE, "the server closed the connection");
        }
        if (errno != EAGAIN && errno != EINTR) {
            code = errno;
            break;
        }
    }
    return broken(code, "waiting for an answer");
}

bool pk_socket_is_reusable(const pk_socket *self) {
    struct pollfd watch = {.fd = self->fd, .events = POLLIN};
    return self->generation == pk_fork_generation() && poll(&watch, 1, 0) == 0;
}

/* A child may have closed what it inherited, and reused the number for a file of its own. */
static bool still_names_the_socket(const pk_socket *self) {
    struct stat info;
    return fstat(self->fd, &info) == 0 && S_ISSOCK(info.st_mode) && info.st_ino == self->inode;
}

void pk_socket_close(pk_socket *self) {
    if (self->fd >= 0 &&
        (self->generation == pk_fork_generation() || still_names_the_socket(self))) {
        close(self->fd);
    }
    self->fd = -1;
}
