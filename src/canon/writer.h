/* The canonical writer, as the library's own code sees it. */
#ifndef PK_CANON_WRITER_H
#define PK_CANON_WRITER_H

#include "base/error.h"

#include <plankey/value.h>

/* The msgpack extension types of canonical values. */
enum { PK_EXT_SET = 1, PK_EXT_RECORD = 2, PK_EXT_POSITIVE = 3, PK_EXT_NEGATIVE = 4 };

/* The bytes of the first item of a set or record: 0xd4, the extension type and 0. */
enum { PK_MARKER_SIZE = 3 };

/* How a writer treats numbers. */
typedef enum pk_numbers {
    PK_NUMBERS_EXACT,    /* 1 and 1.0 differ */
    PK_NUMBERS_BY_VALUE, /* 1 and 1.0 are one number, and so are 0 and -0.0 */
    PK_NUMBERS_SINGLE    /* rounded to binary32, and then by value */
} pk_numbers;

typedef enum pk_container { PK_ARRAY, PK_MAP, PK_SET, PK_RECORD } pk_container;

typedef struct pk_frame {
    pk_container kind;
    bool distinct;     /* a repeated member is an error */
    uint8_t head_size; /* the bytes that are kept for its header */
    size_t start;      /* of those bytes in `out` */
    size_t count;      /* of children begun; keys and values count apart */
    size_t first_mark; /* index into `marks` */
} pk_frame;

/* Zero is an empty writer, so it can live on the stack or in another struct. */
struct plankey_writer {
    pk_buffer out;
    pk_buffer former;  /* the last value that was lent out before a reset */
    pk_buffer marks;   /* uint32_t: where each child of an open map or set starts */
    pk_buffer scratch; /* for sorting */
    pk_numbers numbers;
    size_t outer_depth; /* levels that will surround this value */
    size_t depth;
    bool started;
    bool reached_limit; /* the value nests as deep as a value may */
    bool lent;          /* plankey_writer_bytes has handed out `out` */
    pk_frame frames[PLANKEY_MAX_DEPTH];
    pk_error error;
};

/* Frees what a writer holds, but not the writer. */
void pk_writer_release(plankey_writer *writer);

/* Moves the finished value into *out, and releases the writer either way. */
plankey_status pk_writer_finish(plankey_writer *writer, plankey_bytes **out);

/* plankey_writer_bytes, as a span. */
plankey_status pk_writer_span(const plankey_writer *writer, pk_span *out);

static inline bool pk_writer_ok(const plankey_writer *writer) {
    return writer->error.status == PLANKEY_OK;
}

/* Sticks this thread's error to the writer, under the path of the value to be written next. */
void pk_writer_fail(plankey_writer *writer, plankey_status status);

/* PLANKEY_INVALID, under `path`, unless `text` can be written as a string. */
plankey_status pk_check_text(pk_span text, const pk_path *path);

/* Writes one value that is already canonical, and whose depth the caller has accounted for. */
void pk_write_canonical(plankey_writer *writer, pk_span value);

/* plankey_write_array, for an array that will probably have `count` items. If so, closing it need
 * not move them to make room for its header. */
void pk_write_array_of(plankey_writer *writer, size_t count);

/* Opens a set of items that differ at their source, so that merging two would lose something. */
void pk_write_distinct_set(plankey_writer *writer);

void pk_write_record_n(plankey_writer *writer, pk_span name);

static inline void pk_write_span(plankey_writer *writer, pk_span text) {
    plankey_write_string_n(writer, text.data, text.size);
}

/* A key and its value. */
void pk_write_int_field(plankey_writer *writer, const char *name, int64_t value);
void pk_write_text_field(plankey_writer *writer, const char *name, pk_span text);

void pk_write_ints(plankey_writer *writer, const int64_t *values, size_t count);

#endif
