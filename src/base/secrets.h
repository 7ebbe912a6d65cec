/* Finding secrets in text, and masking them with "***". A secret is a URL's password, what follows
 * a credential's name as in "password=..." or "--token ...", or a value that is known to be one. */
#ifndef PK_BASE_SECRETS_H
#define PK_BASE_SECRETS_H

#include "base/buffer.h"

/* What stands for a whole string that has been hidden starts so. */
#define PK_HIDDEN "<hidden "

/* Other text would too often equal a shorter one. */
enum { PK_SHORTEST_SECRET = 6 };

/* The values that are known to be secret. Zero knows none. A failed allocation marks `text`. */
typedef struct pk_secrets {
    pk_buffer text;
    pk_buffer places; /* where each is in `text`, the longest first */
} pk_secrets;

/* Adds the credentials among the environment's variables. */
void pk_secrets_add_environment(pk_secrets *secrets);

/* Adds one, unless it is too short. */
void pk_secrets_add(pk_secrets *secrets, pk_span secret);

/* Adds those that `text` shows by its form, and says whether there are any. */
bool pk_secrets_learn(pk_secrets *secrets, pk_span text);

/* Whether `text` is a known secret, or holds one. */
bool pk_secrets_occur(const pk_secrets *secrets, pk_span text);

/* Masks only the known secrets, in place. */
void pk_secrets_mask_known(const pk_secrets *secrets, pk_buffer *text);

/* Appends `text` with its secrets masked. */
void pk_secrets_mask(const pk_secrets *secrets, pk_span text, pk_buffer *out);
void pk_secrets_free(pk_secrets *secrets);

/* Masks a message in place, by form alone, and cuts it if it outgrows `capacity`. It allocates
 * nothing. Messages quote mistyped and shortened URLs, so here whatever may be a password is one.
 */
void pk_mask_message(char *message, size_t capacity);

/* Appends a message, masked of the environment's credentials too. */
void pk_mask_output(pk_span message, pk_buffer *out);

/* Points `label` at a masked copy in the empty `storage`, or at nothing if there is no memory. */
void pk_mask_label(pk_span *label, pk_buffer *storage);

#endif
