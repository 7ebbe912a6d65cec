/* Values as text. */
#ifndef PK_DIFF_RENDER_H
#define PK_DIFF_RENDER_H

#include "canon/reader.h"

typedef enum pk_notation {
    PK_FOR_PEOPLE,        /* like JSON, with {1, 2} for a set and name(value) for a record */
    PK_FOR_PEOPLE_SINGLE, /* the same, with floats to the digits of binary32 */
    PK_JSON,              /* reads back as the same value, if JSON or NaN has a form for it */
    PK_JSON_STRICT,       /* the same, but valid JSON even for NaN */
    PK_JSON_TAGGED        /* strict, and every value reads back: see below */
} pk_notation;

/* A tag is an object such as {"$set": [...]}, which stands for a value that JSON lacks. A file has
 * this field and text at its top if its tags are to be read as such. To keep that unambiguous,
 * PK_JSON_TAGGED writes a map that has a key starting with $ as a $map. */
#define PK_NOTATION_FIELD "notation"
#define PK_TAGGED_NOTATION "tagged/1"

/* Appends the value, which is safe to print. The notations for people stop with "..." after about
 * 160 bytes. In JSON, the tags are {"$bytes": hex}, {"$set": [...]}, {"$map": [[key,
 * value]...]}, {"$record": name, "value": ...}, {"$int": hex} or {"$float": "NaN"}. */
void pk_render(pk_buffer *out, const msgpack_object *value, pk_notation notation);

/* Sets *needs if the encoded value holds anything that this notation writes as a tag. */
plankey_status pk_needs_tags(pk_span value, pk_notation notation, bool *needs);

/* Whether this notation writes the map as a $map. */
bool pk_renders_as_pairs(const msgpack_object *map, pk_notation notation);

/* pk_render, for encoded bytes. A failure marks `out` as failed. */
void pk_render_encoded(pk_buffer *out, pk_span value, pk_notation notation);

#endif
