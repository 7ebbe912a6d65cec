/* Reading a value against a fixed layout, with errors that give the path and the cause. */
#ifndef PK_CANON_FIELDS_H
#define PK_CANON_FIELDS_H

#include "canon/reader.h"

/* Reads a map that may have only the `count` fields in `names`, and sets out[i] to the value of
 * names[i]. The first `required` must be there; the rest are NULL if absent or null. An unknown or
 * repeated field is an error. Here and below, `path` is the place of the value, for errors. */
plankey_status pk_read_fields(const msgpack_object *map, const pk_path *path,
                              const char *const *names, size_t count, size_t required,
                              const msgpack_object **out);

/* Each reads a value of one type. A whole float is an integer too, so 8192.0 and 8e10 are. */
plankey_status pk_read_int(const msgpack_object *object, const pk_path *path, int64_t *out);
plankey_status pk_read_string(const msgpack_object *object, const pk_path *path, pk_span *out);
plankey_status pk_read_array(const msgpack_object *object, const pk_path *path,
                             const msgpack_object **items, size_t *count);

/* Checks that it is a map whose keys are all strings. NULL passes, as the empty map. */
plankey_status pk_check_string_map(const msgpack_object *map, const pk_path *path);

/* Reads the value in a caller's writer, and sets *root to it, or to NULL if `writer` is NULL. The
 * document must be freed either way. */
plankey_status pk_read_writer(const plankey_writer *writer, const pk_path *path,
                              pk_document *document, const msgpack_object **root);

/* Checks that it is UTF-8 with no NUL, so that it can be handed back as a C string. */
plankey_status pk_check_name(pk_span name, const pk_path *path);

/* Each gives the finished value in `writer`, or returns the writer's error with `path` put before
 * its own. The first borrows the value, and the second copies it over the contents of `out`. */
plankey_status pk_writer_span_at(const plankey_writer *writer, const pk_path *path, pk_span *out);
plankey_status pk_writer_take(const plankey_writer *writer, const pk_path *path, pk_buffer *out);

/* Appends the encoded value `whole` to `out`, with null in place of `inner`, a value inside it. */
plankey_status pk_splice_null(pk_span whole, pk_span inner, pk_buffer *out);

#endif
