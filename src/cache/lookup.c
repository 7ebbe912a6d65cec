#include "cache/lookup.h"

#include "base/secrets.h"
#include "base/system.h"
#include "base/text.h"
#include "cache/eviction.h"
#include "cache/removal.h"
#include "cache/saved_context.h"
#include "cache/variants.h"
#include "store/process.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A slot may be taken and yet read as empty: evicted at once, or behind a stale NFS look-up. */
enum { MAX_VANISHED = 6 };

/* Takes `bytes`, even if it fails. */
static plankey_status make_result(const pk_lookup *lookup, plankey_bytes *bytes,
                                  plankey_outcome outcome, double seconds, const char *reason,
                                  plankey_result **out) {
    size_t size = strlen(reason) + 1;
    *out = malloc(sizeof **out + size);
    if (!*out) {
        plankey_bytes_free(bytes);
        return pk_no_memory();
    }
    **out = (plankey_result){
        .bytes = bytes, .outcome = outcome, .seconds = seconds, .key = lookup->key};
    memcpy((*out)->reason, reason, size);
    return PLANKEY_OK;
}

plankey_status pk_lookup_uncached(const pk_lookup *lookup, pk_span payload, double seconds,
                                  plankey_status why, plankey_result **out) {
    plankey_bytes *bytes = NULL;
    PK_TRY(plankey_bytes_new(payload.data, payload.size, &bytes));
    PK_TRY(make_result(lookup, bytes, PLANKEY_UNCACHED, seconds, plankey_error_message(), out));
    (*out)->status = why;
    return PLANKEY_OK;
}

void pk_lookup_init(pk_lookup *lookup, plankey_cache *cache, const plankey_key *key,
                    const pk_call *call) {
    lookup->cache = cache;
    lookup->call = call;
    lookup->key = *key;
    lookup->token = 0;
    lookup->judged = 0;
    lookup->damaged = 0;
    lookup->refused = 0;
    lookup->passed = PK_PASSED_NONE;
    lookup->reason[0] = '\0';
    pk_lookup_restart(lookup);
}

void pk_lookup_restart(pk_lookup *lookup) {
    lookup->place = (pk_place){.key = lookup->key};
    lookup->steps = 0;
    lookup->depth = 0;
}

static void pass_over(pk_lookup *lookup, pk_passing why) {
    if (why > lookup->passed) {
        char text[sizeof lookup->reason + 64];
        (void)snprintf(text, sizeof text, "the entry in slot %u %s: %s", lookup->place.slot,
                       why == PK_PASSED_DAMAGED ? "is damaged" : "is of no use here",
                       plankey_error_message());
        pk_text_escape_into(lookup->reason, sizeof lookup->reason, pk_span_of(text));
        lookup->passed = why;
    }
    if (lookup->steps >= lookup->judged) {
        lookup->judged = lookup->steps + 1;
        ++*(why == PK_PASSED_DAMAGED ? &lookup->damaged : &lookup->refused);
    }
}

static void blame(pk_lookup *lookup, const pk_difference *difference) {
    char text[sizeof lookup->reason];
    (void)snprintf(text, sizeof text, "%s changed", difference->names);
    pk_text_escape_into(lookup->reason, sizeof lookup->reason, pk_span_of(text));
    lookup->passed = PK_PASSED_CHANGED;
    lookup->changes = difference->count;
}

/* It asks the caller for no more digests, since planning may have changed what they stand for. */
static plankey_status blame_if_nearer(void *user, const pk_entry *header) {
    pk_lookup *lookup = user;
    pk_difference difference;
    PK_TRY(pk_conditions_compare(header->conditions, &(plankey_call_options){0},
                                 lookup->call->known, &difference));
    if (difference.count && difference.count < lookup->changes) {
        blame(lookup, &difference);
    }
    return lookup->changes > 1 ? PLANKEY_OK : PLANKEY_EXISTS;
}

void pk_lookup_narrow_changes(pk_lookup *lookup) {
    enum { MOST_COMPARED = 4 };
    pk_error earlier = {0};
    if (lookup->passed == PK_PASSED_CHANGED && lookup->changes > 1) {
        pk_error_keep(&earlier, PLANKEY_FAILED);
        (void)pk_variants_visit(lookup->cache, &lookup->key, MOST_COMPARED, blame_if_nearer,
                                lookup);
        pk_error_raise(&earlier);
    }
}

static void note_use(const pk_lookup *lookup) {
    if (!lookup->call->inspecting) {
        pk_cache_touch(lookup->cache, &lookup->place);
    }
}

static plankey_status go_to_variant(pk_lookup *lookup, const pk_difference *difference) {
    note_use(lookup); /* since the variant cannot be found without it */
    blame(lookup, difference);
    if (lookup->depth == PK_MAX_VARIANTS) {
        lookup->place.slot = PK_SLOTS;
        return PLANKEY_OK;
    }
    lookup->depth++;
    lookup->place.slot = 0;
    return pk_variant_key(&lookup->place.key, &difference->own, &lookup->place.key);
}

static plankey_status serve(const pk_lookup *lookup, plankey_bytes *bytes, pk_span payload,
                            double seconds, plankey_outcome outcome, plankey_result **out) {
    bool unremarkable = outcome == PLANKEY_HIT && lookup->passed == PK_PASSED_CHANGED;
    pk_bytes_point_at(bytes, payload);
    return make_result(lookup, bytes, outcome, seconds, unremarkable ? "" : lookup->reason, out);
}

/* PLANKEY_UNFIT if the entry is not for this caller. Then `difference` may say why. */
static plankey_status judge(const pk_lookup *lookup, const pk_entry *entry,
                            pk_difference *difference) {
    const pk_call *call = lookup->call;
    plankey_key base = pk_entry_base(entry);
    if (!pk_same_key(&entry->place.key, &lookup->key) && !pk_same_key(&base, &lookup->key)) {
        return pk_fail(PLANKEY_UNFIT, "it is a variant of another key");
    }
    if (call->known) {
        PK_TRY(pk_conditions_compare(entry->conditions, &call->options, call->known, difference));
    }
    return difference->count ? PLANKEY_UNFIT : pk_call_judge(call, entry->payload, entry);
}

plankey_status pk_lookup_find(pk_lookup *lookup, plankey_outcome outcome, plankey_result **out) {
    *out = NULL;
    for (; lookup->place.slot < PK_SLOTS; lookup->steps++) {
        pk_object object;
        pk_difference difference;
        const pk_entry *entry = &object.entry;
        plankey_status status =
            pk_cache_read_for(lookup->cache, &lookup->place, lookup->call, &object);
        difference.count = 0;
        if (status == PLANKEY_OK && object.state == PK_WHOLE && lookup->call->wants_newest &&
            !lookup->depth) {
            plankey_key newest;
            status = pk_variants_newest(lookup->cache, entry, &newest);
            if (status == PLANKEY_OK && !pk_same_key(&newest, &lookup->place.key)) {
                plankey_bytes_free(object.bytes);
                lookup->place = (pk_place){.key = newest};
                lookup->depth++;
                continue;
            }
        }
        if (status == PLANKEY_OK && object.state == PK_WHOLE) {
            /* A write whose reply was lost is sent again, and then finds its own name taken. */
            bool own = lookup->token && entry->token == lookup->token;
            status = own ? PLANKEY_OK : judge(lookup, entry, &difference);
            if (status == PLANKEY_OK) {
                note_use(lookup);
                if (!own) {
                    pk_saved_context_keep(lookup->cache, entry, lookup->call);
                }
                return serve(lookup, object.bytes, entry->payload, entry->seconds,
                             own ? PLANKEY_STORED : outcome, out);
            }
        }
        plankey_bytes_free(object.bytes);
        bool refused = object.state == PK_WHOLE && status == PLANKEY_UNFIT;
        PK_TRY(refused ? PLANKEY_OK : status);
        if (object.state == PK_EMPTY) {
            break;
        }
        if (difference.count) {
            PK_TRY(go_to_variant(lookup, &difference));
            continue;
        }
        if (object.state != PK_CLEARED) {
            pass_over(lookup, refused ? PK_PASSED_REFUSED : PK_PASSED_DAMAGED);
        }
        lookup->place.slot++;
    }
    return PLANKEY_MISS;
}

/* Writes the entry into the look-up's empty slot; PLANKEY_EXISTS if that has been taken meanwhile.
 */
static plankey_status fill_slot(const pk_lookup *lookup, pk_entry *entry, plankey_result **out) {
    plankey_bytes *bytes = NULL;
    entry->place = lookup->place;
    if (lookup->depth) {
        entry->base = (pk_span){(const char *)lookup->key.bytes, PLANKEY_KEY_SIZE};
    }
    PK_TRY(pk_cache_write(lookup->cache, entry, &bytes));
    pk_span whole = pk_bytes_span(bytes);
    pk_span payload = {whole.data + whole.size - PK_ENTRY_CHECKSUM - entry->payload.size,
                       entry->payload.size};
    return serve(lookup, bytes, payload, entry->seconds, PLANKEY_STORED, out);
}

/* Ends with the entry stored, another found, or an uncached result. */
static plankey_status find_or_fill(pk_lookup *lookup, pk_entry *entry, plankey_result **out) {
    plankey_cache *cache = lookup->cache;
    unsigned lost_step = UINT_MAX;
    unsigned vanished = 0;
    bool emptied = false;
    /* From the start, since the key may have been removed meanwhile. */
    pk_lookup_restart(lookup);
    for (bool look = !lookup->call->saw_empty;; look = true) {
        plankey_status status = look ? pk_lookup_find(lookup, PLANKEY_FOUND, out) : PLANKEY_MISS;
        if (status != PLANKEY_MISS) {
            return status;
        }
        if (pk_cache_require_writable(cache) != PLANKEY_OK) {
            return pk_lookup_uncached(lookup, entry->payload, entry->seconds, PLANKEY_MISS, out);
        }
        if (lookup->place.slot >= PK_MAX_PASSED && emptied) {
            pk_error_format(NULL, "all slots of the key are taken; %s", lookup->reason);
            return pk_lookup_uncached(lookup, entry->payload, entry->seconds, PLANKEY_EXISTS, out);
        }
        if (lookup->place.slot >= PK_MAX_PASSED) {
            status = lookup->depth == PK_MAX_VARIANTS
                         ? plankey_cache_remove(cache, &lookup->key)
                         : pk_cache_remove_slots(cache, &lookup->place.key, lookup->place.slot);
            PK_TRY(status == PLANKEY_MISS ? PLANKEY_OK : status);
            emptied = true;
            pk_lookup_restart(lookup);
            continue;
        }
        if (lookup->steps == lost_step) {
            if (++vanished > MAX_VANISHED) {
                return pk_fail(PLANKEY_STORE, "%s is taken, and yet cannot be read",
                               pk_name_object(cache->top_folder, &lookup->place).text);
            }
            pk_sleep(0.002 * (1U << vanished));
        }
        lost_step = lookup->steps;
        status = fill_slot(lookup, entry, out);
        if (status != PLANKEY_EXISTS) {
            return status;
        }
        pk_cache_refresh(cache, &lookup->place);
    }
}

plankey_status pk_lookup_publish(pk_lookup *lookup, const pk_entry *entry,
                                 const pk_entry *saved_context, plankey_result **out) {
    pk_entry own = *entry;
    own.token = lookup->token = (uint32_t)pk_random() | 1U << 31;
    if (lookup->call->known) {
        PK_TRY(pk_conditions_learn(lookup->call->known, entry->conditions));
    }
    pk_buffer label = {0};
    pk_mask_label(&own.label, &label);
    plankey_status status = find_or_fill(lookup, &own, out);
    pk_buffer_free(&label);
    PK_TRY(status);
    if (*out && (*out)->outcome == PLANKEY_STORED) {
        plankey_key spared[] = {lookup->place.key, lookup->key};
        if (saved_context) {
            own.place = lookup->place;
            pk_saved_context_write(lookup->cache, &own, *saved_context);
        }
        pk_entry_source(entry, &spared[1]);
        pk_evict_if_full(lookup->cache, spared);
    }
    return PLANKEY_OK;
}

static pk_span span_if_any(const plankey_bytes *bytes) {
    return bytes ? pk_bytes_span(bytes) : (pk_span){NULL, 0};
}

static pk_span key_if_any(const plankey_key *key) {
    return (pk_span){(const char *)key, key ? sizeof *key : 0};
}

plankey_status pk_lookup_offer(pk_lookup *lookup, pk_span payload, pk_span conditions,
                               double seconds, plankey_result **out) {
    const pk_call *call = lookup->call;
    pk_extras extras = {0};
    char writer[192];
    (void)snprintf(writer, sizeof writer, "%s, plankey " PLANKEY_VERSION, pk_this_process().text);
    struct timespec now;
    (void)timespec_get(&now, TIME_UTC);
    pk_entry saved_context = {.kind = pk_span_of(PK_KIND_CONTEXT),
                              .time = pk_wall_clock(),
                              .writer = pk_span_of(writer),
                              .source = key_if_any(call->source)};
    pk_entry entry = saved_context;
    entry.kind = pk_span_of(call->kind ? call->kind : "bytes");
    entry.micros = conditions.size ? ((int64_t)now.tv_sec * 1000000) + (now.tv_nsec / 1000) : 0;
    entry.request = key_if_any(call->request);
    entry.seconds = seconds > 0 ? seconds : 0;
    entry.label = pk_span_of(call->options.label);
    entry.payload = payload;
    entry.conditions = conditions;
    plankey_status status = PLANKEY_OK;
    *out = NULL;
    if (call->describe && lookup->cache->mode == PLANKEY_MODE_READ_WRITE) {
        status = call->describe(call->self, payload, &extras);
    }
    if (status == PLANKEY_OK) {
        entry.card = span_if_any(extras.card);
        entry.limits = span_if_any(extras.limits);
        entry.ceiling = span_if_any(extras.ceiling);
        saved_context.payload = span_if_any(extras.saved_context);
        status =
            pk_lookup_publish(lookup, &entry, extras.saved_context ? &saved_context : NULL, out);
    }
    pk_extras_free(&extras);
    return status;
}

void pk_lookup_count(const pk_lookup *lookup, const plankey_result *result) {
    plankey_cache *cache = lookup->cache;
    if (lookup->call->inspecting) {
        return;
    }
    if (result && result->outcome == PLANKEY_HIT) {
        pk_counters_add(&cache->counters, PK_HITS, 1);
        pk_counters_add(&cache->counters, PK_SAVED_MICROSECONDS, (int64_t)(result->seconds * 1e6));
    } else if (!lookup->call->uncounted_miss) {
        pk_counters_add(&cache->counters, PK_MISSES, 1);
    } else if (!lookup->damaged) {
        return; /* the flush is left to the look-up that follows */
    }
    pk_counters_add(&cache->counters, PK_DAMAGED_READS, lookup->damaged);
    pk_counters_flush_if_due(&cache->counters);
}

plankey_status pk_lookup_end(const pk_lookup *lookup, plankey_status status,
                             plankey_result *const *found) {
    if (status == PLANKEY_OK || status == PLANKEY_MISS) {
        pk_lookup_count(lookup, *found);
    }
    if (status == PLANKEY_MISS) {
        const char *absent = lookup->cache->mode == PLANKEY_MODE_OFF
                                 ? "the cache is off"
                                 : "nothing is stored for this key";
        plankey_error_set(status, lookup->reason[0] ? lookup->reason : absent);
    }
    return status;
}

plankey_status pk_cache_get(plankey_cache *cache, const plankey_key *key, const pk_call *call,
                            plankey_result **out) {
    pk_lookup lookup;
    pk_call own = *call;
    own.wants_newest = !call->options.condition;
    pk_lookup_init(&lookup, cache, key, &own);
    return pk_lookup_end(&lookup, pk_lookup_find(&lookup, PLANKEY_HIT, out), out);
}

plankey_status pk_cache_put(plankey_cache *cache, const plankey_key *key, pk_span payload,
                            const pk_call *call, plankey_result **out) {
    pk_lookup lookup;
    plankey_result *result = NULL;
    if (out) {
        *out = NULL;
    }
    if (payload.size > PLANKEY_MAX_BYTES || (payload.size && !payload.data)) {
        return pk_invalid(NULL, "the payload is NULL, or over the limit of 512 MiB");
    }
    PK_TRY(pk_call_judge(call, payload, NULL));
    pk_lookup_init(&lookup, cache, key, call);
    pk_buffer conditions = {0};
    plankey_status status = pk_call_record(call, &conditions);
    if (status == PLANKEY_OK) {
        status = pk_lookup_offer(&lookup, payload, pk_buffer_span(&conditions),
                                 call->options.compute_seconds, &result);
    }
    pk_buffer_free(&conditions);
    PK_TRY(status);
    if (out) {
        *out = result;
    } else {
        plankey_result_free(result);
    }
    return PLANKEY_OK;
}

plankey_status plankey_cache_get(plankey_cache *cache, const plankey_key *key,
                                 const plankey_call_options *options, plankey_result **out) {
    PK_NEED_OUT(out, cache, key);
    pk_call call;
    PK_TRY(pk_call_init(&call, options));
    plankey_conditions known = {0};
    call.known = &known;
    plankey_status status = pk_cache_get(cache, key, &call, out);
    pk_conditions_free(&known);
    return status;
}

plankey_status plankey_cache_put(plankey_cache *cache, const plankey_key *key, const void *data,
                                 size_t size, const plankey_call_options *options,
                                 plankey_result **out) {
    PK_SET(out, NULL);
    PK_NEED(cache, key);
    pk_call call;
    PK_TRY(pk_call_init(&call, options));
    plankey_conditions known = {0};
    call.known = &known;
    plankey_status status = pk_cache_put(cache, key, (pk_span){data, size}, &call, out);
    pk_conditions_free(&known);
    return status;
}
