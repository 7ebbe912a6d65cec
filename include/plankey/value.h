/* Canonical values: a strict subset of msgpack with one encoding for each value. */
#ifndef PLANKEY_VALUE_H
#define PLANKEY_VALUE_H

#include <plankey/base.h>

/* Arrays, maps, sets and records nest this deep at most. */
#define PLANKEY_MAX_DEPTH 32

/* Builds one value. The first error sticks, later writes do nothing, and whichever call consumes
 * the writer reports the error with its path. So the writes need no checks. */
typedef struct plankey_writer plankey_writer;

PLANKEY_API plankey_status plankey_writer_new(plankey_writer **out);
PLANKEY_API void plankey_writer_free(plankey_writer *writer);

/* Forgets the value and any error, and keeps the memory. */
PLANKEY_API void plankey_writer_reset(plankey_writer *writer);

PLANKEY_API void plankey_write_nil(plankey_writer *writer);
PLANKEY_API void plankey_write_bool(plankey_writer *writer, bool value);
PLANKEY_API void plankey_write_int(plankey_writer *writer, int64_t value);
PLANKEY_API void plankey_write_uint(plankey_writer *writer, uint64_t value);

/* An integer of any size, from its sign and big-endian magnitude. */
PLANKEY_API void plankey_write_bigint(plankey_writer *writer, bool negative, const void *magnitude,
                                      size_t size);
PLANKEY_API void plankey_write_float(plankey_writer *writer, double value);
PLANKEY_API void plankey_write_string(plankey_writer *writer, const char *text);
PLANKEY_API void plankey_write_string_n(plankey_writer *writer, const char *text, size_t size);
PLANKEY_API void plankey_write_bytes(plankey_writer *writer, const void *data, size_t size);

/* One value from msgpack that need not be canonical. */
PLANKEY_API void plankey_write_msgpack(plankey_writer *writer, const void *data, size_t size);

/* Each of these opens a container, which plankey_write_end closes.
 *   array   items, in order
 *   map     key, value, key, value..., with entries in any order; a repeated key is an error
 *   set     items in any order; repeats count once
 *   record  exactly one value, which the name of its type sets apart from equal ones */
PLANKEY_API void plankey_write_array(plankey_writer *writer);
PLANKEY_API void plankey_write_map(plankey_writer *writer);
PLANKEY_API void plankey_write_set(plankey_writer *writer);
PLANKEY_API void plankey_write_record(plankey_writer *writer, const char *name);
PLANKEY_API void plankey_write_end(plankey_writer *writer);

/* The canonical bytes of the finished value. They outlast one plankey_writer_reset, so they may be
 * written into the writer's next value; a second reset, or freeing the writer, ends the loan. */
PLANKEY_API plankey_status plankey_writer_bytes(const plankey_writer *writer, const uint8_t **data,
                                                size_t *size);

/* The strict check: PLANKEY_OK only if `data` is exactly one canonical value, which any msgpack
 * library can then unpack safely. */
PLANKEY_API plankey_status plankey_value_check(const void *data, size_t size);

#endif
