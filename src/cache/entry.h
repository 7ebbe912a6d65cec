/* The bytes of a stored object: magic and version, sizes, a header map, the payload, a checksum. */
#ifndef PK_CACHE_ENTRY_H
#define PK_CACHE_ENTRY_H

#include "base/buffer.h"
#include "cache/naming.h"

#include <plankey/conditions.h>

enum {
    PK_ENTRY_PREFIX = 16,
    PK_ENTRY_CHECKSUM = 16,
    PK_MAX_LABEL = 1024,
    PK_MAX_LIMITS = 1 << 19,
    PK_MAX_HEADER = PLANKEY_MAX_CONDITIONS + ((size_t)2 * PK_MAX_LIMITS) + 65536,
    PK_HEADER_READ = 4096 /* holds the prefix and all but a header with long limits or conditions */
};

#define PK_MAX_ENTRY (PLANKEY_MAX_BYTES + PK_ENTRY_PREFIX + PK_MAX_HEADER + PK_ENTRY_CHECKSUM)

/* Spans are borrowed, and an optional one that is absent is empty. */
typedef struct pk_entry {
    pk_place place;
    pk_span kind; /* "bytes", "plan", "request", or "context" for a saved context */
    int64_t time;
    int64_t micros; /* the same in microseconds, which orders variants; 0 if absent */
    uint32_t token; /* random, so that a writer can tell its own entry; 0 if absent */
    double seconds;
    pk_span writer;
    pk_span label;
    pk_span source;  /* the key that this entry leads to, or is a copy of */
    pk_span request; /* the key of the request that it was planned through */
    pk_span card;    /* the group and sketch of the key's card */
    pk_span limits;  /* the memory that a plan was made for; opaque to the cache */
    pk_span ceiling; /* and the most that planning gave the same plan for */
    pk_span conditions;
    pk_span base; /* the key that this entry is a variant of */
    pk_span payload;
    size_t payload_at; /* its offset in the object; set by reading */
} pk_entry;

/* The key in `source`; false if there is none. */
static inline bool pk_entry_source(const pk_entry *entry, plankey_key *out) {
    bool present = entry->source.size == PLANKEY_KEY_SIZE;
    if (present) {
        memcpy(out->bytes, entry->source.data, PLANKEY_KEY_SIZE);
    }
    return present;
}

/* The key that callers ask for to reach the entry. */
static inline plankey_key pk_entry_base(const pk_entry *entry) {
    plankey_key key = entry->place.key;
    if (entry->base.size == PLANKEY_KEY_SIZE) {
        memcpy(key.bytes, entry->base.data, PLANKEY_KEY_SIZE);
    }
    return key;
}

/* `secret` is empty for no signature. */
plankey_status pk_entry_encode(const pk_entry *entry, pk_span secret, plankey_bytes **out);

/* Verifies that `data` is whole, signed if there is a secret, and written for `place`. Damage is
 * PLANKEY_INVALID, with the cause as the error. */
plankey_status pk_entry_decode(pk_span data, const pk_place *place, pk_span secret, pk_entry *out);

/* Reads the header from the first bytes alone, and verifies nothing. The payload has a size but no
 * data. */
plankey_status pk_entry_peek(pk_span data, const pk_place *place, pk_entry *out);

#endif
