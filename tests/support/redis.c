#include "support/redis.h"

#include "base/system.h"
#include "support/files.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static void require(bool met, const char *what) {
    if (!met) {
        fprintf(stderr, "test server: cannot %s\n", what);
        abort();
    }
}

int listen_on_loopback(uint16_t *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0 && bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, 16) == 0 &&
                getsockname(fd, (struct sockaddr *)&address, &size) == 0,
            "listen");
    *port = ntohs(address.sin_port);
    return fd;
}

static int connect_to(const test_redis *server) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%.90s/redis.sock", server->directory);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0, "make a socket");
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

/* False if the server gave up, as when another process took its port first. */
static bool launch(test_redis *server) {
    char ports[2][8];
    snprintf(ports[0], sizeof ports[0], "%u", server->port);
    snprintf(ports[1], sizeof ports[1], "%u", server->tls_port);
    server->pid = fork();
    require(server->pid >= 0, "fork");
    if (server->pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && chdir(server->directory) == 0) {
            execlp("redis-server", "redis-server", "./redis.conf", "--port", ports[0], "--tls-port",
                   ports[1], NULL);
        }
        _exit(127);
    }
    while (waitpid(server->pid, NULL, WNOHANG) == 0) {
        int fd = connect_to(server);
        char byte = 0;
        bool ready = fd >= 0 && send(fd, "PING\r\n", 6, MSG_NOSIGNAL) > 0 && read(fd, &byte, 1) > 0;
        if (fd >= 0) {
            close(fd);
        }
        if (ready) {
            return true;
        }
        pk_sleep(0.005);
    }
    return false;
}

test_redis test_redis_start(const char *directory, const char *configuration) {
    test_redis server = {0};
    char path[sizeof server.directory + 16];
    pk_buffer text = {0};
    snprintf(server.directory, sizeof server.directory, "%s", directory);
    snprintf(path, sizeof path, "%s/redis.conf", server.directory);
    pk_buffer_printf(&text, "bind 127.0.0.1\nunixsocket redis.sock\nsave \"\"\nlogfile log\n%s\n",
                     configuration);
    write_file(path, text.data, text.size);
    pk_buffer_free(&text);
    int tries = 0;
    do {
        require(++tries < 5, "start redis-server");
        close(listen_on_loopback(&server.port));
        if (strstr(configuration, "tls-cert-file")) {
            close(listen_on_loopback(&server.tls_port));
        }
    } while (!launch(&server));
    snprintf(server.url, sizeof server.url, "redis://127.0.0.1:%u", server.port);
    snprintf(server.unix_url, sizeof server.unix_url, "redis+unix://%s/redis.sock", directory);
    return server;
}

void test_redis_kill(test_redis *server) {
    require(kill(server->pid, SIGKILL) == 0 && waitpid(server->pid, NULL, 0) > 0, "kill it");
}

void test_redis_restart(test_redis *server) {
    require(launch(server), "restart redis-server");
}

const char *test_redis_ask(const test_redis *server, const char *command) {
    static char reply[1 << 16];
    size_t size = 0;
    int fd = connect_to(server);
    require(fd >= 0 && dprintf(fd, "%s\r\n", command) > 0 && shutdown(fd, SHUT_WR) == 0 &&
                pk_read_fully(fd, reply, sizeof reply - 1, &size) == 0,
            "ask it");
    close(fd);
    reply[size] = '\0';
    return reply;
}

long test_redis_info(const test_redis *server, const char *field) {
    char label[64];
    int size = snprintf(label, sizeof label, "\n%s:", field);
    const char *found = strstr(test_redis_ask(server, "INFO"), label);
    require(found != NULL, "find the field");
    return strtol(found + size, NULL, 10);
}
