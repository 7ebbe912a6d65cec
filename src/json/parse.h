/* JSON, as people and programs save it. */
#ifndef PK_JSON_PARSE_H
#define PK_JSON_PARSE_H

#include "base/buffer.h"

/* Replaces the JSON text in `data` with the canonical msgpack of its value. The text is UTF-8, with
 * or without its mark. It may hold what Python writes: NaN, Infinity and long integers. A repeated
 * key is an error.
 *
 * With `layout` it is a context, plan or pin. Too many tables or ranks are then refused before the
 * slow parse, and if it has "notation":"tagged/1", that field is dropped and the tags of pk_render
 * are read. */
plankey_status pk_json_to_msgpack(pk_buffer *data, bool layout);

/* Call it before Jansson parses `text`. Jansson's lexer ignores a failed allocation and then reads
 * past its buffer, so this makes sure that there is memory for the whole parse. */
plankey_status pk_json_check_memory(pk_span text);

#endif
