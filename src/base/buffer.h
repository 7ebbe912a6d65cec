/* A growing buffer, for bytes, text and arrays of structs; and the plankey_bytes made from it. */
#ifndef PK_BASE_BUFFER_H
#define PK_BASE_BUFFER_H

#include <plankey/base.h>

#include <string.h>

#define PK_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline size_t pk_smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Zero is an empty buffer. A failed allocation sticks, so a run of appends needs one check. */
typedef struct pk_buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
} pk_buffer;

/* The buffer as an array of `type`. */
#define PK_ITEMS(buffer, type) ((type *)(buffer)->data)
#define PK_LENGTH(buffer, type) ((buffer)->size / sizeof(type))

/* Borrowed bytes or text, not ended by NUL. */
typedef struct pk_span {
    const char *data;
    size_t size;
} pk_span;

/* NULL gives a span whose data is NULL. */
static inline pk_span pk_span_of(const char *text) {
    return (pk_span){text, text ? strlen(text) : 0};
}

static inline pk_span pk_buffer_span(const pk_buffer *buffer) {
    return (pk_span){buffer->data ? (const char *)buffer->data : "", buffer->size};
}

static inline bool pk_span_equal(pk_span a, pk_span b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* Bytewise, with a prefix first. */
int pk_span_compare(pk_span a, pk_span b);

/* Makes room for `extra` more bytes. */
bool pk_buffer_grow(pk_buffer *buffer, size_t extra);

static inline bool pk_buffer_append(pk_buffer *buffer, const void *data, size_t size) {
    if (size == 0) {
        return !buffer->failed;
    }
    if (size > buffer->capacity - buffer->size && !pk_buffer_grow(buffer, size)) {
        return false;
    }
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    return !buffer->failed;
}

void pk_buffer_puts(pk_buffer *buffer, const char *text);
void pk_buffer_printf(pk_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Sorts the buffer as an array of items of `item_size` bytes. */
void pk_buffer_sort(pk_buffer *buffer, size_t item_size,
                    int (*compare)(const void *, const void *));

/* The contents ended by NUL; "" after a failure. */
const char *pk_buffer_string(pk_buffer *buffer);

void pk_buffer_clear(pk_buffer *buffer);
void pk_buffer_free(pk_buffer *buffer);

/* Moves the contents into *out. The buffer is left empty either way. */
plankey_status pk_buffer_to_bytes(pk_buffer *buffer, plankey_bytes **out);

/* Makes `bytes` stand for `data`, without copying. That is a part of its own memory, or memory that
 * outlives it. */
void pk_bytes_point_at(plankey_bytes *bytes, pk_span data);
pk_span pk_bytes_span(const plankey_bytes *bytes);

#endif
