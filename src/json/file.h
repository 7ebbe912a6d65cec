/* Users' files: JSON or msgpack in, msgpack out. */
#ifndef PK_JSON_FILE_H
#define PK_JSON_FILE_H

#include "base/error.h"

typedef enum pk_file_format { PK_FILE_ANY, PK_FILE_JSON, PK_FILE_MSGPACK } pk_file_format;

/* What a file's ending or the user calls a format: "json", "msgpack" or "mpk", in either case. */
pk_file_format pk_file_format_named(const char *name);

/* If `status` is a failure, puts the file's name in front of the error. Returns `status`. */
plankey_status pk_in_file(const char *path, plankey_status status);

/* The error for input whose reading failed with this errno value. */
plankey_status pk_read_failure(int code);

/* Appends a file's bytes, or those of standard input for "-". Errors do not name the file. */
plankey_status pk_file_contents(const char *path, pk_buffer *out);

/* An error in a library that was built without Jansson. */
plankey_status pk_json_require_reader(void);

/* Replaces a file's bytes with one msgpack value, which need not be canonical. With PK_FILE_ANY,
 * their first byte tells the format. `layout` is as for pk_json_to_msgpack. */
plankey_status pk_file_to_msgpack(pk_buffer *data, pk_file_format format, bool layout);

/* Both steps, with errors that name the file. With PK_FILE_ANY, its ending is asked first. */
plankey_status pk_file_read(const char *path, pk_file_format format, bool layout, pk_buffer *out);

#endif
