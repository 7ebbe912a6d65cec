/* Values as text. */
#ifndef PK_DIFF_RENDER_H
#define PK_DIFF_RENDER_H

#include "canon/reader.h"

typedef enum pk_notation {
    PK_FOR_PEOPLE,        /* like JSON, with {1, 2} for a set and name(value) for a record */
    PK_FOR_PEOPLE_SINGLE, /* the same, with floats to the digits of binary32 */
    PK_JSON,              /* reads back as the same value, if JSON or NaN has a form for it */
    PK_JSON_STRICT        /* the same, but valid JSON even for NaN */
} pk_notation;

/* Appends the value, which is safe to print. The notations for people stop with "..." after about
 * 160 bytes. In JSON, what it lacks becomes {"$bytes": hex}, {"$set": [...]}, {"$map": [[key,
 * value]...]}, {"$record": name, "value": ...}, {"$int": hex} or {"$float": "NaN"}. */
void pk_render(pk_buffer *out, const msgpack_object *value, pk_notation notation);

/* The same, for encoded bytes. A failure marks `out` as failed. */
void pk_render_encoded(pk_buffer *out, pk_span value, pk_notation notation);

#endif
