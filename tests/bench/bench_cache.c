/* Hits, puts and explanations on a directory, against bare system calls on the same files. */
#include "base/system.h"
#include "cache/objects.h"
#include "store/directory.h"
#include "support/bench.h"
#include "support/files.h"
#include "support/synthetic.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PAYLOAD = 30000, HOT = 100 };

static uint8_t payload[PAYLOAD + 4096];
static plankey_store_vtable unsynced;

typedef struct filled {
    char root[64];
    plankey_cache *cache;
    plankey_key keys[HOT];
    pk_file_path paths[HOT];
    size_t turn;
    uint64_t next_key;
} filled;

/* Laying out 100,000 entries through put would spend minutes in fsync. */
static plankey_status put_unsynced(void *self, const char *name, const void *data, size_t size) {
    pk_file_path path;
    PK_TRY(pk_directory_path(self, NULL, name, "", &path));
    int fd = pk_directory_create(&path, O_WRONLY);
    int code = pk_write_fully(fd, data, size);
    close(fd);
    return code ? plankey_error_set(PLANKEY_STORE, "cannot write") : PLANKEY_OK;
}

/* Gives a cache that fills the directory quickly. */
static plankey_cache *begin_filling(filled *self) {
    pk_store store;
    plankey_cache *filler = NULL;
    snprintf(self->root, sizeof self->root, "/var/tmp/plankey-bench-XXXXXX");
    if (!mkdtemp(self->root)) {
        abort();
    }
    bench_require(plankey_cache_open(self->root, NULL, &self->cache));
    bench_require(pk_directory_open(self->root, false, &store));
    unsynced = *store.vtable;
    unsynced.put = put_unsynced;
    plankey_cache_options options = {
        .size = sizeof options, .store = &unsynced, .store_self = store.self};
    bench_require(plankey_cache_open(NULL, &options, &filler));
    return filler;
}

static plankey_key put_next(filled *self, plankey_cache *cache, size_t size) {
    plankey_key key;
    self->next_key++;
    bench_require(plankey_key_of_bytes(&self->next_key, sizeof self->next_key, &key));
    bench_require(plankey_cache_put(cache, &key, payload, size, NULL, NULL));
    return key;
}

/* The entries that are read have 30 KB; the rest only take up names. */
static void fill(filled *self, size_t count) {
    plankey_cache *filler = begin_filling(self);
    for (size_t i = HOT; i < count; i++) {
        put_next(self, filler, 100);
    }
    plankey_cache_close(filler);
    for (size_t i = 0; i < HOT; i++) {
        pk_place place = {.key = self->keys[i] = put_next(self, self->cache, PAYLOAD)};
        bench_require(pk_directory_path(self->cache->self, NULL,
                                        pk_name_object(self->cache->top_folder, &place).text, "",
                                        &self->paths[i]));
    }
    sync();
}

static void discard(filled *self) {
    plankey_cache_close(self->cache);
    remove_tree(self->root);
}

static void read_bare(const char *path, size_t size) {
    int fd = open(path, O_RDONLY);
    if (fd < 0 || read(fd, payload, size) <= 0) {
        abort();
    }
    close(fd);
}

static void run_bare(void *user) {
    filled *self = user;
    read_bare(self->paths[self->turn++ % HOT].text, sizeof payload);
}

static void run_hit(void *user) {
    filled *self = user;
    plankey_result *result = NULL;
    bench_require(plankey_cache_get(self->cache, &self->keys[self->turn++ % HOT], NULL, &result));
    plankey_result_free(result);
}

static void run_put(void *user) {
    filled *self = user;
    put_next(self, self->cache, PAYLOAD);
}

static void hits_and_puts(void) {
    static const char *const names[] = {"hit on 30 KB / bare read, 100 entries",
                                        "hit on 30 KB / bare read, 100,000 entries"};
    static filled caches[2];
    for (size_t i = 0; i < 2; i++) {
        bench_side hit = {run_hit, &caches[i], 0};
        bench_side bare = {run_bare, &caches[i], 0};
        fill(&caches[i], i ? 100000 : 100);
        bench_pair(&hit, &bare, 101, 1000);
        bench_at_most(names[i], hit.seconds, bare.seconds, 3);
    }
    bench_side large = {run_put, &caches[1], 0};
    bench_side small = {run_put, &caches[0], 0};
    bench_pair(&large, &small, 201, 1);
    bench_at_most("put, 100,000 entries / 100", large.seconds, small.seconds, 1.1);
    discard(&caches[0]);
    discard(&caches[1]);
}

static plankey_context *contexts[2];

static void run_explain(void *user) {
    plankey_explanation *explanation = NULL;
    bench_require(plankey_explain(((filled *)user)->cache, contexts[1], NULL, &explanation));
    bench_require(plankey_explanation_diff(explanation) ? PLANKEY_OK : PLANKEY_MISS);
    plankey_explanation_free(explanation);
}

static void run_headers(void *user) {
    const glob_t *files = user;
    for (size_t i = 0; i < files->gl_pathc; i++) {
        read_bare(files->gl_pathv[i], PK_HEADER_READ);
    }
}

static void explanations(void) {
    static filled self;
    char pattern[128];
    glob_t files;
    synthetic inputs = synthetic_new(2, 8);
    plankey_plan *plan = synthetic_plan(&inputs);
    plankey_cache *filler = begin_filling(&self);
    for (int64_t batch_size = 1; batch_size <= 10000; batch_size++) {
        contexts[0] = synthetic_context(&inputs, batch_size);
        bench_require(plankey_planner_put(filler, contexts[0], plan, NULL, NULL));
        plankey_context_free(contexts[0]);
    }
    plankey_cache_close(filler);
    sync();
    contexts[1] = synthetic_context(&inputs, 20000);
    snprintf(pattern, sizeof pattern, "%s/plankey-v1/*/*.0", self.root);
    if (glob(pattern, GLOB_NOSORT, NULL, &files) != 0) {
        abort();
    }
    bench_side explain = {run_explain, &self, 0};
    bench_side headers = {run_headers, &files, 0};
    bench_pair(&explain, &headers, 15, 1);
    bench_at_most("explain among 10,000 entries / bare read of 10,000 headers", explain.seconds,
                  headers.seconds, 3);
    globfree(&files);
    plankey_context_free(contexts[1]);
    plankey_plan_free(plan);
    synthetic_free(&inputs);
    discard(&self);
}

int main(void) {
    hits_and_puts();
    explanations();
    return 0;
}
