/* Strings that differ, but that may look the same when printed. */
#ifndef PK_DIFF_ALIKE_H
#define PK_DIFF_ALIKE_H

#include "base/buffer.h"

/* Whether a reader may miss the first place where two different UTF-8 strings differ. With no
 * Unicode tables to consult, any character beyond ASCII is taken to be easy to miss. */
bool pk_may_look_alike(pk_span a, pk_span b);

/* A stricter test, for pairing keys: they may look alike, differ in only a few characters in a row,
 * and share the rest. */
bool pk_is_look_alike_key(pk_span a, pk_span b);

/* Appends what `text` has where it first differs from `other`: "U+00E9 at character 4". */
void pk_describe_difference(pk_buffer *out, pk_span text, pk_span other);

#endif
