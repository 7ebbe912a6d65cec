/* The Redis store against a healthy server: URLs, logins, expiry, leases and connections. */
#include "base/system.h"
#include "support/redis.h"
#include "support/stores.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME "plankey-v1/ab/abcdef.0"

static const char *const refused[][2] = {
    {"redis://", "names no host"},
    {"redis://:hunter2@127.0.0.1/plans", "database must be a number"},
    {"redis://127.0.0.1/01", "database must be a number"},
    {"redis://127.0.0.1/1?db=2", "db is given twice"},
    {"redis://127.0.0.1?password=hunter2", "unknown option"},
    {"redis://127.0.0.1?prefix", "prefix needs a value"},
    {"redis://127.0.0.1?ttl=0", "ttl must be a time"},
    {"redis://127.0.0.1?lease=soon", "lease must be a time"},
    {"redis://127.0.0.1?ca=/ca.pem", "need TLS"},
    {"redis://ann:hunter2/x@127.0.0.1", "ambiguous"},
    {"rediss://127.0.0.1?key=/key.pem", "key needs cert"},
    {"rediss://:hunter2@127.0.0.1?ca=/no/such.pem", "/no/such.pem: No such file"},
    {"redis:/:hunter2@127.0.0.1", "mistyped URL"},
    {" redis://:hunter2@127.0.0.1", "mistyped URL"},
    {"redis+unix://run/redis.sock", "name a socket as"},
    {"unix:///123456789/123456789/123456789/123456789/123456789/123456789/123456789/123456789/"
     "123456789/123456789/123456789",
     "at most 107 bytes"},
};

START_TEST(bad_urls_are_refused_without_their_passwords) {
    assert_status(try_to_open(refused[_i][0]), PLANKEY_INVALID);
    assert_contains(plankey_error_message(), refused[_i][1]);
    ck_assert_ptr_null(strstr(plankey_error_message(), "hunter"));
}
END_TEST

/* The commands and keys that docs/stores.md lists. */
#define ACCOUNT                                                                                    \
    "user ann on >p@ss/word ~team:* +get +getrange +set +del +strlen +scan +select +eval "         \
    "+pexpire +hget +hincrby\n"

static const struct {
    const char *configuration, *login, *database, *cause;
} logins[] = {
    {"requirepass hunter2", ":hunter2@", "", NULL},
    {"requirepass hunter2", "hunter2@", "/3", NULL},
    {ACCOUNT "user default off", "ann:p%40ss%2Fword@", "/3", NULL},
    {"requirepass other", ":hunter2@", "/3", "rejected the user name or password"},
    {"requirepass other", "", "", "NOAUTH"},
    {"", ":hunter2@", "", "refused the login"},
    {"rename-command AUTH \"\"", ":hunter2@", "", "refused the login"},
    {"", "", "/99", "DB index is out of range"},
};

START_TEST(logs_in_or_says_why_not) {
    test_redis server = test_redis_start(scratch_directory(), logins[_i].configuration);
    pk_store store = open_store(30, "redis://%s127.0.0.1:%u%s?prefix=team:", logins[_i].login,
                                server.port, logins[_i].database);
    if (logins[_i].cause) {
        assert_error(put_text(store, NAME, "plan"), PLANKEY_STORE, "", logins[_i].cause);
        ck_assert_ptr_null(strstr(plankey_error_message(), "hunter"));
        assert_error(probe(store, NAME), PLANKEY_STORE, "", "not tried again");
        ck_assert_ptr_null(strstr(test_redis_ask(&server, "KEYS *"), NAME));
    } else {
        void *lease = NULL;
        int64_t total = 0;
        assert_ok(put_text(store, NAME, "plan"));
        assert_holds(store, NAME, "plan");
        assert_ok(store.vtable->count(store.self, NAME, &(int64_t){-4}, &total, 1));
        ck_assert_int_eq(total, -4);
        for (int i = 0; i < 2; i++) {
            assert_ok(store.vtable->lock(store.self, NAME, &lease));
            store.vtable->unlock(store.self, lease);
        }
    }
    close_store(store);
}
END_TEST

static long ask_number(const test_redis *server, const char *command) {
    const char *reply = test_redis_ask(server, command);
    return strtol(reply[0] == '$' ? strchr(reply, '\n') : reply + 1, NULL, 10);
}

START_TEST(keys_have_the_prefix_database_and_expiry) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store plain = open_store(30, "redis://localhost:%u", server.port);
    pk_store apart = open_store(30, "%s/1", server.url);
    pk_store brief = open_store(30, "%s?prefix=team%%20a:&ttl=1h", server.url);
    assert_ok(put_text(plain, NAME, "plain"));
    assert_ok(put_text(apart, NAME, "apart"));
    assert_ok(put_text(brief, NAME, "brief"));
    ck_assert_str_eq(test_redis_ask(&server, "GET " NAME), "$5\r\nplain\r\n");
    ck_assert_int_eq(ask_number(&server, "TTL " NAME), -1);
    ck_assert_int_gt(ask_number(&server, "TTL \"team a:" NAME "\""), 3400);
    ck_assert_int_gt(ask_number(&server, "TTL \"team a:" NAME ":used\""), 3400);
    assert_ok(plain.vtable->remove(plain.self, NAME));
    assert_ok(brief.vtable->remove(brief.self, NAME));
    ck_assert_int_eq(ask_number(&server, "DBSIZE"), 0);
    assert_holds(apart, NAME, "apart");
    close_store(plain);
    close_store(apart);
    close_store(brief);
}
END_TEST

START_TEST(a_use_is_recorded_even_after_the_server_has_evicted_its_time) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(30, "%s?ttl=1h", server.url);
    assert_ok(put_text(store, NAME, "plan"));
    test_redis_ask(&server, "DEL " NAME ":used");
    assert_holds(store, NAME, "plan");
    ck_assert_int_eq(ask_number(&server, "DBSIZE"), 1);
    store.vtable->touch(store.self, NAME);
    ck_assert_int_gt(ask_number(&server, "GET " NAME ":used"), pk_wall_clock() - 300);
    ck_assert_int_gt(ask_number(&server, "TTL " NAME ":used"), 0);
    close_store(store);
}
END_TEST

START_TEST(a_key_of_another_type_reads_as_damage) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(30, "%s", server.url);
    test_redis_ask(&server, "LPUSH " NAME " item");
    assert_holds(store, NAME, "");
    assert_status(put_text(store, NAME, "plan"), PLANKEY_EXISTS);
    close_store(store);
}
END_TEST

static void await_lease(const test_redis *server) {
    while (ask_number(server, "EXISTS " NAME ":lease") == 0) {
        pk_sleep(0.01);
    }
}

START_TEST(a_holder_retakes_a_lost_lease_and_spares_anothers) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(30, "%s?lease=400ms", server.url);
    void *lease = NULL;
    assert_ok(store.vtable->lock(store.self, NAME, &lease));
    test_redis_kill(&server);
    test_redis_restart(&server);
    await_lease(&server);

    test_redis_ask(&server, "SET " NAME ":lease 42");
    pk_sleep(0.3);
    store.vtable->unlock(store.self, lease);
    ck_assert_int_eq(ask_number(&server, "GET " NAME ":lease"), 42);
    ck_assert_int_eq(ask_number(&server, "TTL " NAME ":lease"), -1);
    close_store(store);
}
END_TEST

typedef struct inheritance {
    pk_store store;
    void *lease;
} inheritance;

static int use_and_close(void *user) {
    inheritance *self = user;
    plankey_status status = probe(self->store, NAME);
    self->store.vtable->unlock(self->store.self, self->lease);
    close_store(self->store);
    return (int)status;
}

START_TEST(a_forked_child_leaves_the_connection_and_lease_alone) {
    test_redis server = test_redis_start(scratch_directory(), "");
    inheritance parent = {.store = open_store(30, "%s?lease=1h", server.url)};
    assert_ok(put_text(parent.store, NAME, "plan"));
    assert_ok(parent.store.vtable->lock(parent.store.self, NAME, &parent.lease));
    long before = test_redis_info(&server, "total_connections_received");
    ck_assert_int_eq(finish_child(start_child(use_and_close, &parent)), PLANKEY_OK);
    assert_holds(parent.store, NAME, "plan");
    ck_assert_int_eq(test_redis_info(&server, "total_connections_received") - before, 1 + 1);
    ck_assert_int_eq(ask_number(&server, "EXISTS " NAME ":lease"), 1);
    parent.store.vtable->unlock(parent.store.self, parent.lease);
    close_store(parent.store);
}
END_TEST

static int connection_fd;

static int reuse_the_descriptor(void *user) {
    if (dup2(STDERR_FILENO, connection_fd) < 0 || probe(*(pk_store *)user, NAME) != PLANKEY_MISS) {
        return 1;
    }
    return dup(STDERR_FILENO) == connection_fd || fcntl(connection_fd, F_GETFD) != 0;
}

START_TEST(the_descriptor_is_not_passed_on_by_exec_nor_closed_once_reused) {
    test_redis server = test_redis_start(scratch_directory(), "");
    pk_store store = open_store(30, "%s", server.url);
    struct stat info;
    connection_fd = fcntl(STDERR_FILENO, F_DUPFD, 0);
    close(connection_fd);
    assert_status(probe(store, NAME), PLANKEY_MISS);
    ck_assert(fstat(connection_fd, &info) == 0 && S_ISSOCK(info.st_mode));
    ck_assert_int_eq(fcntl(connection_fd, F_GETFD), FD_CLOEXEC);
    ck_assert_int_eq(finish_child(start_child(reuse_the_descriptor, &store)), 0);
    close_store(store);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, bad_urls_are_refused_without_their_passwords, 0,
                        (int)PK_COUNT(refused));
    tcase_add_loop_test(tests, logs_in_or_says_why_not, 0, (int)PK_COUNT(logins));
    tcase_add_test(tests, keys_have_the_prefix_database_and_expiry);
    tcase_add_test(tests, a_use_is_recorded_even_after_the_server_has_evicted_its_time);
    tcase_add_test(tests, a_key_of_another_type_reads_as_damage);
    tcase_add_test(tests, a_holder_retakes_a_lost_lease_and_spares_anothers);
    tcase_add_test(tests, a_forked_child_leaves_the_connection_and_lease_alone);
    tcase_add_test(tests, the_descriptor_is_not_passed_on_by_exec_nor_closed_once_reused);
}
