/* Recording an entry's conditions, and comparing them with a caller's.
 *
 * In a header they stand one after another: the name, NUL, and the digest. */
#ifndef PK_CACHE_CONDITIONS_H
#define PK_CACHE_CONDITIONS_H

#include "base/error.h"
#include "base/secrets.h"
#include "key/names.h"

#include <plankey/cache.h>

/* Names, each with a digest or with none. All zeros is an empty set. */
struct plankey_conditions {
    pk_names names;
    pk_buffer digests;
    plankey_status status; /* of the first plankey_conditions_add that failed */
    pk_secrets secrets;    /* that no name may hold */
};

void pk_conditions_free(plankey_conditions *conditions);

/* Takes the first condition off `encoded`; false if no whole one is left. NUL follows the name. */
bool pk_conditions_next(pk_span *encoded, pk_span *name, plankey_key *digest);

/* Whether `encoded` is nothing but whole conditions. */
bool pk_conditions_whole(pk_span encoded);

/* Runs a `record` callback, which may be NULL, and appends what it gives to `encoded`. No name
 * may hold one of the environment's secrets or of `secrets`, which it frees. */
plankey_status pk_conditions_record(plankey_record_fn record, void *user, pk_secrets secrets,
                                    pk_buffer *encoded);

/* Adds to `known` those of the `encoded` conditions whose names it lacks. */
plankey_status pk_conditions_learn(plankey_conditions *known, pk_span encoded);

/* How a caller differs from an entry's conditions. */
typedef struct pk_difference {
    size_t count;
    char names[640]; /* the first few, for people */
    plankey_key own; /* a hash of all the entry's names, with the caller's digests */
} pk_difference;

/* Compares stored conditions with the caller's. It asks `options` for each digest that `known`
 * lacks, and adds the answer there, so that one call sees one state of the world. */
plankey_status pk_conditions_compare(pk_span stored, const plankey_call_options *options,
                                     plankey_conditions *known, pk_difference *out);

#endif
