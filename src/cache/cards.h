/* Cards find the entries that resemble a caller's, without reading any.
 *
 * A card is an empty object whose name says all: "TOP/near-GROUP/KEY.SKETCH". So one listing gives
 * the sketches of a whole group, and no name is ever written twice. Cards are only hints. */
#ifndef PK_CACHE_CARDS_H
#define PK_CACHE_CARDS_H

#include "cache/listing.h"

/* The characters of a card. With these sizes, the longest name has 199. */
#define PK_CARD_DIGITS "0123456789abcdefghijklmnopqrstuvwxyz"
typedef struct pk_card {
    char group[7];
    char sketch[93];
} pk_card;

/* Reads the card that a header names; false if it names none. */
bool pk_card_read(pk_span stored, pk_card *out);

/* A failure of these only costs an explanation. */
void pk_card_write(plankey_cache *cache, const plankey_key *key, const pk_card *card);
void pk_card_touch(plankey_cache *cache, const plankey_key *key, const pk_card *card);
void pk_card_remove(plankey_cache *cache, const plankey_key *key, const pk_card *card);

typedef plankey_status (*pk_card_fn)(void *user, const plankey_key *key, const pk_card *card,
                                     int64_t written);

/* Visits the cards in the group of `like`, in any order and perhaps with repeats. */
plankey_status pk_cards_visit(plankey_cache *cache, const pk_card *like, pk_scan_limits *limits,
                              const pk_progress *progress, pk_card_fn visit, void *user);

#endif
