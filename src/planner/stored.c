#include "planner/stored.h"

#include "context/context.h"

/* Sets *source, unless that is NULL, if the saved context has one. */
static plankey_status read_saved_context(plankey_cache *cache, pk_place place,
                                         const plankey_key *base, plankey_context **out,
                                         plankey_key *source) {
    pk_object object;
    plankey_key key;
    place.saved_context = true;
    plankey_status status = pk_cache_read(cache, &place, PK_READ_WHOLE, &object);
    if (status == PLANKEY_OK) {
        status =
            object.state == PK_WHOLE ? pk_context_restore(object.entry.payload, out) : PLANKEY_MISS;
    }
    if (status == PLANKEY_OK) {
        status = plankey_context_key(*out, &key);
    }
    if (status == PLANKEY_OK && pk_is_request_key(base)) {
        plankey_key own = key;
        status = pk_marked_key(PK_KEY_REQUEST, &own, sizeof own, &key);
    }
    if (status == PLANKEY_OK && !pk_same_key(&key, base)) {
        status = PLANKEY_MISS;
    }
    if (status == PLANKEY_OK && source) {
        pk_entry_source(&object.entry, source);
    }
    if (status != PLANKEY_OK) {
        plankey_context_free(*out);
        *out = NULL;
    }
    plankey_bytes_free(object.bytes);
    return status == PLANKEY_INVALID ? PLANKEY_MISS : status;
}

plankey_status pk_entry_context(plankey_cache *cache, const pk_entry *entry,
                                plankey_context **out) {
    enum { OLD_SLOTS = 8 };
    pk_place source = {0};
    plankey_key base = pk_entry_base(entry);
    plankey_status status = PLANKEY_MISS;
    *out = NULL;
    if (pk_is_request_key(&base) || !pk_entry_source(entry, &source.key)) {
        return read_saved_context(cache, entry->place, &base, out, NULL);
    }
    /* Release 1.0 stored a request as a copy of the plan, with no context of its own. */
    for (; source.slot < OLD_SLOTS && status == PLANKEY_MISS; source.slot++) {
        status = read_saved_context(cache, source, &source.key, out, NULL);
    }
    return status;
}

plankey_status pk_key_context(plankey_cache *cache, const plankey_key *key, plankey_context **out) {
    *out = NULL;
    for (pk_place place = {.key = *key}; place.slot < PK_SLOTS; place.slot++) {
        pk_object object;
        plankey_status status = pk_cache_read(cache, &place, PK_READ_HEADER, &object);
        if (status == PLANKEY_OK && object.state == PK_EMPTY) {
            return pk_fail(PLANKEY_MISS, place.slot ? "no context is kept for this key"
                                                    : "nothing is stored for this key");
        }
        if (status == PLANKEY_OK) {
            pk_entry nameless = {.place = place};
            status =
                pk_entry_context(cache, object.state == PK_WHOLE ? &object.entry : &nameless, out);
        }
        plankey_bytes_free(object.bytes);
        if (status != PLANKEY_MISS) {
            return status;
        }
    }
    return pk_fail(PLANKEY_MISS, "no context is kept for this key");
}

/* It nearly always takes one read: the first slot has the context, which names a request's plan. */
plankey_status pk_key_context_and_plan(plankey_cache *cache, const plankey_key *key,
                                       plankey_context **out, plankey_key *plan) {
    pk_place first = {.key = *key};
    pk_object entry;
    *out = NULL;
    *plan = *key;
    plankey_status status = read_saved_context(cache, first, key, out, plan);
    PK_TRY(status == PLANKEY_MISS ? pk_key_context(cache, key, out) : status);
    if (!pk_is_request_key(plan)) {
        return PLANKEY_OK;
    }
    status = pk_cache_read(cache, &first, PK_READ_HEADER, &entry);
    if (status == PLANKEY_OK && entry.state == PK_WHOLE) {
        pk_entry_source(&entry.entry, plan);
    }
    plankey_bytes_free(entry.bytes);
    return status;
}
