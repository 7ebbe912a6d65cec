#include "cache/objects.h"

#include "base/text.h"
#include "store/interrupt.h"

/* A longer object is read a second time, as far as its header says and no further. */
enum { FIRST_READ = 8 << 20 };

#define ENTRY_START "PLANKEY"

static pk_name name_of(const plankey_cache *cache, const pk_place *place) {
    return pk_name_object(cache->top_folder, place);
}

static plankey_status fetch(plankey_cache *cache, const pk_place *place, size_t limit,
                            plankey_bytes **out) {
    plankey_bytes_free(*out);
    *out = NULL;
    if (cache->mode == PLANKEY_MODE_OFF) {
        return PLANKEY_MISS;
    }
    PK_TRY(cache->store.get(cache->self, name_of(cache, place).text, limit, false, out));
    return *out ? PLANKEY_OK : pk_fail(PLANKEY_STORE, "the store reported an object and gave none");
}

/* These two give PLANKEY_MISS for no object, and PLANKEY_INVALID for one that is no entry. */

static plankey_status read_header(plankey_cache *cache, const pk_place *place, pk_object *out) {
    PK_TRY(fetch(cache, place, PK_HEADER_READ, &out->bytes));
    plankey_status status = pk_entry_peek(pk_bytes_span(out->bytes), place, &out->entry);
    if (status != PLANKEY_INVALID || plankey_bytes_size(out->bytes) < PK_HEADER_READ) {
        return status;
    }
    PK_TRY(fetch(cache, place, PK_ENTRY_PREFIX + PK_MAX_HEADER, &out->bytes));
    return pk_entry_peek(pk_bytes_span(out->bytes), place, &out->entry);
}

static plankey_status read_whole(plankey_cache *cache, const pk_place *place, pk_object *out) {
    PK_TRY(fetch(cache, place, FIRST_READ, &out->bytes));
    if (plankey_bytes_size(out->bytes) >= FIRST_READ) {
        PK_TRY(pk_entry_peek(pk_bytes_span(out->bytes), place, &out->entry));
        size_t size = out->entry.payload.size;
        if (size > PLANKEY_MAX_BYTES) {
            return pk_invalid(NULL, "its header declares more than 512 MiB");
        }
        plankey_status status =
            fetch(cache, place, PK_MAX_ENTRY - PLANKEY_MAX_BYTES + size + 1, &out->bytes);
        PK_TRY(status == PLANKEY_NO_MEMORY
                   ? pk_fail(PLANKEY_STORE, "there is no memory to read the %s of %s",
                             pk_format_size(size).text, name_of(cache, place).text)
                   : status);
    }
    return pk_entry_decode(pk_bytes_span(out->bytes), place, pk_buffer_span(&cache->secret),
                           &out->entry);
}

plankey_status pk_cache_probe(plankey_cache *cache) {
    plankey_bytes *bytes = NULL;
    pk_name name;
    stpcpy(stpcpy(name.text, cache->top_folder), "/none");
    plankey_status status = cache->store.get(cache->self, name.text, 1, false, &bytes);
    plankey_bytes_free(bytes);
    if (status == PLANKEY_OK) {
        return pk_fail(PLANKEY_STORE,
                       "%s: the server has an answer for every name, even one that was never "
                       "stored, as a proxy or a sign-in page would; check its address",
                       plankey_cache_location(cache));
    }
    return status == PLANKEY_MISS ? PLANKEY_OK : status;
}

/* What does not even start like an entry may come from a server that is no store. To take that for
 * damage would mean reading every slot, and then removing them all. */
static plankey_status require_real_store(plankey_cache *cache, pk_span found) {
    pk_error damage = {0};
    if (found.size >= strlen(ENTRY_START) &&
        memcmp(found.data, ENTRY_START, strlen(ENTRY_START)) == 0) {
        return PLANKEY_OK;
    }
    pk_error_keep(&damage, PLANKEY_INVALID);
    PK_TRY(pk_cache_probe(cache));
    pk_error_raise(&damage);
    return PLANKEY_OK;
}

static plankey_status set_state(plankey_cache *cache, pk_object *out, plankey_status status) {
    if (status == PLANKEY_OK) {
        out->state = PK_WHOLE;
    } else if (status == PLANKEY_INVALID && out->bytes) {
        bool cleared = pk_span_equal(pk_bytes_span(out->bytes), pk_span_of(PK_CLEARED_TEXT));
        PK_TRY(cleared ? PLANKEY_OK : require_real_store(cache, pk_bytes_span(out->bytes)));
        out->state = cleared ? PK_CLEARED : PK_DAMAGED;
    } else if (status != PLANKEY_MISS) {
        return status;
    }
    return PLANKEY_OK;
}

plankey_status pk_cache_read(plankey_cache *cache, const pk_place *place, pk_reading reading,
                             pk_object *out) {
    *out = (pk_object){.state = PK_EMPTY};
    return set_state(cache, out,
                     reading == PK_READ_HEADER ? read_header(cache, place, out)
                                               : read_whole(cache, place, out));
}

plankey_status pk_cache_read_for(plankey_cache *cache, const pk_place *place, const pk_call *call,
                                 pk_object *out) {
    pk_interrupt outer = pk_interrupt_swap(
        (pk_interrupt){.asked = call->options.interrupted, .user = call->options.user});
    plankey_status status = pk_cache_read(cache, place, PK_READ_WHOLE, out);
    pk_interrupt_swap(outer);
    return status;
}

void pk_cache_touch(plankey_cache *cache, const pk_place *place) {
    if (cache->store.touch && cache->mode == PLANKEY_MODE_READ_WRITE) {
        cache->store.touch(cache->self, name_of(cache, place).text);
    }
}

void pk_cache_refresh(plankey_cache *cache, const pk_place *place) {
    if (cache->store.refresh) {
        cache->store.refresh(cache->self, name_of(cache, place).text);
    }
}

plankey_status pk_cache_write(plankey_cache *cache, const pk_entry *entry, plankey_bytes **out) {
    plankey_bytes *bytes = NULL;
    PK_TRY(pk_entry_encode(entry, pk_buffer_span(&cache->secret), &bytes));
    size_t size = plankey_bytes_size(bytes);
    uint64_t space = pk_cache_space(cache, size);
    plankey_status status = cache->store.put(cache->self, name_of(cache, &entry->place).text,
                                             plankey_bytes_data(bytes), size);
    if (status == PLANKEY_OK) {
        /* An entry may have needed a new folder. Too high an estimate only brings a measure sooner.
         */
        space += entry->place.saved_context ? 0 : cache->traits.block;
        pk_counters_add(&cache->counters, PK_BYTES, (int64_t)space);
        cache->unmeasured += space;
    }
    if (status == PLANKEY_OK && out) {
        *out = bytes;
    } else {
        plankey_bytes_free(bytes);
    }
    return status;
}

plankey_status pk_cache_clear(plankey_cache *cache, const pk_place *place, const pk_object *found) {
    pk_span text = pk_span_of(PK_CLEARED_TEXT);
    pk_name name = name_of(cache, place);
    plankey_status status = PLANKEY_OK;
    if (found->state == PK_EMPTY) {
        status = cache->store.put(cache->self, name.text, text.data, text.size);
    } else if (cache->store.replace) {
        /* The start of an entry has its token, and so tells it from any other. */
        plankey_bytes *start = NULL;
        size_t size = plankey_bytes_size(found->bytes);
        PK_TRY(plankey_bytes_new(plankey_bytes_data(found->bytes),
                                 size < PK_HEADER_READ ? size : PK_HEADER_READ, &start));
        status = cache->store.replace(cache->self, name.text, PK_HEADER_READ, start, text.data,
                                      text.size);
        plankey_bytes_free(start);
    } else {
        status = pk_fail(PLANKEY_STORE, "this store cannot overwrite an object");
    }
    return status == PLANKEY_MISS || status == PLANKEY_EXISTS ? PLANKEY_OK : status;
}

plankey_status pk_cache_remove_object(plankey_cache *cache, const pk_place *place) {
    plankey_status status = cache->store.remove(cache->self, name_of(cache, place).text);
    return status == PLANKEY_MISS ? PLANKEY_OK : status;
}
