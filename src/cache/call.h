/* The options of one call on a cache, with those that only the library's own code may set. */
#ifndef PK_CACHE_CALL_H
#define PK_CACHE_CALL_H

#include "base/secrets.h"
#include "cache/conditions.h"
#include "cache/entry.h"

#include <plankey/cache.h>

/* What a new entry keeps beside its payload: fields of its header, and the context that is
 * saved as an object of its own. Each may stay NULL. */
typedef struct pk_extras {
    plankey_bytes *card;
    plankey_bytes *limits;
    plankey_bytes *ceiling;
    plankey_bytes *saved_context;
} pk_extras;

static inline void pk_extras_free(pk_extras *extras) {
    plankey_bytes_free(extras->card);
    plankey_bytes_free(extras->limits);
    plankey_bytes_free(extras->ceiling);
    plankey_bytes_free(extras->saved_context);
}

typedef struct pk_call {
    plankey_call_options options;

    /* The digests that the caller has given so far. With NULL, conditions are not compared. */
    plankey_conditions *known;

    const char *kind;           /* of a new entry; "bytes" if NULL */
    const plankey_key *source;  /* the key that a new entry leads to, or NULL */
    const plankey_key *request; /* that a new entry was planned through, or NULL */

    /* At an entry with conditions, go on to the variant that was written last. */
    bool wants_newest;

    /* The key's first slot was empty not long ago, so write there without another look. */
    bool saw_empty;

    /* Leave a miss out of the statistics, because another look-up follows. */
    bool uncounted_miss;

    /* Leave statistics and times of last use alone, because the call only inspects. */
    bool inspecting;

    /* Judges a payload before options.accept does. `stored` is its entry, or NULL if it is new. */
    plankey_status (*check)(void *self, pk_span payload, const pk_entry *stored);

    /* Called only if the call gets to publish. */
    plankey_status (*describe)(void *self, pk_span payload, pk_extras *out);

    /* Called if an entry that is served has lost its saved context. NULL if the caller has none. */
    plankey_status (*describe_again)(void *self, const pk_entry *stored, pk_extras *out);

    /* Gives the secrets of the caller's inputs, which no condition may name. It may be NULL. */
    pk_secrets (*secrets)(void *self);
    void *self;
} pk_call;

/* Appends the conditions that the caller records. */
plankey_status pk_call_record(const pk_call *call, pk_buffer *encoded);

/* Checks and copies a caller's options, which may be NULL, and zeroes the rest. */
plankey_status pk_call_init(pk_call *call, const plankey_call_options *options);

/* A callback's status as the call's own. Three would be mistaken for the store's answer. */
static inline plankey_status pk_callback_status(plankey_status status) {
    bool mistakable = status == PLANKEY_MISS || status == PLANKEY_EXISTS || status == PLANKEY_STORE;
    return mistakable ? PLANKEY_FAILED : status;
}

/* Runs the call's `check` and `accept` on a payload. PLANKEY_UNFIT means that it was refused. */
plankey_status pk_call_judge(const pk_call *call, pk_span payload, const pk_entry *stored);

#endif
