/* Reading msgpack safely into msgpack-c's objects, and writing those back canonically. */
#ifndef PK_CANON_READER_H
#define PK_CANON_READER_H

#include "canon/scan.h"
#include "canon/writer.h"

#include <plankey/reader.h>

#include <msgpack.h>

/* A value that has been read into a tree of objects, whose strings point into the bytes that it was
 * read from. All zeros is an empty document. */
typedef struct pk_document {
    msgpack_unpacked unpacked;
} pk_document;

/* Reads exactly one well-formed value within the limits. It need not be canonical: repeated keys
 * and unknown extensions are found when it is written. */
plankey_status pk_document_read(pk_document *document, pk_span data);

/* Reads exactly one canonical value. */
plankey_status pk_document_read_strict(pk_document *document, pk_span data);
void pk_document_free(pk_document *document);

static inline const msgpack_object *pk_document_root(const pk_document *document) {
    return &document->unpacked.data;
}

/* The size of the first value in `data`, which is checked as by pk_document_read. */
plankey_status pk_encoded_size(pk_span data, size_t *size);

/* Goes through the children of an encoded container that is known to be well formed. A map's key
 * and its value are two children, and the marker of a set or record is one. */
typedef struct pk_cursor {
    pk_span rest;
    size_t left; /* how many children are still to come */
} pk_cursor;

/* Starts before the first child. A scalar has no children, and neither has an empty span. */
pk_cursor pk_cursor_open(pk_span encoded);

/* Returns the bytes of the next child, or an empty span after the last. */
pk_span pk_cursor_next(pk_cursor *cursor);

/* The encoded value under a string key of an encoded map, or an empty span. */
pk_span pk_encoded_field(pk_span map, const char *name);

/* A set is an array whose items follow a marker, and a record an array of a marker, a name and a
 * value. An extension that has no canonical form is PLANKEY_TYPE_NONE. */
plankey_type pk_object_type(const msgpack_object *object);

/* The type of the value that starts `encoded`; PLANKEY_TYPE_NONE if none does. */
plankey_type pk_encoded_type(pk_span encoded);

/* For messages: "a map", "an integer". */
const char *pk_type_name(plankey_type type);

/* The contents of a string, bytes or big integer. */
pk_span pk_object_span(const msgpack_object *object);

/* The items of an array or set; none for anything else, NULL included. */
const msgpack_object *pk_object_items(const msgpack_object *object, size_t *count);

/* The value under a string key; NULL if there is none, or if `map` is NULL or no map. */
const msgpack_object *pk_object_field(const msgpack_object *map, const char *name);

/* If it is an integer of up to 64 bits or a float, sets *out and returns true. `object` may be
 * NULL. */
bool pk_object_number(const msgpack_object *object, double *out);

/* Writes the object, and all that it holds, canonically. */
void pk_write_object(plankey_writer *writer, const msgpack_object *object);

#endif
