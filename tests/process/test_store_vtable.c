/* What plankey/store.h promises, of each store that is written in C. */
#include "base/system.h"
#include "support/redis.h"
#include "support/stores.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NAME "plankey-v1/ab/abcdef.0"

enum { DIRECTORY, REDIS_TCP, REDIS_UNIX, KINDS };

static char url[512];
static pk_store store;

static void start(int kind) {
    if (kind == DIRECTORY) {
        snprintf(url, sizeof url, "%s/cache", scratch_directory());
    } else {
        test_redis server = test_redis_start(scratch_directory(), "");
        snprintf(url, sizeof url, "%s?prefix=[a*]%%5C%%3F:&lease=1s&db=2",
                 kind == REDIS_TCP ? server.url : server.unix_url);
    }
    store = open_store(30, "%s", url);
}

static void stop(void) {
    close_store(store);
}

START_TEST(the_first_put_stays_until_removed) {
    start(_i);
    assert_status(probe(store, NAME), PLANKEY_MISS);
    assert_status(store.vtable->remove(store.self, NAME), PLANKEY_MISS);
    assert_ok(put_text(store, NAME, "first"));
    assert_status(put_text(store, NAME, "second"), PLANKEY_EXISTS);
    assert_holds(store, NAME, "first");
    assert_ok(store.vtable->remove(store.self, NAME));
    assert_status(probe(store, NAME), PLANKEY_MISS);
    assert_ok(put_text(store, NAME, ""));
    assert_holds(store, NAME, "");
}
END_TEST

START_TEST(get_gives_the_first_bytes_up_to_the_limit) {
    enum { LARGEST = 3 << 20 };
    static const size_t sizes[] = {0, 1, 4096, 1 << 17, LARGEST};
    static const size_t limits[] = {0, 1, 4095, 4096, 4097, PLANKEY_MAX_BYTES, SIZE_MAX};
    static uint64_t data[LARGEST / 8];
    uint64_t seed = 1;
    for (size_t i = 0; i < PK_COUNT(data); i++) {
        data[i] = next_random(&seed);
    }
    start(_i);
    for (size_t i = 0; i < PK_COUNT(sizes) * PK_COUNT(limits); i++) {
        size_t size = sizes[i / PK_COUNT(limits)];
        size_t limit = limits[i % PK_COUNT(limits)];
        plankey_bytes *got = NULL;
        assert_status(store.vtable->get(store.self, NAME, limit, true, &got), PLANKEY_MISS);
        assert_ok(store.vtable->put(store.self, NAME, data, size));
        assert_ok(store.vtable->get(store.self, NAME, limit, true, &got));
        ck_assert(pk_span_equal(pk_bytes_span(got),
                                (pk_span){(const char *)data, size < limit ? size : limit}));
        plankey_bytes_free(got);
        assert_ok(store.vtable->remove(store.self, NAME));
    }
}
END_TEST

enum { MANY = 2500 };

typedef struct census {
    bool seen[MANY];
    size_t count;
} census;

static plankey_status note(void *user, const char *name, uint64_t size, int64_t used) {
    census *self = user;
    unsigned long number = strtoul(strrchr(name, '/') + 1, NULL, 10);
    ck_assert_uint_lt(number, MANY);
    ck_assert_uint_eq(size, strlen(name));
    ck_assert_int_lt(llabs(used - pk_wall_clock()), 300);
    self->count += !self->seen[number];
    self->seen[number] = true;
    return PLANKEY_OK;
}

static census take_census(const char *prefix) {
    census found = {0};
    plankey_bytes *cursor = NULL;
    do {
        plankey_bytes *next = NULL;
        assert_ok(store.vtable->list(store.self, prefix, cursor, note, &found, &next));
        plankey_bytes_free(cursor);
        cursor = next;
    } while (cursor);
    return found;
}

START_TEST(listings_hold_every_object_and_nothing_else) {
    start(_i);
    ck_assert_uint_eq(take_census("plankey-v1/").count, 0);
    for (int i = 0; i < MANY; i++) {
        char name[64];
        snprintf(name, sizeof name, "plankey-v1/%02x/%04d.0", i % 250, i);
        assert_ok(put_text(store, name, name));
    }
    void *lease = NULL;
    int64_t total = 0;
    assert_ok(put_text(store, "plankey-v2/00/0000.0", "another release's"));
    assert_ok(store.vtable->lock(store.self, "plankey-v1/00/0000", &lease));
    assert_ok(store.vtable->count(store.self, "plankey-v1/stats", &(int64_t){1}, &total, 1));
    ck_assert_uint_eq(take_census("plankey-v1/").count, MANY);
    ck_assert_uint_eq(take_census("plankey-v1/0").count, 16 * MANY / 250);
    ck_assert_uint_eq(take_census("plankey-v1/01/").count, MANY / 250);
    ck_assert_uint_eq(take_census("plankey-v1/01/025").count, 1);
    store.vtable->unlock(store.self, lease);
}
END_TEST

static plankey_status stop_listing(void *user, const char *name, uint64_t size, int64_t used) {
    (void)user, (void)size, (void)used;
    assert_ok(store.vtable->remove(store.self, name));
    return PLANKEY_INTERRUPTED;
}

START_TEST(a_visitor_may_use_the_store_and_stop_the_listing) {
    plankey_bytes *next = NULL;
    start(_i);
    assert_ok(put_text(store, "plankey-v1/ab/1.0", ""));
    assert_ok(put_text(store, "plankey-v1/ab/2.0", ""));
    assert_status(store.vtable->list(store.self, "plankey-v1/ab/", NULL, stop_listing, NULL, &next),
                  PLANKEY_INTERRUPTED);
    ck_assert_int_eq(probe(store, "plankey-v1/ab/1.0") + probe(store, "plankey-v1/ab/2.0"),
                     PLANKEY_MISS);
}
END_TEST

enum { RACERS = 8, ROUNDS = 50 };

/* Counts, in the store, its rounds and its wins. */
static int race(void *user) {
    for (int round = 0; round < ROUNDS; round++) {
        char name[64];
        int64_t totals[2];
        snprintf(name, sizeof name, "plankey-v1/ab/%d.0", round);
        plankey_status status = put_text(store, name, user);
        const int64_t deltas[] = {1, status == PLANKEY_OK};
        if ((status != PLANKEY_OK && status != PLANKEY_EXISTS) ||
            probe(store, name) != PLANKEY_OK ||
            store.vtable->count(store.self, "plankey-v1/race", deltas, totals, 2) != PLANKEY_OK) {
            return 1;
        }
    }
    return 0;
}

static void *race_on_thread(void *user) {
    return race(user) ? user : NULL;
}

START_TEST(threads_and_forked_children_race_with_one_winner) {
    pid_t children[RACERS];
    pthread_t threads[RACERS];
    int64_t totals[3] = {7, 7, 7};
    start(_i);
    assert_ok(store.vtable->count(store.self, "plankey-v1/race", NULL, totals, 3));
    ck_assert(!totals[0] && !totals[1] && !totals[2]);
    for (int i = 0; i < RACERS; i++) {
        children[i] = start_child(race, "child");
    }
    for (int i = 0; i < RACERS; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, race_on_thread, "thread"), 0);
    }
    for (int i = 0; i < RACERS; i++) {
        void *failed = NULL;
        pthread_join(threads[i], &failed);
        ck_assert_ptr_null(failed);
        ck_assert_int_eq(finish_child(children[i]), 0);
    }
    assert_ok(store.vtable->count(store.self, "plankey-v1/race", NULL, totals, 2));
    ck_assert_int_eq(totals[0], 2 * RACERS * ROUNDS);
    ck_assert_int_eq(totals[1], ROUNDS);
}
END_TEST

static int die_holding(void *user) {
    void *lease = NULL;
    return store.vtable->lock(store.self, user, &lease) == PLANKEY_OK ? raise(SIGKILL) : 1;
}

START_TEST(a_lease_excludes_others_until_it_is_released_or_its_holder_dies) {
    void *lease = NULL;
    void *second = NULL;
    start(_i);
    assert_ok(store.vtable->lock(store.self, NAME, &lease));
    assert_status(store.vtable->lock(store.self, NAME, &second), PLANKEY_EXISTS);
    assert_status(probe(store, NAME), PLANKEY_MISS);
    store.vtable->unlock(store.self, lease);

    ck_assert_int_eq(finish_child(start_child(die_holding, NAME)), -SIGKILL);
    plankey_status status = PLANKEY_EXISTS;
    while ((status = store.vtable->lock(store.self, NAME, &lease)) == PLANKEY_EXISTS) {
        pk_sleep(0.02);
    }
    assert_ok(status);
    store.vtable->unlock(store.self, lease);
}
END_TEST

void add_tests(TCase *tests) {
    const TTest *const contract[] = {
        the_first_put_stays_until_removed,
        get_gives_the_first_bytes_up_to_the_limit,
        listings_hold_every_object_and_nothing_else,
        a_visitor_may_use_the_store_and_stop_the_listing,
        threads_and_forked_children_race_with_one_winner,
        a_lease_excludes_others_until_it_is_released_or_its_holder_dies};
    tcase_add_checked_fixture(tests, NULL, stop);
    for (size_t i = 0; i < PK_COUNT(contract); i++) {
        tcase_add_loop_test(tests, contract[i], 0, KINDS);
    }
}
