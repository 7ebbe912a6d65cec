/* A lease is a lock that lapses when its holder dies. Leases only save work here: which bytes
 * everyone gets is decided by the slots. Each key has two leases, "first" and "retry".
 *
 * After a miss a caller goes through these states. In each wait it polls the slots too, and leaves
 * as soon as it hits.
 *
 *   1. Wait for the first lease. With it, try for the retry lease, and go to:
 *        2, if it had to wait for neither;
 *        3, if it had to wait for the first lease, and still misses;
 *        4, if another process holds the retry lease.
 *   2. Compute, holding only the first lease.
 *   3. Compute, holding only the retry lease. The other waiters pass through to 4.
 *   4. Wait for the retry lease, holding nothing, and go to 5.
 *   5. Compute, holding nothing. Two computations have stored nothing, so the cause is likely to
 *      last, such as a full disk. With one lease, the waiters would now compute one after another.
 *
 * A caller also goes to 5 when its wait runs out, or the store has no lease to give. The leases are
 * those of the variant that the caller is at: if a new entry sends it on to another, it starts
 * again at 1, so that callers with different conditions plan side by side.
 *
 * A call from inside the computation of its own key would wait for itself. It computes at once, and
 * leaves storing to the outer call. */
#include "cache/flight.h"

#include "base/system.h"
#include "base/text.h"
#include "cache/log.h"
#include "cache/lookup.h"
#include "key/hash.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>

static const double default_wait = 30 * 60;
static const double longest_pause = 1;
static const double interrupt_period = 0.05;
static const double first_notice = 0.5;
static const double notice_period = 60;

typedef struct lease {
    pk_name name;
    bool held;
    bool contested; /* another process had it first */
    void *handle;
} lease;

typedef struct flight {
    pk_lookup lookup;
    plankey_key leased; /* the key, or variant, that the two leases belong to */
    double start;
    double next_notice; /* in seconds of waiting */
    lease first;
    lease retry; /* of a waiter that computes because the first holder stored nothing for it */
} flight;

/* The marks of what this thread is computing; 0 is a free place. Not a list on the stack, which
 * coroutine libraries move about. */
static _Thread_local uint64_t computing[16];

static uint64_t mark_of(const plankey_cache *cache, const plankey_key *key) {
    /* A path or URL tells one store from another. A caller's own store has neither. */
    const char *location = plankey_cache_location(cache);
    uint64_t place = strchr(location, '/') ? XXH3_64bits(location, strlen(location))
                                           : (uint64_t)(uintptr_t)cache->self;
    return XXH3_64bits_withSeed(key, sizeof *key, place) | 1;
}

pk_short_text pk_flight_mark(const plankey_cache *cache, const plankey_key *key) {
    pk_short_text mark;
    (void)snprintf(mark.text, sizeof mark.text, "%016" PRIx64, mark_of(cache, key));
    return mark;
}

static uint64_t *find_mark(uint64_t mark) {
    for (size_t i = 0; i < PK_COUNT(computing); i++) {
        if (computing[i] == mark) {
            return &computing[i];
        }
    }
    return NULL;
}

static bool is_nested(const pk_lookup *lookup) {
    const char *inherited = pk_environment(PK_PLANNING_VARIABLE);
    return find_mark(mark_of(lookup->cache, &lookup->key)) ||
           (inherited && strstr(inherited, pk_flight_mark(lookup->cache, &lookup->key).text));
}

static plankey_status compute_marked(const pk_lookup *lookup, plankey_compute_fn compute,
                                     void *user, plankey_bytes **out) {
    uint64_t *place = find_mark(0);
    if (place) {
        *place = mark_of(lookup->cache, &lookup->key);
    }
    plankey_error_set(PLANKEY_FAILED, "the computation gave nothing to store");
    plankey_status status = compute(user, out);
    if (place) {
        *place = 0;
    }
    return status;
}

static plankey_status claim(plankey_cache *cache, lease *self) {
    plankey_status status = cache->store.lock(cache->self, self->name.text, &self->handle);
    self->held = status == PLANKEY_OK;
    self->contested = self->contested || status == PLANKEY_EXISTS;
    return status;
}

/* Keeps this thread's error. */
static void release(plankey_cache *cache, lease *self) {
    if (self->held) {
        pk_error earlier = {0};
        pk_error_keep(&earlier, PLANKEY_FAILED);
        cache->store.unlock(cache->self, self->handle);
        pk_error_raise(&earlier);
        self->held = false;
    }
}

static plankey_status pause_for(const plankey_call_options *options, double seconds) {
    double end = pk_clock() + seconds;
    for (;;) {
        if (options->interrupted && options->interrupted(options->user)) {
            return pk_fail(PLANKEY_INTERRUPTED, "interrupted while waiting for another process");
        }
        double left = end - pk_clock();
        if (left <= 0) {
            return PLANKEY_OK;
        }
        pk_sleep(fmin(left, interrupt_period));
    }
}

/* Pauses grow with the wait, so that polling adds about an eighth to it however long it is, and
 * are jittered, so that waiters who started together spread out. */
static double next_pause(double shortest, double waited) {
    double jitter = 1 + ((double)(pk_random() % 1024) / 2048);
    return fmax(shortest, fmin(waited / 10, longest_pause)) * jitter;
}

static void tell_of_wait(flight *self, const lease *wanted, double waited) {
    plankey_cache *cache = self->lookup.cache;
    const plankey_call_options *options = &self->lookup.call->options;
    plankey_bytes *name = NULL;
    char holder[192] = "another process";
    char hex[PLANKEY_HEX_SIZE];
    char message[320];
    if (!options->waiting || waited < self->next_notice) {
        return;
    }
    self->next_notice = waited + notice_period;
    if (cache->store.holder &&
        cache->store.holder(cache->self, wanted->name.text, &name) == PLANKEY_OK && name &&
        plankey_bytes_size(name)) {
        pk_text_escape_into(holder, sizeof holder, pk_bytes_span(name));
    }
    plankey_bytes_free(name);
    plankey_key_to_hex(&self->lookup.key, hex);
    (void)snprintf(message, sizeof message, "waiting for %s, which is working on %.12s (%s so far)",
                   holder, hex, pk_format_seconds(waited).text);
    options->waiting(options->user, message);
}

/* Resumes at the empty slot. After a long path it starts at slot 0, since the process that holds
 * the lease may then empty the key. */
static plankey_status look_again(pk_lookup *lookup, plankey_result **out) {
    if (lookup->place.slot >= PK_MAX_PASSED) {
        pk_lookup_restart(lookup);
    }
    return pk_lookup_find(lookup, PLANKEY_HIT, out);
}

/* The last look before computing. It starts again at the first slot, since the key may have been
 * removed and stored anew. A network file system may still remember each slot that was empty. */
static plankey_status look_afresh(pk_lookup *lookup, plankey_result **out) {
    plankey_status status = PLANKEY_MISS;
    pk_lookup_restart(lookup);
    for (unsigned steps = UINT_MAX; status == PLANKEY_MISS && steps != lookup->steps;) {
        steps = lookup->steps;
        pk_cache_refresh(lookup->cache, &lookup->place);
        status = look_again(lookup, out);
    }
    return status;
}

static bool has_moved_on(const flight *self) {
    return !pk_same_key(&self->leased, &self->lookup.place.key);
}

/* `claimed` is the result of the first try for the lease. Ends with a hit, or with PLANKEY_MISS
 * once the lease is held or there is no use in waiting for it. */
static plankey_status await_lease(flight *self, lease *wanted, plankey_status claimed,
                                  plankey_result **out) {
    pk_lookup *lookup = &self->lookup;
    plankey_cache *cache = lookup->cache;
    const plankey_call_options *options = &lookup->call->options;
    double limit = options->wait_seconds != 0 ? options->wait_seconds : default_wait;
    double shortest = cache->store.poll_ms ? (double)cache->store.poll_ms / 1000 : 0.002;
    for (bool first_poll = true; claimed != PLANKEY_INTERRUPTED; first_poll = false) {
        double waited = pk_clock() - self->start;
        if (claimed != PLANKEY_EXISTS || !(waited < limit)) {
            return look_afresh(lookup, out);
        }
        tell_of_wait(self, wanted, waited);
        PK_TRY(pause_for(options, fmin(next_pause(shortest, waited), limit - waited)));
        plankey_status status = look_again(lookup, out);
        if (status != PLANKEY_MISS || has_moved_on(self)) {
            return status;
        }
        /* No try for the lease on the first poll, when all waiters reach the store at once. */
        claimed = first_poll ? claimed : claim(cache, wanted);
    }
    return claimed;
}

static plankey_status await_leases(flight *self, plankey_result **out) {
    plankey_cache *cache = self->lookup.cache;
    char hex[PLANKEY_HEX_SIZE];
    self->leased = self->lookup.place.key;
    self->first = self->retry = (lease){0};
    plankey_key_to_hex(&self->leased, hex);
    self->first.name = self->retry.name = pk_name_prefix(cache->top_folder, hex);
    stpcpy(strchr(self->retry.name.text, '\0'), ".retry");
    plankey_status status = await_lease(self, &self->first, claim(cache, &self->first), out);
    if (status != PLANKEY_MISS || !self->first.held || has_moved_on(self)) {
        return status;
    }
    /* Claimed under the first lease, so that a process that only looks is never waited for. */
    plankey_status claimed = claim(cache, &self->retry);
    if (self->retry.contested || (self->retry.held && self->first.contested)) {
        release(cache, &self->first);
    }
    status = await_lease(self, &self->retry, claimed, out);
    if (self->first.held || self->retry.contested) {
        release(cache, &self->retry);
    }
    return status;
}

/* After a miss: ends with a hit, or with PLANKEY_MISS when it is this caller's turn to compute. */
static plankey_status await_turn(flight *self, plankey_result **out) {
    enum { MOST_MOVES = 16 };
    plankey_cache *cache = self->lookup.cache;
    self->start = pk_clock();
    for (unsigned moves = 0; cache->locks && moves < MOST_MOVES; moves++) {
        plankey_status status = await_leases(self, out);
        if (status != PLANKEY_MISS || !has_moved_on(self)) {
            return status;
        }
        release(cache, &self->retry);
        release(cache, &self->first);
    }
    return PLANKEY_MISS;
}

static bool is_strict(const pk_lookup *lookup) {
    return lookup->call->options.strict && !lookup->cache->checks;
}

/* *out is NULL; or in the mode "check" it may be a hit, and then nothing is offered. */
static plankey_status compute_and_offer(pk_lookup *lookup, plankey_compute_fn compute, void *user,
                                        plankey_result **out) {
    plankey_bytes *fresh = NULL;
    bool nested = is_nested(lookup); /* now, since computing may mark this process itself */
    double start = pk_clock();
    plankey_status status = compute_marked(lookup, compute, user, &fresh);
    double seconds = pk_clock() - start + lookup->call->options.compute_seconds;
    if (!fresh || (status != PLANKEY_OK && status != PLANKEY_UNFIT)) {
        plankey_bytes_free(fresh);
        if (!*out) {
            pk_counters_add(&lookup->cache->counters, PK_UNSTORED, 1);
            pk_lookup_count(lookup, NULL);
        }
        return status == PLANKEY_OK ? PLANKEY_FAILED : status;
    }
    pk_span payload = pk_bytes_span(fresh);
    pk_buffer conditions = {0};
    if (status == PLANKEY_OK) {
        status = pk_call_record(lookup->call, &conditions);
    }
    if (status == PLANKEY_OK && nested && !*out) {
        status = pk_fail(PLANKEY_UNFIT, "it was asked for inside the planner of its own key");
    }
    if (status == PLANKEY_OK && payload.size > PLANKEY_MAX_BYTES) {
        status = pk_fail(PLANKEY_UNFIT, "the payload is over the limit of 512 MiB");
    }
    if (status == PLANKEY_OK) {
        status = pk_call_judge(lookup->call, payload, NULL);
    }
    if (*out && (status == PLANKEY_OK || status == PLANKEY_UNFIT)) {
        pk_buffer_free(&conditions);
        (*out)->fresh = fresh;
        (*out)->status = status;
        return status == PLANKEY_OK ? status : pk_result_set_reason(out, plankey_error_message());
    }
    if (status == PLANKEY_OK) {
        /* Even after a failed look-up: the store may have come back meanwhile. */
        status = pk_lookup_offer(lookup, payload, pk_buffer_span(&conditions), seconds, out);
    }
    if (status == PLANKEY_UNFIT || (status == PLANKEY_STORE && !is_strict(lookup))) {
        status = pk_lookup_uncached(lookup, payload, seconds, status, out);
    }
    if (status == PLANKEY_OK && lookup->cache->checks && (*out)->outcome == PLANKEY_FOUND) {
        (*out)->fresh = fresh;
        fresh = NULL;
    }
    pk_buffer_free(&conditions);
    plankey_bytes_free(fresh);
    return status;
}

plankey_status pk_required_miss(const plankey_key *key, const char *why) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_key_to_hex(key, hex);
    return pk_fail(PLANKEY_MISS, "the mode is \"require\", and %.12s misses: %s", hex, why);
}

plankey_status pk_cache_get_or_compute(plankey_cache *cache, const plankey_key *key,
                                       plankey_compute_fn compute, void *user, const pk_call *call,
                                       plankey_result **out) {
    flight self = {.next_notice = first_notice};
    pk_lookup_init(&self.lookup, cache, key, call);
    plankey_status status = pk_lookup_find(&self.lookup, PLANKEY_HIT, out);
    if (cache->hits_required) {
        status = pk_lookup_end(
            &self.lookup, status == PLANKEY_MISS ? look_afresh(&self.lookup, out) : status, out);
        return status == PLANKEY_MISS ? pk_required_miss(key, plankey_error_message()) : status;
    }
    if (status == PLANKEY_MISS && !cache->checks && !is_nested(&self.lookup)) {
        status = await_turn(&self, out);
    }
    if (status == PLANKEY_MISS || (status == PLANKEY_STORE && !is_strict(&self.lookup)) ||
        (status == PLANKEY_OK && cache->checks)) {
        status = compute_and_offer(&self.lookup, compute, user, out);
    }
    release(cache, &self.retry);
    release(cache, &self.first);
    if (status != PLANKEY_OK) {
        plankey_result_free(*out);
        *out = NULL;
    } else if (!(*out)->fresh) {
        pk_counters_add(&cache->counters, PK_UNSTORED, (*out)->outcome == PLANKEY_UNCACHED);
        pk_lookup_count(&self.lookup, *out);
    }
    if (status == PLANKEY_OK && (*out)->outcome == PLANKEY_STORED &&
        call->options.explain_seconds > 0) {
        pk_lookup_narrow_changes(&self.lookup);
        (void)pk_result_set_reason(out, self.lookup.reason);
    }
    return status;
}

plankey_status plankey_cache_get_or_compute(plankey_cache *cache, const plankey_key *key,
                                            plankey_compute_fn compute, void *user,
                                            const plankey_call_options *options,
                                            plankey_result **out) {
    PK_NEED_OUT(out, cache, key, compute);
    pk_call call;
    PK_TRY(pk_call_init(&call, options));
    plankey_conditions known = {0};
    double start = pk_clock();
    call.known = &known;
    plankey_status status = pk_cache_get_or_compute(cache, key, compute, user, &call, out);
    pk_conditions_free(&known);
    if (status == PLANKEY_OK && (*out)->fresh) {
        pk_buffer reason = {0};
        bool agrees = pk_span_equal(pk_bytes_span((*out)->fresh), pk_bytes_span((*out)->bytes));
        pk_buffer_puts(&reason,
                       agrees ? "" : "the fresh payload has other bytes than the stored one");
        status = pk_result_set_verdict(out, cache, *out, agrees, &reason);
        plankey_report report = {.size = sizeof report,
                                 .outcome = plankey_outcome_name((*out)->outcome),
                                 .planner = "get_or_compute",
                                 .label = call.options.label,
                                 .reason = pk_buffer_string(&reason),
                                 .key = key,
                                 .seconds = pk_clock() - start};
        if (status == PLANKEY_OK && !call.options.reports_itself) {
            pk_log_call(cache, &report, &call.options, out);
        }
        pk_buffer_free(&reason);
    }
    if (status != PLANKEY_OK) {
        plankey_result_free(*out);
        *out = NULL;
    }
    return status;
}
