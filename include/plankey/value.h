/* Canonical values: a strict subset of msgpack with one encoding for each value. */
#ifndef PLANKEY_VALUE_H
#define PLANKEY_VALUE_H

#include <plankey/base.h>

/* Arrays, maps, sets and records nest this deep at most. */
#define PLANKEY_MAX_DEPTH 32

/* Builds one value. The first error sticks: the writer keeps it, later writes do nothing, and
 * whichever call uses the value returns that error with its path. So the writes need no checks. */
typedef struct plankey_writer plankey_writer;

/* Sets *out to an empty writer. Returns PLANKEY_OK or PLANKEY_NO_MEMORY. */
PLANKEY_API plankey_status plankey_writer_new(plankey_writer **out);
PLANKEY_API void plankey_writer_free(plankey_writer *writer);

/* Forgets the value and any error, and keeps the memory. */
PLANKEY_API void plankey_writer_reset(plankey_writer *writer);

/* Each writes one scalar into the open container, or as the whole value if none is open. An integer
 * has one encoding whether it is written as signed or unsigned, and never equals a float. */
PLANKEY_API void plankey_write_nil(plankey_writer *writer);
PLANKEY_API void plankey_write_bool(plankey_writer *writer, bool value);
PLANKEY_API void plankey_write_int(plankey_writer *writer, int64_t value);
PLANKEY_API void plankey_write_uint(plankey_writer *writer, uint64_t value);

/* Writes an integer of any size, from its sign and the `size` bytes of its big-endian
 * `magnitude`. */
PLANKEY_API void plankey_write_bigint(plankey_writer *writer, bool negative, const void *magnitude,
                                      size_t size);

/* Writes a float. All NaNs are one value, and -0.0 differs from 0.0. */
PLANKEY_API void plankey_write_float(plankey_writer *writer, double value);

/* Each writes `text`, which must be UTF-8. The second takes `size` bytes, which may include NUL. */
PLANKEY_API void plankey_write_string(plankey_writer *writer, const char *text);
PLANKEY_API void plankey_write_string_n(plankey_writer *writer, const char *text, size_t size);

/* Writes the `size` bytes at `data`. Bytes never equal a string. */
PLANKEY_API void plankey_write_bytes(plankey_writer *writer, const void *data, size_t size);

/* Writes the one msgpack value in the `size` bytes at `data`, which need not be canonical. */
PLANKEY_API void plankey_write_msgpack(plankey_writer *writer, const void *data, size_t size);

/* Each of these opens a container, which plankey_write_end closes.
 *   array   items, in order
 *   map     key, value, key, value..., with entries in any order; a repeated key is an error
 *   set     items in any order; repeats count once
 *   record  exactly one value. `name` names its type, so equal values of two types differ. */
PLANKEY_API void plankey_write_array(plankey_writer *writer);
PLANKEY_API void plankey_write_map(plankey_writer *writer);
PLANKEY_API void plankey_write_set(plankey_writer *writer);
PLANKEY_API void plankey_write_record(plankey_writer *writer, const char *name);
PLANKEY_API void plankey_write_end(plankey_writer *writer);

/* Sets *data and *size to the canonical bytes of the finished value. Returns the writer's error if
 * it has one, and PLANKEY_INVALID if it is empty or a container is still open.
 *
 * The bytes are the writer's. They stay valid through one plankey_writer_reset, so they may be
 * written into the writer's next value, but not through a second reset or plankey_writer_free. */
PLANKEY_API plankey_status plankey_writer_bytes(const plankey_writer *writer, const uint8_t **data,
                                                size_t *size);

/* Returns PLANKEY_OK if the `size` bytes at `data` are exactly one canonical value, which any
 * msgpack library can then unpack safely. Otherwise returns PLANKEY_INVALID, with the place and the
 * cause. */
PLANKEY_API plankey_status plankey_value_check(const void *data, size_t size);

#endif
