/* A light scan of JSON text, for what Jansson lacks: numbers outside its range, an early stop at a
 * limit, and the path of a syntax error. */
#ifndef PK_JSON_SCAN_H
#define PK_JSON_SCAN_H

#include "base/error.h"

#include <plankey/value.h>

/* With tags, one level of a value takes up to three of JSON, and the last holds one more tag. */
enum { PK_MAX_TAGGED_DEPTH = (3 * PLANKEY_MAX_DEPTH) + 1 };

typedef struct pk_json_scanner {
    pk_span text;
    size_t max_depth;    /* at most PK_MAX_TAGGED_DEPTH */
    bool counts_limited; /* the text is a context or plan, whose lists have limits */

    size_t at;
    size_t depth;
    pk_path steps[PK_MAX_TAGGED_DEPTH + 1]; /* in an object, `field` is the last key */
    bool in_object[PK_MAX_TAGGED_DEPTH + 1];
    bool wants_key;
    bool too_long; /* stopped at a list of tables or ranks that is over its limit */
} pk_json_scanner;

/* Gives the next bare word, such as a number; an empty one at the end or past a limit. */
pk_span pk_json_next_word(pk_json_scanner *self);

/* The path of the value that the scan has reached. */
const pk_path *pk_json_scanned_path(const pk_json_scanner *self);

#endif
