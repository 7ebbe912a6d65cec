/* rediss:// against a real server, with certificates made for each test. */
#include "support/redis.h"
#include "support/stores.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NAME "plankey-v1/ab/abcdef.0"
#define SERVER "tls-cert-file server.pem\ntls-key-file server.key\ntls-ca-cert-file client.pem\n"

typedef struct identity {
    const char *certificate, *key, *extension;
} identity;

static int make_certificate(void *user) {
    const identity *self = user;
    int log = open("openssl.log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (log >= 0 && dup2(log, STDERR_FILENO) >= 0) {
        execlp("openssl", "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-days", "2",
               "-subj", "/O=plankey", "-addext", self->extension, "-out", self->certificate,
               "-keyout", self->key, NULL);
    }
    return 127;
}

/* Each certificate signs itself, and so is its own authority. */
static test_redis start(const char *server_name, const char *configuration) {
    char extension[64];
    snprintf(extension, sizeof extension, "subjectAltName=%s", server_name);
    identity identities[] = {{"server.pem", "server.key", extension},
                             {"client.pem", "client.key", "subjectAltName=DNS:localhost"}};
    const char *directory = scratch_directory();
    ck_assert_int_eq(chdir(directory), 0);
    for (size_t i = 0; i < PK_COUNT(identities); i++) {
        ck_assert_int_eq(finish_child(start_child(make_certificate, &identities[i])), 0);
    }
    ck_assert(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    return test_redis_start(directory, configuration);
}

static const struct {
    const char *server_name, *host, *query, *cause;
} checks[] = {
    {"DNS:localhost", "localhost", "ca=server.pem", NULL},
    {"IP:127.0.0.1", "127.0.0.1", "ca=server.pem", NULL},
    {"DNS:other.invalid", "localhost", "ca=server.pem", "not trusted: hostname mismatch"},
    {"DNS:localhost", "127.0.0.1", "ca=server.pem", "not trusted: IP address mismatch"},
    {"DNS:localhost", "localhost", "ca=client.pem", "not trusted"},
    {"DNS:localhost", "localhost", "", "not trusted"},
};

START_TEST(the_server_must_prove_its_name) {
    test_redis server = start(checks[_i].server_name, SERVER "tls-auth-clients no");
    pk_store store =
        open_store(30, "rediss://%s:%u?%s", checks[_i].host, server.tls_port, checks[_i].query);
    if (checks[_i].cause) {
        assert_error(put_text(store, NAME, "plan"), PLANKEY_STORE, "", checks[_i].cause);
    } else {
        static char large[1 << 20];
        memset(large, 'x', sizeof large - 1);
        assert_ok(put_text(store, NAME, large));
        assert_holds(store, NAME, large);
    }
    ck_assert_str_eq(test_redis_ask(&server, "EXISTS " NAME),
                     checks[_i].cause ? ":0\r\n" : ":1\r\n");
    close_store(store);
}
END_TEST

static int read_and_close(void *store) {
    plankey_status status = probe(*(pk_store *)store, NAME);
    close_store(*(pk_store *)store);
    return (int)status;
}

START_TEST(a_client_certificate_serves_across_fork_and_an_outage) {
    test_redis server = start("DNS:localhost", SERVER);
    setenv("SSL_CERT_FILE", "server.pem", 1);
    pk_store nameless = open_store(30, "rediss://localhost:%u", server.tls_port);
    assert_error(probe(nameless, NAME), PLANKEY_STORE, "", "TLS: ");
    close_store(nameless);

    pk_store store =
        open_store(30, "rediss://localhost:%u?cert=client.pem&key=client.key", server.tls_port);
    assert_ok(put_text(store, NAME, "plan"));
    long before = test_redis_info(&server, "total_connections_received");
    ck_assert_int_eq(finish_child(start_child(read_and_close, &store)), PLANKEY_OK);
    assert_holds(store, NAME, "plan");
    ck_assert_int_eq(test_redis_info(&server, "total_connections_received") - before, 1 + 1);

    store.vtable->set_timeout(store.self, 0.2);
    kill(server.pid, SIGSTOP);
    assert_error(probe(store, NAME), PLANKEY_STORE, "", "TLS: timed out");
    close_store(store);
    assert_status(try_to_open("rediss://localhost?cert=client.pem&key=server.key"),
                  PLANKEY_INVALID);
}
END_TEST

START_TEST(a_server_without_tls_gets_neither_password_nor_data) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(0.5, "rediss://:hunter2@127.0.0.1:%u", server.port);
    assert_error(put_text(store, NAME, "plan"), PLANKEY_STORE, "", "TLS: ");
    const char *commands = test_redis_ask(&server, "INFO commandstats");
    ck_assert(!strstr(commands, "cmdstat_auth") && !strstr(commands, "cmdstat_set"));
    close_store(store);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_server_must_prove_its_name, 0, (int)PK_COUNT(checks));
    tcase_add_test(tests, a_client_certificate_serves_across_fork_and_an_outage);
    tcase_add_test(tests, a_server_without_tls_gets_neither_password_nor_data);
}
