#include "cache/slots.h"

#include "base/system.h"
#include "base/text.h"
#include "cache/eviction.h"
#include "cache/index.h"
#include "store/process.h"

#include <stdio.h>
#include <stdlib.h>

/* A slot may be taken and yet read as empty: evicted at once, or behind a stale NFS look-up. */
enum { MAX_VANISHED = 6 };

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
    walk->token = 0;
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
    bool counts_as_use = !walk->call->inspecting;
    *out = NULL;
    for (; walk->place.slot < PK_SLOTS; walk->place.slot++) {
        pk_object object;
        const pk_entry *entry = &object.entry;
        plankey_status status = pk_cache_read(
            walk->cache, &walk->place, counts_as_use ? PK_READ_TO_USE : PK_READ_WHOLE, &object);
        if (status == PLANKEY_OK && object.state == PK_WHOLE) {
            /* A write whose reply was lost is sent again, and then finds its own name taken. */
            bool own = walk->token && entry->token == walk->token;
            status = own ? PLANKEY_OK : pk_call_judge(walk->call, entry->payload, entry);
            if (status == PLANKEY_OK) {
                if (counts_as_use) {
                    pk_cache_touch(walk->cache, &walk->place);
                }
                return serve(walk, object.bytes, entry->payload, entry->seconds,
                             own ? PLANKEY_STORED : outcome, out);
            }
        }
        plankey_bytes_free(object.bytes);
        bool refused = object.state == PK_WHOLE && status == PLANKEY_UNFIT;
        PK_TRY(refused ? PLANKEY_OK : status);
        if (object.state == PK_EMPTY) {
            break;
        }
        if (object.state != PK_CLEARED) {
            pass_over(walk, !refused);
        }
    }
    return PLANKEY_MISS;
}

/* Writes the entry into the walk's empty slot; PLANKEY_EXISTS if that has been taken meanwhile. */
static plankey_status fill_slot(const pk_walk *walk, pk_entry *entry, plankey_result **out) {
    plankey_bytes *bytes = NULL;
    entry->place = walk->place;
    PK_TRY(pk_cache_write(walk->cache, entry, &bytes));
    pk_span whole = pk_bytes_span(bytes);
    pk_span payload = {whole.data + whole.size - PK_ENTRY_CHECKSUM - entry->payload.size,
                       entry->payload.size};
    return serve(walk, bytes, payload, entry->seconds, PLANKEY_STORED, out);
}

/* Ends with the entry stored, another found, or an uncached result. */
static plankey_status find_or_fill(pk_walk *walk, pk_entry *entry, plankey_result **out) {
    plankey_cache *cache = walk->cache;
    unsigned lost_slot = PK_SLOTS;
    unsigned vanished = 0;
    bool emptied = false;
    /* From the start, since the key may have been removed meanwhile. */
    walk->place.slot = 0;
    for (;;) {
        plankey_status status = pk_walk_find(walk, PLANKEY_FOUND, out);
        if (status != PLANKEY_MISS) {
            return status;
        }
        if (pk_cache_require_writable(cache) != PLANKEY_OK) {
            return pk_walk_uncached(walk, entry->payload, entry->seconds, PLANKEY_MISS, out);
        }
        if (walk->place.slot == PK_SLOTS && emptied) {
            pk_error_format(NULL, "all %d slots of the key are taken; %s", PK_SLOTS, walk->reason);
            return pk_walk_uncached(walk, entry->payload, entry->seconds, PLANKEY_EXISTS, out);
        }
        if (walk->place.slot == PK_SLOTS) {
            PK_TRY(pk_cache_remove_slots(cache, &walk->place.key, PK_SLOTS));
            emptied = true;
            walk->place.slot = 0;
            continue;
        }
        if (walk->place.slot == lost_slot) {
            if (++vanished > MAX_VANISHED) {
                return pk_fail(PLANKEY_STORE, "%s is taken, and yet cannot be read",
                               pk_name_object(cache->realm, &walk->place).text);
            }
            pk_sleep(0.002 * (1U << vanished));
        }
        lost_slot = walk->place.slot;
        status = fill_slot(walk, entry, out);
        if (status != PLANKEY_EXISTS) {
            return status;
        }
        pk_cache_refresh(cache, &walk->place);
    }
}

/* The entry stands without its attachment, so a failure here only costs an explanation. */
static void write_attachment(const pk_walk *walk, pk_entry attachment) {
    pk_object there = {0};
    attachment.place = (pk_place){walk->place.key, walk->place.slot, true};
    attachment.token = walk->token;
    /* The slot's last entry may have left its own behind. */
    if (attachment.payload.size <= PLANKEY_MAX_BYTES &&
        pk_cache_write(walk->cache, &attachment, NULL) == PLANKEY_EXISTS &&
        pk_cache_read(walk->cache, &attachment.place, PK_READ_HEADER, &there) == PLANKEY_OK &&
        !(there.state == PK_WHOLE && there.entry.token == walk->token) &&
        pk_cache_remove_object(walk->cache, &attachment.place) == PLANKEY_OK) {
        (void)pk_cache_write(walk->cache, &attachment, NULL);
    }
    plankey_bytes_free(there.bytes);
}

plankey_status pk_walk_publish(pk_walk *walk, const pk_entry *entry, const pk_entry *attachment,
                               plankey_result **out) {
    pk_entry own = *entry;
    own.token = walk->token = (uint32_t)pk_random() | 1U << 31;
    PK_TRY(find_or_fill(walk, &own, out));
    if (*out && (*out)->outcome == PLANKEY_STORED) {
        plankey_key spared[] = {walk->place.key, walk->place.key};
        if (attachment) {
            write_attachment(walk, *attachment);
            pk_index_add(walk->cache, &own);
        }
        pk_entry_source(entry, &spared[1]);
        pk_evict_if_full(walk->cache, spared);
    }
    return PLANKEY_OK;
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
        entry.lists = span_if_any(extras.lists);
        entry.limits = span_if_any(extras.limits);
        attachment.payload = span_if_any(extras.attachment);
        status = pk_walk_publish(walk, &entry, extras.attachment ? &attachment : NULL, out);
    }
    plankey_bytes_free(extras.parts);
    plankey_bytes_free(extras.lists);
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
    pk_counters_add(cache, PK_DAMAGED_READS, walk->damaged);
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
