/* Hiding the secrets in values, before they are stored or printed. Keys are taken before that.
 *
 * A string that is or holds a secret becomes "<hidden DIGEST>", after what is left of it with the
 * secret masked. The digest is of the whole string, so it tells whether the string has changed. */
#ifndef PK_KEY_HIDE_H
#define PK_KEY_HIDE_H

#include "base/secrets.h"
#include "canon/reader.h"
#include "key/names.h"

/* Learns the secrets of some values, and then hides them in those and others.
 *
 * What one process hides, another may not know for a secret, since their environments differ. So
 * values that are to be compared go through one hider, which hides in each what any has hidden. */
typedef struct pk_hider {
    pk_secrets secrets;
    pk_names digests;  /* of the strings that were hidden already */
    pk_names readable; /* for each of those, the string that stands for it */
    bool found;        /* whether there is anything to hide */
    pk_error error;
} pk_hider;

/* It starts with the credentials in the environment. */
void pk_hider_init(pk_hider *hider);

/* Frees it, and returns its first error, or else `status`. */
plankey_status pk_hider_finish(pk_hider *hider, plankey_status status);

/* Has it hide each string that equals this one, or that this one stands for. */
void pk_hider_add(pk_hider *hider, pk_span text);

/* Each takes a well-formed encoded value, or an empty span. */
void pk_hider_learn(pk_hider *hider, pk_span value);

/* Appends the canonical value with its secrets hidden. */
void pk_hider_hide(pk_hider *hider, pk_span value, pk_buffer *out);

/* For a value that is of no use unless it is whole, such as a plan: makes it the hider's error,
 * PLANKEY_UNFIT with the place, if it holds what is surely a secret. */
void pk_hider_refuse(pk_hider *hider, pk_span value);

/* Appends each of the `count` values to its buffer, with the secrets of all of them hidden, and
 * those that `known` has learnt. It finishes `known`, which may be NULL. */
plankey_status pk_hide(pk_hider *known, const pk_span *values, size_t count, pk_buffer *out);

/* Whether the text stands for a hidden string. */
bool pk_is_hidden(pk_span text);

/* What stands for the text if none of it is left readable. */
pk_short_text pk_hidden(pk_span text);

#endif
