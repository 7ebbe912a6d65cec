/* Reading a value, such as a plan's value or params, front to back.
 *
 * A reader allocates nothing and is safe on any bytes: each call checks what it reads. The first
 * error sticks, later reads give 0, false or "", and plankey_reader_status reports it. So the reads
 * need no checks, but call that before you trust what they gave.
 */
#ifndef PLANKEY_READER_H
#define PLANKEY_READER_H

#include <plankey/value.h>

typedef enum plankey_type {
    PLANKEY_TYPE_NIL = 0,
    PLANKEY_TYPE_BOOL = 1,
    PLANKEY_TYPE_INT = 2,    /* from -2^63 to 2^64 - 1 */
    PLANKEY_TYPE_BIGINT = 3, /* any other integer */
    PLANKEY_TYPE_FLOAT = 4,
    PLANKEY_TYPE_STRING = 5,
    PLANKEY_TYPE_BYTES = 6,
    PLANKEY_TYPE_ARRAY = 7,
    PLANKEY_TYPE_MAP = 8,
    PLANKEY_TYPE_SET = 9,
    PLANKEY_TYPE_RECORD = 10,
    PLANKEY_TYPE_NONE = 11 /* the reader has finished or failed, or its next read will fail */
} plankey_type;

/* A place in a value. It needs no freeing. A copy goes on from the same place, and leaves the
 * original where it was. */
typedef struct plankey_reader {
    uint64_t opaque[64];
} plankey_reader;

/* Starts `reader` at the one msgpack value in the `size` bytes at `data`. They are not copied: the
 * reader, and the pointers that it returns, are valid as long as `data` is. Unlike
 * plankey_value_check, a reader does not insist on the shortest forms, or on keys that are sorted
 * and distinct. */
PLANKEY_API void plankey_reader_init(plankey_reader *reader, const void *data, size_t size);

/* Returns PLANKEY_OK, or PLANKEY_INVALID with the byte and the cause of the first read that
 * failed. */
PLANKEY_API plankey_status plankey_reader_status(const plankey_reader *reader);

/* Returns the type of the next value, which stays unread. */
PLANKEY_API plankey_type plankey_reader_type(const plankey_reader *reader);

/* Each reads and returns the next value, and fails if that has another type or is out of range.
 * plankey_read_float also takes an integer of up to 64 bits, and rounds it. */
PLANKEY_API bool plankey_read_bool(plankey_reader *reader);
PLANKEY_API int64_t plankey_read_int(plankey_reader *reader);
PLANKEY_API uint64_t plankey_read_uint(plankey_reader *reader);
PLANKEY_API double plankey_read_float(plankey_reader *reader);

/* Each reads the next value, returns its contents and sets *size to their size in bytes.
 *   string  UTF-8 that does NOT end with NUL
 *   bytes   the data
 *   bigint  the big-endian magnitude of a PLANKEY_TYPE_BIGINT; also sets *negative */
PLANKEY_API const char *plankey_read_string(plankey_reader *reader, size_t *size);
PLANKEY_API const uint8_t *plankey_read_bytes(plankey_reader *reader, size_t *size);
PLANKEY_API const uint8_t *plankey_read_bigint(plankey_reader *reader, bool *negative,
                                               size_t *size);

/* Each enters a container, whose contents are the next values. No call ends one.
 *   array   returns the number of items, and also takes a set
 *   map     returns the number of entries, each a key and then a value
 *   record  returns its name, as *size bytes without NUL; one value follows */
PLANKEY_API size_t plankey_read_array(plankey_reader *reader);
PLANKEY_API size_t plankey_read_map(plankey_reader *reader);
PLANKEY_API const char *plankey_read_record(plankey_reader *reader, size_t *size);

/* Enters a map, moves to the value under the string key `name`, and returns true. If there is no
 * such key, the reader fails and this returns false. To read several fields in any order, call it
 * on a copy of the reader for each. */
PLANKEY_API bool plankey_read_field(plankey_reader *reader, const char *name);

/* Passes over the next value of any type, null included, and returns all *size bytes of its
 * encoding. `size` may be NULL. */
PLANKEY_API const uint8_t *plankey_read_msgpack(plankey_reader *reader, size_t *size);

#endif
