/* A Redis hit against a bare GET of the same bytes, and the load that waiters put on the server. */
#include "base/system.h"
#include "cache/cache.h"
#include "support/bench.h"
#include "support/files.h"
#include "support/redis.h"

#include <hiredis/hiredis.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { WAITERS = 256, WAIT_SECONDS = 8 };

typedef struct subject {
    plankey_cache *cache;
    plankey_key key;
    redisContext *bare;
    pk_name name;
} subject;

static void hit(void *user) {
    subject *self = user;
    plankey_result *result = NULL;
    bench_require(plankey_cache_get(self->cache, &self->key, NULL, &result));
    plankey_result_free(result);
}

static void bare_get(void *user) {
    subject *self = user;
    redisReply *reply = redisCommand(self->bare, "GET %s", self->name.text);
    if (!reply || reply->type != REDIS_REPLY_STRING) {
        abort();
    }
    freeReplyObject(reply);
}

static void measure_hits(const test_redis *server, size_t size) {
    subject self = {.key = {{(uint8_t)(size >> 10), (uint8_t)(size >> 18)}}};
    void *payload = calloc(1, size);
    char what[80];
    self.bare = redisConnect("127.0.0.1", server->port);
    bench_require(plankey_cache_open(server->url, NULL, &self.cache));
    bench_require(plankey_cache_put(self.cache, &self.key, payload, size, NULL, NULL));
    self.name = pk_name_object(self.cache->top_folder, &(pk_place){.key = self.key});
    bench_side ours = {hit, &self, 0};
    bench_side theirs = {bare_get, &self, 0};
    bench_pair(&ours, &theirs, 201, 10);
    snprintf(what, sizeof what, "Redis hit of %zu KiB / bare GET", size >> 10);
    bench_at_most(what, ours.seconds, theirs.seconds, 1.5);
    plankey_cache_close(self.cache);
    redisFree(self.bare);
    free(payload);
}

static const plankey_key contested = {{0xff}};

static plankey_status never_computed(void *user, plankey_bytes **out) {
    (void)user, (void)out;
    return plankey_error_set(PLANKEY_FAILED, "a waiter computed");
}

static void *wait_for_result(void *cache) {
    plankey_result *result = NULL;
    bench_require(
        plankey_cache_get_or_compute(cache, &contested, never_computed, NULL, NULL, &result));
    plankey_result_free(result);
    return NULL;
}

typedef struct crowd {
    const test_redis *server;
    plankey_cache *caches[WAITERS]; /* one each, as if they were processes */
    pthread_t threads[WAITERS];
} crowd;

/* Holds the lease while the waiters arrive together, and counts their commands each second. */
static plankey_status watch_waiters(void *user, plankey_bytes **out) {
    crowd *self = user;
    long total = test_redis_info(self->server, "total_commands_processed");
    double clock = pk_clock();
    double busiest = 0;
    for (size_t i = 0; i < WAITERS; i++) {
        bench_require(plankey_cache_open(self->server->url, NULL, &self->caches[i]));
        if (pthread_create(&self->threads[i], NULL, wait_for_result, self->caches[i]) != 0) {
            abort();
        }
    }
    printf("%d waiters, requests in each second from their arrival:", WAITERS);
    for (int second = 0; second < WAIT_SECONDS; second++) {
        pk_sleep(1);
        long now = test_redis_info(self->server, "total_commands_processed");
        double rate = (double)(now - total) / (pk_clock() - clock);
        total = now;
        clock = pk_clock();
        busiest = fmax(busiest, rate);
        printf(" %.0f", rate);
    }
    printf("\nbusiest second: %.0f (target under 1000: %s)\n", busiest,
           busiest < 1000 ? "met" : "MISSED");
    return plankey_bytes_new("plan", 4, out);
}

static void measure_waiters(const test_redis *server) {
    crowd self = {.server = server};
    plankey_cache *cache = NULL;
    plankey_result *result = NULL;
    bench_require(plankey_cache_open(server->url, NULL, &cache));
    bench_require(
        plankey_cache_get_or_compute(cache, &contested, watch_waiters, &self, NULL, &result));
    for (size_t i = 0; i < WAITERS; i++) {
        pthread_join(self.threads[i], NULL);
        plankey_cache_close(self.caches[i]);
    }
    plankey_result_free(result);
    plankey_cache_close(cache);
}

int main(void) {
    char directory[] = "/tmp/plankey-bench-XXXXXX";
    if (!mkdtemp(directory)) {
        return EXIT_FAILURE;
    }
    test_redis server = test_redis_start(directory, "");
    for (size_t size = 1 << 10; size <= 4 << 20; size *= 16) {
        measure_hits(&server, size);
    }
    measure_waiters(&server);
    test_redis_kill(&server);
    remove_tree(directory);
    return EXIT_SUCCESS;
}
