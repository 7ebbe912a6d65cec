#include "cache/slots.h"

#include "base/system.h"
#include "base/text.h"
#include "cache/eviction.h"
#include "store/process.h"

#include <stdio.h>
#include <stdlib.h>

/* A slot may be taken and yet read as empty: evicted at once, or behind a stale NFS look-up. */
enum { MAX_VANISHED = 6 };

static plankey_status fetch(plankey_cache *cache, const pk_place *place, size_t limit, bool use,
                            plankey_bytes **out) {
    plankey_bytes_free(*out);
    *out = NULL;
    PK_TRY(
        cache->store.get(cache->self, pk_name_object(cache->realm, place).text, limit, use, out));
    return *out ? PLANKEY_OK : pk_fail(PLANKEY_STORE, "the store reported an object and gave none");
}

static plankey_status read_header(plankey_cache *cache, const pk_place *place, pk_object *out) {
    PK_TRY(fetch(cache, place, PK_HEADER_READ, false, &out->bytes));
    plankey_status status = pk_entry_peek(pk_bytes_span(out->bytes), place, &out->entry);
    if (status != PLANKEY_UNFIT || plankey_bytes_size(out->bytes) < PK_HEADER_READ) {
        return status;
    }
    PK_TRY(fetch(cache, place, PK_ENTRY_PREFIX + PK_MAX_HEADER, false, &out->bytes));
    return pk_entry_peek(pk_bytes_span(out->bytes), place, &out->entry);
}

static plankey_status read_whole(plankey_cache *cache, const pk_place *place, bool use,
                                 pk_object *out) {
    PK_TRY(fetch(cache, place, PK_MAX_ENTRY + 1, use, &out->bytes));
    return pk_entry_decode(pk_bytes_span(out->bytes), place, pk_buffer_span(&cache->secret),
                           &out->entry);
}

plankey_status pk_cache_read(plankey_cache *cache, const pk_place *place, pk_reading reading,
                             pk_object *out) {
    *out = (pk_object){0};
    if (cache->mode == PLANKEY_MODE_OFF) {
        return PLANKEY_MISS;
    }
    bool use = reading == PK_READ_TO_USE && cache->mode == PLANKEY_MODE_READ_WRITE;
    plankey_status status = reading == PK_READ_HEADER ? read_header(cache, place, out)
                                                      : read_whole(cache, place, use, out);
    if (status != PLANKEY_OK) {
        plankey_bytes_free(out->bytes);
        out->bytes = NULL;
    }
    return status;
}

/* Takes `bytes`, even if it fails. */
static plankey_status make_result(const pk_walk *walk, plankey_bytes *bytes,
                                  plankey_outcome outcome, double seconds, const char *reason,
                                  plankey_result **out) {
    size_t size = strlen(reason) + 1;
    *out = malloc(sizeof **out + size);
    if (!*out) {
        plankey_bytes_free(bytes);
        return pk_no_memory();
    }
    **out = (plankey_result){
        .bytes = bytes, .outcome = outcome, .seconds = seconds, .key = walk->place.key};
    memcpy((*out)->reason, reason, size);
    return PLANKEY_OK;
}

plankey_status pk_walk_uncached(const pk_walk *walk, pk_span payload, double seconds,
                                plankey_status why, plankey_result **out) {
    plankey_bytes *bytes = NULL;
    PK_TRY(plankey_bytes_new(payload.data, payload.size, &bytes));
    PK_TRY(make_result(walk, bytes, PLANKEY_UNCACHED, seconds, plankey_error_message(), out));
    (*out)->status = why;
    return PLANKEY_OK;
}

void pk_walk_init(pk_walk *walk, plankey_cache *cache, const plankey_key *key,
                  const pk_call *call) {
    walk->cache = cache;
    walk->call = call;
    walk->place = (pk_place){.key = *key};
    walk->judged = 0;
    walk->damaged = 0;
    walk->refused = 0;
    walk->reason[0] = '\0';
}

plankey_status pk_call_judge(const pk_call *call, pk_span payload, const pk_entry *stored) {
    if (call->check) {
        PK_TRY(call->check(call->self, payload, stored));
    }
    if (!call->options.accept) {
        return PLANKEY_OK;
    }
    plankey_error_set(PLANKEY_UNFIT, "the caller did not accept it");
    plankey_status status =
        call->options.accept(call->options.user, (const uint8_t *)payload.data, payload.size);
    /* These would be taken for what the store said. */
    bool mistakable = status == PLANKEY_MISS || status == PLANKEY_EXISTS || status == PLANKEY_STORE;
    return mistakable ? PLANKEY_FAILED : status;
}

static void pass_over(pk_walk *walk, bool damaged) {
    if (!walk->refused && (!damaged || !walk->damaged)) {
        char text[sizeof walk->reason + 64];
        (void)snprintf(text, sizeof text, "the entry in slot %u %s: %s", walk->place.slot,
                       damaged ? "is damaged" : "is of no use here", plankey_error_message());
        pk_text_escape_into(walk->reason, sizeof walk->reason, pk_span_of(text));
    }
    if (walk->place.slot >= walk->judged) {
        walk->judged = walk->place.slot + 1;
        ++*(damaged ? &walk->damaged : &walk->refused);
    }
}

static plankey_status serve(const pk_walk *walk, plankey_bytes *bytes, pk_span payload,
                            double seconds, plankey_outcome outcome, plankey_result **out) {
    pk_bytes_narrow(bytes, (size_t)(payload.data - pk_bytes_span(bytes).data), payload.size);
    return make_result(walk, bytes, outcome, seconds, walk->reason, out);
}

plankey_status pk_walk_find(pk_walk *walk, plankey_outcome outcome, plankey_result **out) {
    pk_reading reading = walk->call->inspecting ? PK_READ_WHOLE : PK_READ_TO_USE;
    *out = NULL;
    for (; walk->place.slot < PK_SLOTS; walk->place.slot++) {
        pk_object object;
        plankey_status status = pk_cache_read(walk->cache, &walk->place, reading, &object);
        bool whole = status == PLANKEY_OK;
        if (whole) {
            status = pk_call_judge(walk->call, object.entry.payload, &object.entry);
        }
        if (status == PLANKEY_OK) {
            return serve(walk, object.bytes, object.entry.payload, object.entry.seconds, outcome,
                         out);
        }
        plankey_bytes_free(object.bytes);
        if (status != PLANKEY_UNFIT) {
            return status;
        }
        pass_over(walk, !whole);
    }
    return PLANKEY_MISS;
}

/* Gives the bytes that were published. */
static plankey_status write_object(plankey_cache *cache, const pk_entry *entry, pk_place place,
                                   plankey_bytes **out) {
    pk_entry placed = *entry;
    placed.place = place;
    PK_TRY(pk_entry_encode(&placed, pk_buffer_span(&cache->secret), out));
    plankey_status status = cache->store.put(cache->self, pk_name_object(cache->realm, &place).text,
                                             plankey_bytes_data(*out), plankey_bytes_size(*out));
    if (status == PLANKEY_OK) {
        pk_counters_add(cache, PK_BYTES, (int64_t)plankey_bytes_size(*out));
    } else {
        plankey_bytes_free(*out);
        *out = NULL;
    }
    return status;
}

/* The entry stands without its attachment, so a failure here only costs an explanation. */
static void write_attachment(plankey_cache *cache, const pk_entry *attachment, pk_place place) {
    plankey_bytes *bytes = NULL;
    place.attachment = true;
    if (attachment && attachment->payload.size <= PLANKEY_MAX_BYTES) {
        write_object(cache, attachment, place, &bytes);
        plankey_bytes_free(bytes);
    }
}

plankey_status pk_walk_publish(pk_walk *walk, const pk_entry *entry, const pk_entry *attachment,
                               plankey_result **out) {
    plankey_cache *cache = walk->cache;
    plankey_bytes *bytes = NULL;
    unsigned lost_slot = PK_SLOTS;
    /* From the start, since a repair may have emptied an earlier slot meanwhile. */
    walk->place.slot = 0;
    bool emptied = false;
    for (unsigned vanished = 0; !bytes;) {
        plankey_status status = pk_walk_find(walk, PLANKEY_FOUND, out);
        if (status != PLANKEY_MISS) {
            return status;
        }
        if (pk_cache_require_writable(cache) != PLANKEY_OK) {
            return pk_walk_uncached(walk, entry->payload, entry->seconds, PLANKEY_MISS, out);
        }
        if (walk->place.slot == PK_SLOTS && !emptied) {
            PK_TRY(pk_cache_remove_slots(cache, &walk->place.key, PK_SLOTS));
            emptied = true;
            walk->place.slot = 0;
            continue;
        }
        if (walk->place.slot == PK_SLOTS) {
            pk_error_format(NULL, "all %d slots of the key are taken; %s", PK_SLOTS, walk->reason);
            return pk_walk_uncached(walk, entry->payload, entry->seconds, PLANKEY_EXISTS, out);
        }
        if (walk->place.slot == lost_slot) {
            if (++vanished > MAX_VANISHED) {
                return pk_fail(PLANKEY_STORE, "%s is taken, and yet cannot be read",
                               pk_name_object(cache->realm, &walk->place).text);
            }
            pk_sleep(0.002 * (1U << vanished));
        }
        lost_slot = walk->place.slot;
        status = write_object(cache, entry, walk->place, &bytes);
        if (status != PLANKEY_OK && status != PLANKEY_EXISTS) {
            return status;
        }
    }
    write_attachment(cache, attachment, walk->place);
    plankey_key spared[] = {walk->place.key, walk->place.key};
    pk_entry_source(entry, &spared[1]);
    pk_evict_if_full(cache, spared);
    pk_span whole = pk_bytes_span(bytes);
    pk_span payload = {whole.data + whole.size - PK_ENTRY_CHECKSUM - entry->payload.size,
                       entry->payload.size};
    return serve(walk, bytes, payload, entry->seconds, PLANKEY_STORED, out);
}

static pk_span span_if_any(const plankey_bytes *bytes) {
    return bytes ? pk_bytes_span(bytes) : (pk_span){NULL, 0};
}

plankey_status pk_walk_offer(pk_walk *walk, pk_span payload, double seconds, plankey_result **out) {
    const pk_call *call = walk->call;
    pk_extras extras = {0};
    char writer[192];
    (void)snprintf(writer, sizeof writer, "%s, plankey " PLANKEY_VERSION, pk_this_process().text);
    pk_entry attachment = {
        .kind = pk_span_of(PK_KIND_CONTEXT), .time = pk_wall_clock(), .writer = pk_span_of(writer)};
    pk_entry entry = attachment;
    entry.kind = pk_span_of(call->kind ? call->kind : "bytes");
    entry.seconds = seconds > 0 ? seconds : 0;
    entry.label = pk_span_of(call->options.label);
    entry.payload = payload;
    if (call->source) {
        entry.source = (pk_span){(const char *)call->source->bytes, PLANKEY_KEY_SIZE};
    }
    plankey_status status = PLANKEY_OK;
    *out = NULL;
    if (call->describe && walk->cache->mode == PLANKEY_MODE_READ_WRITE) {
        status = call->describe(call->self, &extras);
    }
    if (status == PLANKEY_OK) {
        entry.parts = span_if_any(extras.parts);
        entry.limits = span_if_any(extras.limits);
        attachment.payload = span_if_any(extras.attachment);
        status = pk_walk_publish(walk, &entry, extras.attachment ? &attachment : NULL, out);
    }
    plankey_bytes_free(extras.parts);
    plankey_bytes_free(extras.limits);
    plankey_bytes_free(extras.attachment);
    return status;
}

void pk_walk_count(const pk_walk *walk, const plankey_result *result) {
    plankey_cache *cache = walk->cache;
    if (walk->call->inspecting) {
        return;
    }
    if (result && result->outcome == PLANKEY_HIT) {
        pk_counters_add(cache, PK_HITS, 1);
        pk_counters_add(cache, PK_SAVED_MICROSECONDS, (int64_t)(result->seconds * 1e6));
    } else if (!walk->call->uncounted_miss) {
        pk_counters_add(cache, PK_MISSES, 1);
    } else if (!walk->damaged) {
        return; /* the flush is left to the look-up that follows */
    }
    pk_counters_add(cache, PK_DAMAGED, walk->damaged);
    pk_counters_flush_if_due(cache);
}

plankey_status pk_cache_get(plankey_cache *cache, const plankey_key *key, const pk_call *call,
                            plankey_result **out) {
    pk_walk walk;
    pk_walk_init(&walk, cache, key, call);
    plankey_status status = pk_walk_find(&walk, PLANKEY_HIT, out);
    if (status == PLANKEY_OK || status == PLANKEY_MISS) {
        pk_walk_count(&walk, *out);
    }
    if (status == PLANKEY_MISS) {
        const char *absent =
            cache->mode == PLANKEY_MODE_OFF ? "the cache is off" : "nothing is stored for this key";
        plankey_error_set(status, walk.reason[0] ? walk.reason : absent);
    }
    return status;
}

plankey_status pk_cache_put(plankey_cache *cache, const plankey_key *key, pk_span payload,
                            const pk_call *call, plankey_result **out) {
    pk_walk walk;
    plankey_result *result = NULL;
    if (out) {
        *out = NULL;
    }
    if (payload.size > PLANKEY_MAX_BYTES || (payload.size && !payload.data)) {
        return pk_invalid(NULL, "the payload is NULL, or over the limit of 512 MiB");
    }
    PK_TRY(pk_call_judge(call, payload, NULL));
    pk_walk_init(&walk, cache, key, call);
    PK_TRY(pk_walk_offer(&walk, payload, call->options.compute_seconds, &result));
    if (out) {
        *out = result;
    } else {
        plankey_result_free(result);
    }
    return PLANKEY_OK;
}

plankey_status plankey_cache_get(plankey_cache *cache, const plankey_key *key,
                                 const plankey_call_options *options, plankey_result **out) {
    pk_call call;
    *out = NULL;
    PK_TRY(pk_call_init(&call, options));
    return pk_cache_get(cache, key, &call, out);
}

plankey_status plankey_cache_put(plankey_cache *cache, const plankey_key *key, const void *data,
                                 size_t size, const plankey_call_options *options,
                                 plankey_result **out) {
    pk_call call;
    if (out) {
        *out = NULL;
    }
    PK_TRY(pk_call_init(&call, options));
    return pk_cache_put(cache, key, (pk_span){data, size}, &call, out);
}
