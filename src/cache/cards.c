#include "cache/cards.h"

#include "base/text.h"

#include <stdio.h>

bool pk_card_read(pk_span stored, pk_card *out) {
    bool valid = stored.size == sizeof *out;
    for (size_t i = 0; valid && i < stored.size; i++) {
        valid = stored.data[i] && strchr(PK_CARD_DIGITS, stored.data[i]);
    }
    if (valid) {
        memcpy(out, stored.data, sizeof *out);
    }
    return valid;
}

static pk_name group_prefix(const plankey_cache *cache, const pk_card *card) {
    pk_name name;
    (void)snprintf(name.text, sizeof name.text, "%s/near-%.*s/", cache->top_folder,
                   (int)sizeof card->group, card->group);
    return name;
}

static pk_name name_of(const plankey_cache *cache, const plankey_key *key, const pk_card *card) {
    pk_name name = group_prefix(cache, card);
    char hex[PLANKEY_HEX_SIZE];
    size_t size = strlen(name.text);
    plankey_key_to_hex(key, hex);
    (void)snprintf(name.text + size, sizeof name.text - size, "%s.%.*s", hex,
                   (int)sizeof card->sketch, card->sketch);
    return name;
}

void pk_card_write(plankey_cache *cache, const plankey_key *key, const pk_card *card) {
    (void)cache->store.put(cache->self, name_of(cache, key, card).text, "", 0);
}

void pk_card_touch(plankey_cache *cache, const plankey_key *key, const pk_card *card) {
    cache->store.touch(cache->self, name_of(cache, key, card).text);
}

void pk_card_remove(plankey_cache *cache, const plankey_key *key, const pk_card *card) {
    (void)cache->store.remove(cache->self, name_of(cache, key, card).text);
}

typedef struct visitor {
    pk_card like;
    pk_card_fn visit;
    void *user;
} visitor;

static plankey_status visit_name(void *user, const char *name, uint64_t size, int64_t used) {
    const visitor *self = user;
    pk_card found = self->like;
    pk_card card;
    plankey_key key;
    (void)size;
    if (!pk_card_key(name, &key)) {
        return PLANKEY_OK;
    }
    memcpy(found.sketch, strrchr(name, '/') + 1 + PLANKEY_HEX_SIZE, sizeof found.sketch);
    return pk_card_read((pk_span){(const char *)&found, sizeof found}, &card)
               ? self->visit(self->user, &key, &card, used)
               : PLANKEY_OK;
}

plankey_status pk_cards_visit(plankey_cache *cache, const pk_card *like, pk_scan_limits *limits,
                              const pk_progress *progress, pk_card_fn visit, void *user) {
    pk_name prefix = group_prefix(cache, like);
    visitor self = {*like, visit, user};
    return pk_cache_names(cache, prefix.text, limits, progress, visit_name, &self);
}
