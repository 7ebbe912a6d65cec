/* The names that people give to credentials. */
#ifndef PK_BASE_CREDENTIALS_H
#define PK_BASE_CREDENTIALS_H

#include "base/buffer.h"

/* How surely a name says that it stands for a credential. */
typedef enum pk_marking {
    PK_UNMARKED,
    PK_MAYBE_SECRET, /* "hub_token": other things are called tokens too */
    PK_SECRET        /* "password", "apiKey" */
} pk_marking;

/* Goes by the last words of a field's, flag's or variable's name, in any style of spelling. So
 * "max_tokens", "password_file" and "sort_key" are unmarked. */
pk_marking pk_marking_of(pk_span name);

/* Whether this is long and mixed enough that it does not turn up in other text by chance. */
bool pk_is_distinctive(pk_span text);

/* Whether a variable of the environment holds a credential. */
bool pk_is_secret_variable(pk_span name, pk_span value);

#endif
