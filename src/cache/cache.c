/* Opening a cache: its options, the environment, and its store. */
#include "cache/cache.h"

#include "base/system.h"
#include "base/units.h"
#include "cache/signing.h"

#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

static const double default_timeout = 5;

static plankey_status bad_setting(const char *name, const char *value, const char *wanted) {
    return pk_invalid(NULL, "%s must be %s, not \"%s\"", name, wanted, value);
}

/* In any letter case, and with a hyphen, an underscore or nothing between the words. */
static bool spells(const char *text, const char *mode) {
    for (; *mode; mode++) {
        if (*mode == '-') {
            text += *text == '-' || *text == '_';
        } else if (*text == *mode || *text == *mode - 'a' + 'A') {
            text++;
        } else {
            return false;
        }
    }
    return !*text;
}

static const char *const modes[] = {"read-write", "read-only", "off", "require", "check"};

const char *pk_mode_name(plankey_mode mode) {
    return modes[mode - PLANKEY_MODE_READ_WRITE];
}

plankey_status pk_parse_mode(const char *name, const char *text, plankey_mode *out) {
    for (size_t i = 0; i < PK_COUNT(modes); i++) {
        if (spells(text, modes[i])) {
            *out = (plankey_mode)(PLANKEY_MODE_READ_WRITE + i);
            return PLANKEY_OK;
        }
    }
    return bad_setting(name, text, "read-write, read-only, off, require or check");
}

/* Fills what the caller left at zero. max_size stays 0 if the environment is silent too. */
static plankey_status apply_environment(plankey_cache_options *options) {
    const char *mode = pk_environment("PLANKEY_MODE");
    const char *locks = pk_environment("PLANKEY_LOCKS");
    const char *size = pk_environment("PLANKEY_MAX_SIZE");
    const char *timeout = pk_environment("PLANKEY_TIMEOUT");
    if ((unsigned)options->mode > PLANKEY_MODE_CHECK || !(options->timeout_seconds >= 0)) {
        return pk_invalid(NULL, "the cache's mode or time-out is out of range");
    }
    if (options->mode == PLANKEY_MODE_DEFAULT) {
        PK_TRY(pk_parse_mode("PLANKEY_MODE", mode ? mode : "read-write", &options->mode));
    }
    if (locks && strcasecmp(locks, "off") == 0) {
        options->no_locks = true;
    } else if (locks && strcasecmp(locks, "on") != 0) {
        return bad_setting("PLANKEY_LOCKS", locks, "on or off");
    }
    if (!options->max_size && size && strcasecmp(size, "none") == 0) {
        options->max_size = UINT64_MAX;
    } else if (!options->max_size && size) {
        PK_TRY(pk_parse_size("PLANKEY_MAX_SIZE", size, &options->max_size));
        PK_TRY(options->max_size ? PLANKEY_OK
                                 : bad_setting("PLANKEY_MAX_SIZE", size, "over 0, or none"));
    }
    if (options->timeout_seconds == 0) {
        options->timeout_seconds = default_timeout;
        PK_TRY(timeout ? pk_parse_seconds("PLANKEY_TIMEOUT", timeout, &options->timeout_seconds)
                       : PLANKEY_OK);
        PK_TRY(options->timeout_seconds > 0 ? PLANKEY_OK
                                            : bad_setting("PLANKEY_TIMEOUT", timeout, "over 0"));
    }
    return PLANKEY_OK;
}

static plankey_status choose_top_folder(plankey_cache *cache,
                                        const plankey_cache_options *options) {
    char id[PK_SECRET_ID_SIZE];
    PK_TRY(pk_secret_load((pk_span){options->secret, options->secret_size}, &cache->secret));
    if (cache->secret.size) {
        PK_TRY(pk_secret_id(pk_buffer_span(&cache->secret), id));
    }
    pk_name_top_folder(cache->secret.size ? id : NULL, cache->top_folder);
    return PLANKEY_OK;
}

static plankey_status attach_store(plankey_cache *cache, const char *url,
                                   const plankey_cache_options *options,
                                   const pk_store_opener *opener) {
    pk_store store = {.vtable = options->store, .self = options->store_self};
    plankey_store_vtable vtable;
    if (options->store) {
        pk_buffer_puts(&cache->location, "the caller's own store");
    } else if (cache->mode == PLANKEY_MODE_OFF) {
        pk_buffer_puts(&cache->location, "nowhere (the cache is off)");
    } else {
        PK_TRY(pk_store_open(url, opener, &store, &cache->location));
    }
    plankey_status status =
        pk_sized_copy(&vtable, sizeof vtable, store.vtable, "plankey_store_vtable");
    if (status == PLANKEY_OK && store.vtable &&
        !(vtable.get && vtable.put && vtable.remove && vtable.list &&
          !vtable.lock == !vtable.unlock)) {
        status = pk_invalid(NULL, "a store needs get, put, remove and list, and unlock with lock");
    }
    if (status == PLANKEY_OK) {
        pk_buffer_string(&cache->location);
        status = pk_buffer_status(&cache->location);
    }
    if (status == PLANKEY_OK || !options->store) { /* the caller's store stays the caller's */
        cache->store = vtable;
        cache->self = store.self;
    }
    cache->is_default = options->store || !((url && *url) || pk_environment("PLANKEY_CACHE"));
    cache->traits = store.traits;
    cache->max_size = store.traits.default_size ? store.traits.default_size : UINT64_MAX;
    return status;
}

static plankey_status set_up(plankey_cache *cache, const char *url,
                             const plankey_cache_options *given, const pk_store_opener *opener) {
    plankey_cache_options options;
    cache->counters.store = &cache->store;
    PK_TRY(pk_sized_copy(&options, sizeof options, given, "plankey_cache_options"));
    PK_TRY(apply_environment(&options));
    cache->hits_required = options.mode == PLANKEY_MODE_REQUIRE;
    cache->checks = options.mode == PLANKEY_MODE_CHECK;
    cache->mode = cache->hits_required || cache->checks ? PLANKEY_MODE_READ_WRITE : options.mode;
    const char *log = pk_environment("PLANKEY_LOG");
    char here[PATH_MAX];
    if (log && log[0] != '/' && getcwd(here, sizeof here)) {
        pk_buffer_printf(&cache->log_folder, "%s/", here);
        PK_TRY(pk_buffer_status(&cache->log_folder));
    }
    PK_TRY(choose_top_folder(cache, &options));
    PK_TRY(attach_store(cache, url, &options, opener));
    cache->counters.name = cache->mode == PLANKEY_MODE_OFF ? NULL : cache->top_folder;
    cache->counters.self = cache->self;
    cache->counters.writable = cache->mode == PLANKEY_MODE_READ_WRITE;
    cache->locks = !options.no_locks && cache->store.lock && cache->mode == PLANKEY_MODE_READ_WRITE;
    if (options.max_size) {
        cache->max_size = options.max_size;
    }
    if (cache->store.set_timeout) {
        cache->store.set_timeout(cache->self, options.timeout_seconds);
    }
    return PLANKEY_OK;
}

plankey_status pk_cache_open(const char *url, const plankey_cache_options *options,
                             const pk_store_opener *opener, plankey_cache **out) {
    *out = calloc(1, sizeof **out);
    plankey_status status = *out ? set_up(*out, url, options, opener) : pk_no_memory();
    if (status != PLANKEY_OK) {
        plankey_cache_close(*out);
        *out = NULL;
    }
    return status;
}

plankey_status plankey_cache_open(const char *url, const plankey_cache_options *options,
                                  plankey_cache **out) {
    PK_NEED_OUT(out);
    return pk_cache_open(url, options, NULL, out);
}

void plankey_cache_close(plankey_cache *cache) {
    if (!cache) {
        return;
    }
    pk_counters_flush(&cache->counters);
    if (cache->store.close) {
        cache->store.close(cache->self);
    }
    pk_secret_free(&cache->secret);
    pk_buffer_free(&cache->location);
    pk_buffer_free(&cache->log_folder);
    free(cache);
}

const char *plankey_cache_location(const plankey_cache *cache) {
    return cache ? (const char *)cache->location.data : "";
}

plankey_mode plankey_cache_mode(const plankey_cache *cache) {
    PK_NEED_OR(PLANKEY_MODE_DEFAULT, cache);
    if (cache->checks) {
        return PLANKEY_MODE_CHECK;
    }
    return cache->hits_required ? PLANKEY_MODE_REQUIRE : cache->mode;
}

plankey_status pk_cache_require_writable(const plankey_cache *cache) {
    if (cache->mode != PLANKEY_MODE_READ_WRITE) {
        return pk_invalid(NULL, "the cache is %s",
                          cache->mode == PLANKEY_MODE_OFF ? "off" : "read-only");
    }
    return PLANKEY_OK;
}
