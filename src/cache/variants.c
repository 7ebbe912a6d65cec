#include "cache/variants.h"

#include "cache/listing.h"

#include <math.h>

/* A listing has times in seconds at best, so the headers of the last few decide between them. */
enum { MOST_COMPARED = 8, MOST_LISTED = 8192, MOST_PAGES = 64 };

plankey_status pk_variants_visit(plankey_cache *cache, const plankey_key *key, size_t most,
                                 pk_variant_fn visit, void *user) {
    char hex[PLANKEY_HEX_SIZE];
    pk_buffer list = {0};
    bool all = most == SIZE_MAX;
    pk_scan_limits limits = {all ? SIZE_MAX : MOST_LISTED, all ? SIZE_MAX : MOST_PAGES, INFINITY,
                             false};
    plankey_key_to_hex(key, hex);
    hex[(size_t)2 * PK_VARIANT_PREFIX] = '\0';
    plankey_status status = pk_cache_sample(cache, hex, &limits, NULL, &list, NULL);
    pk_buffer_sort(&list, sizeof(pk_listed), pk_listed_newest_first);
    for (size_t i = 0; status == PLANKEY_OK && most && i < PK_LENGTH(&list, pk_listed); i++) {
        const pk_listed *listed = &PK_ITEMS(&list, pk_listed)[i];
        pk_object object;
        if (pk_role_of(&listed->key) != PK_KEY_VARIANT) {
            continue;
        }
        status = pk_cache_peek(cache, listed, &object);
        plankey_key base = pk_entry_base(&object.entry);
        if (status == PLANKEY_OK && object.state == PK_WHOLE && pk_same_key(&base, key)) {
            status = visit(user, &object.entry);
        }
        plankey_bytes_free(object.bytes);
        most--;
    }
    pk_buffer_free(&list);
    return status;
}

typedef struct newest {
    int64_t written;
    plankey_key key;
} newest;

static plankey_status keep_newer(void *user, const pk_entry *header) {
    newest *self = user;
    if (header->micros >= self->written) {
        *self = (newest){header->micros, header->place.key};
    }
    return PLANKEY_OK;
}

plankey_status pk_variants_newest(plankey_cache *cache, const pk_entry *first, plankey_key *out) {
    newest self = {first->micros, first->place.key};
    plankey_status status =
        first->conditions.size && !first->base.size
            ? pk_variants_visit(cache, &first->place.key, MOST_COMPARED, keep_newer, &self)
            : PLANKEY_OK;
    *out = self.key;
    return status;
}
