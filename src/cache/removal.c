#include "cache/removal.h"

#include "cache/cards.h"
#include "cache/variants.h"

/* Only the header of the first slot knows the card's name. */
static void remove_card(plankey_cache *cache, const plankey_key *key) {
    pk_object first;
    pk_card card;
    if (pk_cache_read(cache, &(pk_place){.key = *key}, PK_READ_HEADER, &first) == PLANKEY_OK &&
        first.state == PK_WHOLE && pk_card_read(first.entry.card, &card)) {
        pk_card_remove(cache, key, &card);
    }
    plankey_bytes_free(first.bytes);
}

/* The last slot goes first, so that being cut short leaves no gap. In each slot the saved context
 * goes first, or a new entry there could be left with the old one's. */
plankey_status pk_cache_remove_listed(plankey_cache *cache, const pk_listed *listed) {
    if (listed->saved_contexts && pk_role_of(&listed->key) != PK_KEY_VARIANT) {
        remove_card(cache, &listed->key);
    }
    for (unsigned slot = listed->end; slot-- > 0;) {
        if (listed->saved_contexts || listed->cleared) {
            PK_TRY(pk_cache_remove_object(cache, &(pk_place){listed->key, slot, true}));
        }
        if (listed->entries || listed->cleared) {
            PK_TRY(pk_cache_remove_object(cache, &(pk_place){listed->key, slot, false}));
        }
    }
    return PLANKEY_OK;
}

plankey_status pk_cache_remove_slots(plankey_cache *cache, const plankey_key *key, unsigned end) {
    return pk_cache_remove_listed(
        cache, &(pk_listed){.key = *key, .entries = end, .saved_contexts = end, .end = end});
}

static plankey_status remove_variant(void *cache, const pk_entry *header) {
    plankey_status status = plankey_cache_remove(cache, &header->place.key);
    return status == PLANKEY_MISS ? PLANKEY_OK : status;
}

/* Asks for each name, since listing even one key may go through a whole remote store. It lists only
 * for the variants that an entry with conditions, or a damaged one, may have. */
plankey_status plankey_cache_remove(plankey_cache *cache, const plankey_key *key) {
    PK_NEED(cache, key);
    bool varies = false;
    enum { MOST_UNREADABLE = 8 };
    unsigned end = 0;
    PK_TRY(pk_cache_require_writable(cache));
    for (unsigned unreadable = 0; end < PK_SLOTS && unreadable < MOST_UNREADABLE; end++) {
        pk_object object;
        plankey_status status =
            pk_cache_read(cache, &(pk_place){*key, end, false}, PK_READ_HEADER, &object);
        plankey_bytes_free(object.bytes);
        if (status == PLANKEY_OK && object.state == PK_EMPTY) {
            break;
        }
        /* What cannot be read may still be removable, and blocks its key until it is gone. */
        PK_TRY(pk_step_over(cache, NULL, status));
        unreadable += status != PLANKEY_OK;
        varies |= object.state != PK_WHOLE || object.entry.conditions.size;
    }
    if (varies && pk_role_of(key) != PK_KEY_VARIANT) {
        PK_TRY(pk_variants_visit(cache, key, SIZE_MAX, remove_variant, cache));
    }
    /* A crash may have left the first slot's saved context without its entry. */
    PK_TRY(end ? pk_cache_remove_slots(cache, key, end)
               : pk_cache_remove_object(cache, &(pk_place){*key, 0, true}));
    return end ? PLANKEY_OK : pk_fail(PLANKEY_MISS, "nothing is stored for this key");
}
