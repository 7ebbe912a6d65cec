/* Reading a value against a fixed layout, with errors that give the path and the cause. */
#ifndef PK_CANON_FIELDS_H
#define PK_CANON_FIELDS_H

#include "canon/reader.h"

/* Finds the `count` fields of a closed map. The first `required` must be there; the rest are NULL
 * if absent or null. An unknown or repeated field is an error. */
plankey_status pk_read_fields(const msgpack_object *map, const pk_path *path,
                              const char *const *names, size_t count, size_t required,
                              const msgpack_object **out);

/* An integer by value, so 8192.0 and 8e10 are integers. */
plankey_status pk_read_int(const msgpack_object *object, const pk_path *path, int64_t *out);
plankey_status pk_read_string(const msgpack_object *object, const pk_path *path, pk_span *out);
plankey_status pk_read_array(const msgpack_object *object, const pk_path *path,
                             const msgpack_object **items, size_t *count);

/* A map with string keys. NULL is the empty map. */
plankey_status pk_check_open_map(const msgpack_object *map, const pk_path *path);

/* Reads the value in a caller's writer, and sets *root to it, or to NULL if `writer` is NULL. The
 * document must be freed either way. */
plankey_status pk_read_writer(const plankey_writer *writer, const pk_path *path,
                              pk_document *document, const msgpack_object **root);

/* A name that C can hand back: UTF-8 with no NUL. */
plankey_status pk_check_name(pk_span name, const pk_path *path);

/* The value in `writer`, or the writer's error under `path`. The second form copies it. */
plankey_status pk_writer_span_at(const plankey_writer *writer, const pk_path *path, pk_span *out);
plankey_status pk_writer_take(const plankey_writer *writer, const pk_path *path, pk_buffer *out);

/* Appends the encoded value `whole`, with null in place of `part`, which is a value inside it. */
plankey_status pk_splice_null(pk_span whole, pk_span part, pk_buffer *out);

#endif
