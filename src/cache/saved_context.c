#include "cache/saved_context.h"

#include "base/system.h"
#include "cache/cards.h"
#include "key/hash.h"

static bool has_card(const pk_entry *entry, pk_card *card) {
    return !entry->base.size && !entry->place.slot && pk_card_read(entry->card, card);
}

void pk_saved_context_write(plankey_cache *cache, const pk_entry *entry, pk_entry saved_context) {
    pk_object there = {0};
    pk_card card;
    saved_context.place = (pk_place){entry->place.key, entry->place.slot, true};
    saved_context.token = entry->token;
    /* The slot's last entry may have left its own behind. */
    if (saved_context.payload.size <= PLANKEY_MAX_BYTES &&
        pk_cache_write(cache, &saved_context, NULL) == PLANKEY_EXISTS &&
        pk_cache_read(cache, &saved_context.place, PK_READ_HEADER, &there) == PLANKEY_OK &&
        !(there.state == PK_WHOLE && there.entry.token == entry->token) &&
        pk_cache_remove_object(cache, &saved_context.place) == PLANKEY_OK) {
        (void)pk_cache_write(cache, &saved_context, NULL);
    }
    plankey_bytes_free(there.bytes);
    if (has_card(entry, &card)) {
        pk_card_write(cache, &entry->place.key, &card);
    }
}

static bool is_due(plankey_cache *cache, const pk_entry *entry) {
    uint64_t seed = ((uint64_t)entry->token << 32) + (uint64_t)(pk_wall_clock() / 60);
    uint64_t mark = XXH3_64bits_withSeed(&entry->place.key, sizeof entry->place.key, seed);
    return atomic_exchange(&cache->looked_for[mark % PK_COUNT(cache->looked_for)], mark) != mark;
}

void pk_saved_context_keep(plankey_cache *cache, const pk_entry *entry, const pk_call *call) {
    pk_object there = {0};
    pk_extras extras = {0};
    pk_place place = {entry->place.key, entry->place.slot, true};
    pk_card card;
    if (call->inspecting || cache->mode != PLANKEY_MODE_READ_WRITE) {
        return;
    }
    if (cache->traits.expires && has_card(entry, &card)) {
        pk_card_touch(cache, &entry->place.key, &card);
    }
    if (call->describe_again && is_due(cache, entry) &&
        pk_cache_read(cache, &place, PK_READ_HEADER, &there) == PLANKEY_OK &&
        there.state != PK_WHOLE && call->describe_again(call->self, entry, &extras) == PLANKEY_OK) {
        pk_saved_context_write(cache, entry,
                               (pk_entry){.kind = pk_span_of(PK_KIND_CONTEXT),
                                          .time = pk_wall_clock(),
                                          .writer = entry->writer,
                                          .payload = pk_bytes_span(extras.saved_context)});
    }
    plankey_bytes_free(there.bytes);
    pk_extras_free(&extras);
}
