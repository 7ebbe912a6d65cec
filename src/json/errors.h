/* Where and why a text is not JSON. */
#ifndef PK_JSON_ERRORS_H
#define PK_JSON_ERRORS_H

#include "base/buffer.h"

#include <jansson.h>

/* Makes Jansson's error this thread's, with the path and in plain words. Returns PLANKEY_INVALID.
 */
plankey_status pk_json_syntax_error(pk_span text, const json_error_t *error);

#endif
