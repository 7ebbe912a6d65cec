/* The cache: bytes by key, shared by processes and hosts.
 *
 * A key has numbered slots. A reader serves the first that is whole and that it accepts, and stops
 * at the first empty one, where a writer publishes. The first writer wins, and the loser judges the
 * winner like any other entry. An entry never changes. A write removes entries only to keep the
 * size limit, or when 64 slots of a key are of no use.
 *
 * On NFS and Lustre, locks may be missing or may succeed for everyone. Then several processes
 * compute, and all still return the same bytes.
 */
#ifndef PLANKEY_CACHE_H
#define PLANKEY_CACHE_H

#include <plankey/conditions.h>
#include <plankey/key.h>
#include <plankey/store.h>

/* An open cache. */
typedef struct plankey_cache plankey_cache;

typedef enum plankey_mode {
    PLANKEY_MODE_DEFAULT = 0, /* the variable PLANKEY_MODE, or "read-write" if it is unset */
    PLANKEY_MODE_READ_WRITE = 1,
    PLANKEY_MODE_READ_ONLY = 2, /* serves hits and writes nothing, not even statistics */
    PLANKEY_MODE_OFF = 3,       /* always misses and never touches the store */

    /* Like read-write, but nothing is ever computed or planned. A call that would have to fails
     * with PLANKEY_MISS and the explanation as its error, or with PLANKEY_STORE. */
    PLANKEY_MODE_REQUIRE = 4,

    /* Like read-write, but a call that can compute always does, at once, and returns its own
     * result. Where it would have been served, its outcome is PLANKEY_AGREES or PLANKEY_DIFFERS. A
     * failure of the store ends no such call, even if it is `strict`. */
    PLANKEY_MODE_CHECK = 5
} plankey_mode;

typedef struct plankey_cache_options {
    size_t size; /* sizeof(plankey_cache_options) */
    plankey_mode mode;

    /* Take no locks: racing processes all compute, and still agree. Also PLANKEY_LOCKS=off. */
    bool no_locks;

    /* The size that the cache keeps itself under; UINT64_MAX for none. Default: PLANKEY_MAX_SIZE,
     * else 5 GiB for a directory and none for other stores. */
    uint64_t max_size;

    /* For one operation on a remote store. Default: PLANKEY_TIMEOUT, else 5 seconds. */
    double timeout_seconds;

    /* Signs entries, and serves only those signed with it; at least 16 bytes. Default: the file
     * that PLANKEY_SECRET_FILE names, or PLANKEY_SECRET, else no signing. */
    const void *secret;
    size_t secret_size;

    /* Your own store, in place of the URL. The cache closes it, unless opening fails. */
    const plankey_store_vtable *store;
    void *store_self;
} plankey_cache_options;

/* Opens the cache at `url`, a path or a URL, into *out. NULL means PLANKEY_CACHE, else
 * $XDG_CACHE_HOME/plankey, else ~/.cache/plankey. `options` may be NULL. Returns PLANKEY_INVALID
 * for a bad URL or setting. Opening neither creates nor contacts the store. */
PLANKEY_API plankey_status plankey_cache_open(const char *url, const plankey_cache_options *options,
                                              plankey_cache **out);

/* Reports the last statistics, and frees the cache. No other call on it may be in progress. */
PLANKEY_API void plankey_cache_close(plankey_cache *cache);

/* Where the cache is, without credentials. */
PLANKEY_API const char *plankey_cache_location(const plankey_cache *cache);

/* The mode in force, which is never PLANKEY_MODE_DEFAULT. */
PLANKEY_API plankey_mode plankey_cache_mode(const plankey_cache *cache);

/* Adds the conditions of a new entry and returns PLANKEY_OK; or PLANKEY_UNFIT, with the cause from
 * plankey_error_set, if nothing should be stored. Any other status ends the call. */
typedef plankey_status (*plankey_record_fn)(void *user, plankey_conditions *conditions);

/* Options for one call; NULL gives the defaults. Callbacks run on the calling thread. */
typedef struct plankey_call_options {
    size_t size; /* sizeof(plankey_call_options) */

    /* Judges a payload, stored or fresh: PLANKEY_OK takes it, PLANKEY_UNFIT passes over it, and any
     * other status ends the call. */
    plankey_status (*accept)(void *user, const uint8_t *data, size_t size);

    /* Polled at least every 50 ms while waiting: true ends the call with PLANKEY_INTERRUPTED. */
    bool (*interrupted)(void *user);
    void *user;

    /* How long to wait for another process that is computing, before computing too. Default 30
     * minutes; negative for not at all. */
    double wait_seconds;

    /* Kept with a new entry: a note for people, of at most 1,024 bytes, and the time that the
     * payload took to make, which is measured if the call computes it. */
    const char *label;
    double compute_seconds;

    /* When a planner has had to run: how long to look for the nearest stored request or context,
     * so that plankey_result_reason can say why the call missed. Default: do not look, or for half
     * a second if PLANKEY_LOG is set. */
    double explain_seconds;

    /* Told, in one line for people, whom the call is waiting for: once the wait has lasted half a
     * second, and then each minute. */
    void (*waiting)(void *user, const char *message);

    /* End the call with PLANKEY_STORE when the store fails, instead of computing without it. */
    bool strict;

    /* Works out a stored condition (see conditions.h), at most once for a name in one call. It sets
     * *digest and returns PLANKEY_OK. PLANKEY_MISS means that this caller cannot work it out, and
     * goes by the key; PLANKEY_UNFIT, that it differs from any digest. Others end the call. */
    plankey_status (*condition)(void *user, const char *name, plankey_key *digest);

    /* Called once the payload has been computed, or at the start of a put. */
    plankey_record_fn record;

    /* Called once the context of a request has been built, for what building it depended on. */
    plankey_record_fn record_request;

    /* Write no line to PLANKEY_LOG, since the caller will, with plankey_cache_report. */
    bool reports_itself;

    /* Told, in one line for people, that PLANKEY_LOG cannot be written. Without it, that is added
     * to the result's reason. */
    void (*warn)(void *user, const char *message);
} plankey_call_options;

typedef enum plankey_outcome {
    PLANKEY_HIT = 0,      /* it was there, and nothing was computed */
    PLANKEY_STORED = 1,   /* the caller's payload is now the shared one */
    PLANKEY_FOUND = 2,    /* another writer was first; the result is that writer's payload */
    PLANKEY_UNCACHED = 3, /* the caller's payload, which others may not have */
    PLANKEY_PINNED = 4,   /* the plan of a pin, and nothing was looked up */

    /* In the mode "check": the caller's payload, and how the one that would have been served
     * compares. A table plan that only chooses otherwise, at the same estimated cost, agrees. The
     * reason says what differs. */
    PLANKEY_AGREES = 5,
    PLANKEY_DIFFERS = 6
} plankey_outcome;

/* "hit", "stored", "found", "uncached", "pin", "agrees" or "differs"; "unknown" for any other
 * number. Never freed. */
PLANKEY_API const char *plankey_outcome_name(plankey_outcome outcome);

/* What a call on the cache gives: a payload, and where it came from. */
typedef struct plankey_result plankey_result;

PLANKEY_API void plankey_result_free(plankey_result *result);

/* The payload, which lasts as long as the result, and its size in bytes. */
PLANKEY_API const uint8_t *plankey_result_data(const plankey_result *result);
PLANKEY_API size_t plankey_result_size(const plankey_result *result);

/* Whether the payload was a hit, and whether other processes get the same one. */
PLANKEY_API plankey_outcome plankey_result_outcome(const plankey_result *result);

/* The key that the payload is, or would be, stored under. */
PLANKEY_API const plankey_key *plankey_result_key(const plankey_result *result);

/* The seconds that the payload took to make, which is what a hit saves. */
PLANKEY_API double plankey_result_seconds(const plankey_result *result);

/* Why the result is uncached: PLANKEY_STORE for a store failure, PLANKEY_UNFIT if it was not
 * accepted, PLANKEY_EXISTS if no slot could be freed, PLANKEY_MISS if the mode forbids writing. For
 * other outcomes PLANKEY_OK, or PLANKEY_STORE if the store failed on a request and not on the plan,
 * or PLANKEY_UNFIT if the mode "check" compared a fresh payload that could not have been stored.
 */
PLANKEY_API plankey_status plankey_result_status(const plankey_result *result);

/* In words: why the call missed, if `explain_seconds` asked for that; and why the result is
 * uncached, or else why an earlier slot was passed over. "" if there is nothing to say. */
PLANKEY_API const char *plankey_result_reason(const plankey_result *result);

/* Looks up `key`. On a hit it sets *out and returns PLANKEY_OK. Otherwise it returns PLANKEY_MISS,
 * also for a damaged entry, or PLANKEY_STORE if the store fails. */
PLANKEY_API plankey_status plankey_cache_get(plankey_cache *cache, const plankey_key *key,
                                             const plankey_call_options *options,
                                             plankey_result **out);

/* Stores the `size` bytes at `data` under `key`, unless a payload that the caller accepts is there.
 * *out is whichever of the two everyone should use; `out` may be NULL. Returns PLANKEY_STORE if the
 * store fails, and PLANKEY_UNFIT if `accept` refuses `data`. */
PLANKEY_API plankey_status plankey_cache_put(plankey_cache *cache, const plankey_key *key,
                                             const void *data, size_t size,
                                             const plankey_call_options *options,
                                             plankey_result **out);

/* Sets *out, which the cache then owns, and returns PLANKEY_OK; or PLANKEY_UNFIT for a payload
 * that should go back to the caller uncached. Any other status ends the call and stores nothing. */
typedef plankey_status (*plankey_compute_fn)(void *user, plankey_bytes **out);

/* Sets *out to the payload of `key`. On a miss one process computes it while the others wait:
 * `compute` runs at most once, and is passed `user`. If the store fails, the call still succeeds,
 * with an uncached result. If a computation stores nothing, one waiter takes over; if that stores
 * nothing either, the rest compute at once. */
PLANKEY_API plankey_status plankey_cache_get_or_compute(plankey_cache *cache,
                                                        const plankey_key *key,
                                                        plankey_compute_fn compute, void *user,
                                                        const plankey_call_options *options,
                                                        plankey_result **out);

/* Removes all that is stored under `key`. Returns PLANKEY_MISS if there was nothing. */
PLANKEY_API plankey_status plankey_cache_remove(plankey_cache *cache, const plankey_key *key);

/* Receives a key, the bytes stored for it, and its last use in seconds since 1970 (0 if unknown).
 * It may call the cache. Any status but PLANKEY_OK ends the listing and is returned. */
typedef plankey_status (*plankey_list_fn)(void *user, const plankey_key *key, uint64_t size,
                                          int64_t used);

/* Calls `visit`, with `user`, for each key whose hex form starts with `prefix`, in order. `prefix`
 * may be NULL. The entries of requests, which only lead to plans, are left out. */
PLANKEY_API plankey_status plankey_cache_list(plankey_cache *cache, const char *prefix,
                                              plankey_list_fn visit, void *user);

#endif
