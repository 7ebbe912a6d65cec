/* The canonical writer, as the library's own code sees it. */
#ifndef PK_CANON_WRITER_H
#define PK_CANON_WRITER_H

#include "base/error.h"

#include <plankey/value.h>

/* The msgpack extension types of canonical values. */
enum { PK_EXT_SET = 1, PK_EXT_RECORD = 2, PK_EXT_POSITIVE = 3, PK_EXT_NEGATIVE = 4 };

/* A set or record is an array whose first item is a marker: 0xd4, the extension type and 0. */
enum { PK_MARKER_SIZE = 3 };

/* How a writer treats numbers. */
typedef enum pk_numbers {
    PK_NUMBERS_EXACT,    /* 1 and 1.0 differ */
    PK_NUMBERS_BY_VALUE, /* 1 and 1.0 are one number, and so are 0 and -0.0 */
    PK_NUMBERS_SINGLE    /* rounded to binary32, and then by value */
} pk_numbers;

typedef enum pk_container { PK_ARRAY, PK_MAP, PK_SET, PK_RECORD } pk_container;

/* A container that has been opened and not yet ended. */
typedef struct pk_frame {
    pk_container kind;
    bool distinct;      /* a repeated member is an error, and is not just dropped */
    size_t start;       /* where its head is in the writer's `out` */
    size_t count;       /* its children so far; a key and its value are two */
    size_t first_start; /* the index of its first child in the writer's `starts` */
} pk_frame;

/* All zeros is an empty writer, so one can live on the stack or in another struct. */
struct plankey_writer {
    pk_buffer out;      /* the value so far */
    pk_buffer previous; /* the value before a reset, kept if a caller may still hold its bytes */
    pk_buffer starts;   /* uint32_t: where each child of an open map or set is in `out` */
    pk_buffer scratch;  /* for sorting */
    pk_numbers numbers;
    bool keeps_order;   /* of a map's entries: for text that people read, and never for a key */
    size_t outer_depth; /* how many containers will surround this value where it is used */
    size_t depth;       /* how many of `frames` are open */
    bool started;       /* the value has been begun */
    bool reached_limit; /* the value nests as deep as a value may */
    bool lent;          /* plankey_writer_bytes has handed out `out` */
    pk_frame frames[PLANKEY_MAX_DEPTH];
    pk_error error;
};

/* Frees what a writer holds, but not the writer. */
void pk_writer_release(plankey_writer *writer);

/* Moves the finished value into the empty `out`. */
plankey_status pk_writer_move(plankey_writer *writer, pk_buffer *out);

/* Moves the finished value into *out, and releases the writer either way. */
plankey_status pk_writer_finish(plankey_writer *writer, plankey_bytes **out);

/* plankey_writer_bytes, as a span. */
plankey_status pk_writer_span(const plankey_writer *writer, pk_span *out);

static inline bool pk_writer_ok(const plankey_writer *writer) {
    return writer->error.status == PLANKEY_OK;
}

/* Makes this thread's error the writer's, under the path of the value that would be written
 * next. */
void pk_writer_fail(plankey_writer *writer, plankey_status status);

/* pk_writer_fail, unless `status` is PLANKEY_OK. */
static inline void pk_writer_check(plankey_writer *writer, plankey_status status) {
    if (status != PLANKEY_OK) {
        pk_writer_fail(writer, status);
    }
}

/* Whether a value has been written and closed, or a write has failed. */
static inline bool pk_writer_done(const plankey_writer *writer) {
    return !pk_writer_ok(writer) || (writer->started && writer->depth == 0);
}

/* PLANKEY_INVALID, under `path`, unless `text` can be written as a string. */
plankey_status pk_check_text(pk_span text, const pk_path *path);

/* Copies in one value that is already canonical. The caller must know that it does not nest too
 * deep. */
void pk_write_canonical(plankey_writer *writer, pk_span value);

/* Opens a set in which two items with one encoding are an error. It is for items that the caller
 * knows to differ, where dropping one would lose something. */
void pk_write_distinct_set(plankey_writer *writer);

/* The second also writes the name, which is the first item of a record. */
void pk_write_open_record(plankey_writer *writer);
void pk_write_record_n(plankey_writer *writer, pk_span name);

static inline void pk_write_span(plankey_writer *writer, pk_span text) {
    plankey_write_string_n(writer, text.data, text.size);
}

/* Each writes one entry of the open map: the key `name`, and its value. */
void pk_write_int_field(plankey_writer *writer, const char *name, int64_t value);
void pk_write_text_field(plankey_writer *writer, const char *name, pk_span text);

/* Writes them as an array. */
void pk_write_ints(plankey_writer *writer, const int64_t *values, size_t count);

#endif
