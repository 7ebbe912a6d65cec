/* The Redis store against servers that fail. SIGPIPE is left fatal, so a test that gets it dies. */
#include "base/system.h"
#include "support/redis.h"
#include "support/stores.h"

#include <dlfcn.h>
#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define NAME "plankey-v1/ab/abcdef.0"

static const double TIMEOUT = 0.4;

/* For a busy machine; a wait with no bound would last until the test is killed. */
static const double SLACK = 3;

/* More than a socket's buffers hold. */
static const size_t LARGE = 64 << 20;

static void make_sigpipe_fatal(void) {
    ck_assert(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
}

static plankey_status put_large(pk_store store) {
    void *data = calloc(1, LARGE);
    plankey_status status = store.vtable->put(store.self, NAME, data, LARGE);
    free(data);
    return status;
}

static void assert_fails_then_pauses(pk_store store, bool writing, const char *cause) {
    double start = pk_clock();
    assert_error(writing ? put_large(store) : probe(store, NAME), PLANKEY_STORE, "", cause);
    ck_assert_double_lt(pk_clock() - start, TIMEOUT + SLACK);
    assert_error(probe(store, NAME), PLANKEY_STORE, "", "not tried again");
    assert_contains(plankey_error_message(), cause);
}

START_TEST(a_server_that_is_down_is_used_again_when_it_is_back) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(TIMEOUT, "%s", _i ? server.unix_url : server.url);
    test_redis_kill(&server);
    assert_fails_then_pauses(store, false, "cannot connect: Connection refused");
    test_redis_restart(&server);
    while (probe(store, NAME) != PLANKEY_MISS) {
        pk_sleep(0.05);
    }
    close_store(store);
}
END_TEST

START_TEST(a_restart_between_calls_goes_unnoticed) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(30, "%s", server.url);
    int64_t total = 0;
    for (int i = 0; i < 2; i++) {
        assert_ok(store.vtable->count(store.self, NAME, &(int64_t){5}, &total, 1));
        ck_assert_int_eq(total, 5);
        test_redis_kill(&server);
        test_redis_restart(&server);
    }
    close_store(store);
}
END_TEST

START_TEST(a_frozen_server_times_out_and_its_late_answer_is_not_used) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(30, "%s", server.url);
    assert_ok(put_text(store, NAME, "late"));
    assert_ok(put_text(store, "other", "other"));
    store.vtable->set_timeout(store.self, TIMEOUT);
    kill(server.pid, SIGSTOP);
    assert_fails_then_pauses(store, _i, _i ? "timed out while sending" : "timed out waiting");
    kill(server.pid, SIGCONT);
    store.vtable->set_timeout(store.self, 30);
    plankey_bytes *bytes = NULL;
    while (store.vtable->get(store.self, "other", 99, false, &bytes) != PLANKEY_OK) {
        pk_sleep(0.05);
    }
    ck_assert(pk_span_equal(pk_bytes_span(bytes), pk_span_of("other")));
    plankey_bytes_free(bytes);
    close_store(store);
}
END_TEST

static int kill_soon(void *server) {
    pk_sleep(0.5);
    return kill(((test_redis *)server)->pid, SIGKILL);
}

START_TEST(a_server_is_killed_in_mid_write) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(30, "%s", _i ? server.unix_url : server.url);
    assert_status(probe(store, NAME), PLANKEY_MISS);
    kill(server.pid, SIGSTOP);
    pid_t killer = start_child(kill_soon, &server);
    assert_fails_then_pauses(store, true, "onnect");
    ck_assert_int_eq(finish_child(killer), 0);
    close_store(store);
}
END_TEST

START_TEST(a_full_server_refuses_writes_and_goes_on_serving_reads) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(30, "%s", server.url);
    void *lease = NULL;
    plankey_bytes *bytes = NULL;
    int64_t total = 0;
    assert_ok(put_text(store, NAME, "plan"));
    test_redis_ask(&server, "CONFIG SET maxmemory 1");
    assert_error(put_text(store, "other", "plan"), PLANKEY_STORE, "", "OOM");
    assert_error(store.vtable->lock(store.self, NAME, &lease), PLANKEY_STORE, "", "OOM");
    assert_error(store.vtable->count(store.self, NAME, &(int64_t){1}, &total, 1), PLANKEY_STORE, "",
                 "OOM");
    assert_ok(store.vtable->get(store.self, NAME, SIZE_MAX, true, &bytes));
    plankey_bytes_free(bytes);
    assert_ok(store.vtable->remove(store.self, NAME));
    close_store(store);
}
END_TEST

/* A stand-in for a server: to each connection it sends `answer`, a byte every `gap` seconds. */
typedef struct impostor {
    const char *answer;
    double gap;
    const char *cause;
    int listener;
} impostor;

static int impersonate(void *user) {
    const impostor *self = user;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int fd = 0; (fd = accept(self->listener, NULL, NULL)) >= 0; close(fd)) {
        char request[4096];
        bool open = read(fd, request, sizeof request) > 0;
        for (const char *at = self->answer; open && *at; at++) {
            open = send(fd, at, 1, MSG_NOSIGNAL) == 1;
            pk_sleep(self->gap);
        }
    }
    return 1;
}

#define TEN "0123456789"

static const impostor impostors[] = {
    {"", 0, "the server closed the connection", 0},
    {"$10\r\n01234", 0, "the server closed the connection", 0},
    {"$999\r\n" TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN, 0.1, "timed out", 0},
    {"HTTP/1.1 400 Bad Request\r\n", 0, "does not speak Redis's protocol", 0},
    {"*2000000000\r\n", 0, "does not speak Redis's protocol", 0},
    {"-LOADING \033[2Jwait\r\n", 0, "LOADING \\", 0},
    {":7\r\n", 0, "wrong type", 0},
    {"-MOVED 1 127.0.0.1:1\r\n", 0, "Redis Cluster", 0},
};

START_TEST(a_wrong_answer_is_a_failure_and_not_a_miss) {
    uint16_t port = 0;
    impostor server = impostors[_i];
    server.listener = listen_on_loopback(&port);
    start_child(impersonate, &server);
    pk_store store = open_store(server.gap > 0 ? TIMEOUT : 30, "redis://127.0.0.1:%u", port);
    double start = pk_clock();
    assert_error(probe(store, NAME), PLANKEY_STORE, "", server.cause);
    ck_assert_double_lt(pk_clock() - start, TIMEOUT + SLACK);
    close_store(store);
}
END_TEST

/* Stands in for the C library's, so that no name server is asked. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai) {
    if (req->ai_flags & AI_NUMERICHOST) {
        int (*real)(const char *, const char *, const struct addrinfo *, struct addrinfo **) = NULL;
        *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
        return real(name, service, req, pai);
    }
    if (strcmp(name, "slow.invalid") == 0) {
        pause();
    }
    return EAI_NONAME;
}

START_TEST(a_name_lookup_is_within_the_time_out) {
    pk_store store = open_store(_i ? TIMEOUT : 30, "redis://%s.invalid", _i ? "slow" : "unknown");
    assert_fails_then_pauses(store, false, _i ? "timed out looking up" : "cannot look up the host");
    close_store(store);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, make_sigpipe_fatal, NULL);
    tcase_add_loop_test(tests, a_server_that_is_down_is_used_again_when_it_is_back, 0, 2);
    tcase_add_test(tests, a_restart_between_calls_goes_unnoticed);
    tcase_add_loop_test(tests, a_frozen_server_times_out_and_its_late_answer_is_not_used, 0, 2);
    tcase_add_loop_test(tests, a_server_is_killed_in_mid_write, 0, 2);
    tcase_add_test(tests, a_full_server_refuses_writes_and_goes_on_serving_reads);
    tcase_add_loop_test(tests, a_wrong_answer_is_a_failure_and_not_a_miss, 0,
                        (int)PK_COUNT(impostors));
    tcase_add_loop_test(tests, a_name_lookup_is_within_the_time_out, 0, 2);
}
