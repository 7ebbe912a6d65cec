#include "support/caches.h"

#include "base/system.h"
#include "cache/cache.h"

#include <utime.h>

plankey_cache *open_cache_with(const char *path, plankey_cache_options options) {
    plankey_cache *cache = NULL;
    options.size = sizeof options;
    assert_ok(plankey_cache_open(path, &options, &cache));
    return cache;
}

plankey_cache *open_cache(const char *path) {
    return open_cache_with(path, (plankey_cache_options){0});
}

static pk_file_path object_path(plankey_cache *cache, pk_place place) {
    pk_file_path path;
    assert_ok(pk_directory_path(cache->self, NULL, pk_name_object(cache->top_folder, &place).text,
                                "", &path));
    return path;
}

pk_file_path entry_path(plankey_cache *cache, const plankey_key *key, unsigned slot) {
    return object_path(cache, (pk_place){*key, slot, false});
}

void age_entry(plankey_cache *cache, const plankey_key *key, long seconds) {
    struct utimbuf times = {pk_wall_clock() - seconds, pk_wall_clock() - seconds};
    for (unsigned i = 0; i < 16; i++) {
        utime(object_path(cache, (pk_place){*key, i / 2, i % 2}).text, &times);
    }
}

plankey_outcome cache_text(plankey_cache *cache, const plankey_key *key, const char *text) {
    plankey_result *result = NULL;
    assert_ok(plankey_cache_put(cache, key, text, strlen(text), NULL, &result));
    plankey_outcome outcome = plankey_result_outcome(result);
    plankey_result_free(result);
    return outcome;
}

bool result_is(plankey_result *result, const char *text) {
    bool same = result && plankey_result_size(result) == strlen(text) &&
                memcmp(plankey_result_data(result), text, strlen(text)) == 0;
    plankey_result_free(result);
    return same;
}

void assert_serves(plankey_cache *cache, const plankey_key *key, const char *text) {
    plankey_result *result = NULL;
    assert_ok(plankey_cache_get(cache, key, NULL, &result));
    ck_assert_msg(result_is(result, text), "the cache served something other than %.60s", text);
}

void assert_misses(plankey_cache *cache, const plankey_key *key) {
    plankey_result *result = NULL;
    assert_status(plankey_cache_get(cache, key, NULL, &result), PLANKEY_MISS);
    ck_assert_ptr_null(result);
}

plankey_status compute_text(void *user, plankey_bytes **out) {
    return plankey_bytes_new(user, strlen(user), out);
}
