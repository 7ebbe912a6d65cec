/* JSON, as people and programs save it. */
#ifndef PK_CLI_JSON_H
#define PK_CLI_JSON_H

#include "base/buffer.h"

/* Replaces the JSON text in `data` with the canonical msgpack of its value. Besides UTF-8 it takes
 * a byte-order mark, UTF-16 and UTF-32; and what Python writes: NaN, Infinity and long integers.
 * A repeated key is an error. */
plankey_status pk_json_to_msgpack(pk_buffer *data);

/* The same for a context or plan. Too many tables or ranks are refused before the slow parse.
 * If it has "notation":"tagged/1", that field is dropped and the tags of pk_render are read. */
plankey_status pk_json_layout_to_msgpack(pk_buffer *data);

/* Rewrites UTF-16 or UTF-32 as UTF-8, and drops a byte-order mark. */
plankey_status pk_json_to_utf8(pk_buffer *text);

#endif
