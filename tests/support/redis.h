/* A real Redis server on loopback, for tests and benchmarks. Each of these aborts if it fails. */
#ifndef TESTS_SUPPORT_REDIS_H
#define TESTS_SUPPORT_REDIS_H

#include <stdint.h>
#include <sys/types.h>

typedef struct test_redis {
    pid_t pid;
    uint16_t port;
    uint16_t tls_port; /* in use if the configuration names a tls-cert-file */
    char directory[200];
    char url[64];
    char unix_url[256];
} test_redis;

/* Starts the redis-server on PATH in `directory`, with more lines of configuration. It listens on
 * a port and a socket, and dies with the calling thread. */
test_redis test_redis_start(const char *directory, const char *configuration);
void test_redis_kill(test_redis *server);

/* After a kill: the same addresses, and no data. */
void test_redis_restart(test_redis *server);

/* Sends a command as a line of words, and returns the text of the raw reply until the next call. */
const char *test_redis_ask(const test_redis *server, const char *command);

/* A field of INFO, such as "connected_clients". Asking takes one connection and one command. */
long test_redis_info(const test_redis *server, const char *field);

/* A socket that listens on a free port of 127.0.0.1. */
int listen_on_loopback(uint16_t *port);

#endif
