/* The writer's inner steps, inline for loops that write many small values.
 *
 * The head of an encoded value is its first bytes: its type, and then its number, length or
 * count. */
#ifndef PK_CANON_EMIT_H
#define PK_CANON_EMIT_H

#include "canon/writer.h"

#include <endian.h>
#include <math.h>
#include <msgpack.h>

#define PK_INLINE static inline __attribute__((always_inline))

/* More bytes than any head takes. */
enum { PK_HEAD_ROOM = 16 };

/* pk_buffer_grow, without the call when the room is there already. */
PK_INLINE bool pk_reserve(pk_buffer *buffer, size_t extra) {
    return (!buffer->failed && extra <= buffer->capacity - buffer->size) ||
           pk_buffer_grow(buffer, extra);
}

/* The rare cases of pk_emit_begin: the outermost value, too little room, or a writer that has
 * failed. */
uint8_t *pk_emit_begin_slowly(plankey_writer *writer, size_t size);

/* Counts the next value as a child of `frame`. In a map or set it also notes where the value
 * starts, for sorting, and `starts` must have room for that. */
PK_INLINE void pk_emit_count(plankey_writer *writer, pk_frame *frame) {
    frame->count++;
    if (frame->kind == PK_MAP || frame->kind == PK_SET) {
        *(uint32_t *)(writer->starts.data + writer->starts.size) = (uint32_t)writer->out.size;
        writer->starts.size += sizeof(uint32_t);
    }
}

/* Begins a value with `size` bytes of contents, and returns where to put it; NULL on failure. */
PK_INLINE uint8_t *pk_emit_begin(plankey_writer *writer, size_t size) {
    size_t room = writer->out.capacity - writer->out.size;
    if (!writer->depth || !pk_writer_ok(writer) || room < PK_HEAD_ROOM ||
        room - PK_HEAD_ROOM < size ||
        writer->starts.capacity - writer->starts.size < sizeof(uint32_t)) {
        return pk_emit_begin_slowly(writer, size);
    }
    uint8_t *at = writer->out.data + writer->out.size;
    pk_emit_count(writer, &writer->frames[writer->depth - 1]);
    return at;
}

/* Ends the value, whose bytes reach up to `at`. */
PK_INLINE void pk_emit_end(plankey_writer *writer, const uint8_t *at) {
    writer->out.size = (size_t)(at - writer->out.data);
}

/* memcpy that returns the end of the copy. Most strings and entries are so short that a call would
 * cost more than these overlapping moves. */
PK_INLINE uint8_t *pk_copy_short(uint8_t *to, const void *source, size_t size) {
    const uint8_t *from = source;
    if (size > 32) {
        memcpy(to, from, size);
    } else if (size >= 16) {
        memcpy(to, from, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    } else if (size >= 8) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size >= 4) {
        memcpy(to, from, 4);
        memcpy(to + size - 4, from + size - 4, 4);
    } else if (size) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        to[size - 1] = from[size - 1];
    }
    return to + size;
}

/* msgpack-c's callback for PK_PACKER. */
static inline int pk_emit_put(void *cursor, const char *data, size_t size) {
    uint8_t **at = cursor;
    /* The packer has just stored the first byte and the rest in two steps. Reading them back in the
     * same two steps avoids a stall in the CPU. */
    **at = (uint8_t)*data;
    memcpy(*at + 1, data + 1, size - 1);
    *at += size;
    return 0;
}

/* A packer for msgpack-c that writes at the pointer `at` and moves it on. msgpack-c's functions are
 * inline, so in a function marked PK_FLATTEN they compile to plain stores. */
#define PK_PACKER(at) (&(msgpack_packer){(void *)&(at), pk_emit_put})
#define PK_FLATTEN __attribute__((flatten))

/* Each of these encodes one thing at `at`, where the caller has made room, and returns the end of
 * its bytes. Text must be valid UTF-8. */

PK_INLINE uint8_t *pk_put_int(uint8_t *at, int64_t value) {
    msgpack_pack_int64(PK_PACKER(at), value);
    return at;
}

PK_INLINE uint8_t *pk_put_float(uint8_t *at, double value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    if (__builtin_expect(isnan(value), 0)) {
        return pk_copy_short(at, "\xca\x7f\xc0\x00\x00", 5);
    }
    /* A binary32 lacks the low 29 bits of a binary64, and testing them is quicker than converting.
     */
    if (__builtin_expect((bits & 0x1fffffff) == 0, 0) && (double)(float)value == value) {
        msgpack_pack_float(PK_PACKER(at), (float)value);
        return at;
    }
    /* By hand, since msgpack_pack_double may choose a shorter form in some versions. */
    bits = htobe64(bits);
    *at = 0xcb;
    return pk_copy_short(at + 1, &bits, sizeof bits);
}

/* A float under the rule `numbers`, which may round it, and may make an integer of a whole one. */
PK_INLINE uint8_t *pk_put_number(uint8_t *at, double value, pk_numbers numbers) {
    if (numbers == PK_NUMBERS_SINGLE) {
        value = (float)value;
    }
    if (numbers == PK_NUMBERS_EXACT || !(value >= -0x1p63 && value < 0x1p64)) {
        return pk_put_float(at, value);
    }
    if (value >= 0x1p63) { /* every float this large is whole */
        msgpack_pack_uint64(PK_PACKER(at), (uint64_t)value);
        return at;
    }
    return (double)(int64_t)value == value ? pk_put_int(at, (int64_t)value)
                                           : pk_put_float(at, value);
}

PK_INLINE uint8_t *pk_put_text(uint8_t *at, pk_span text) {
    msgpack_pack_str(PK_PACKER(at), text.size);
    return pk_copy_short(at, text.data, text.size);
}

/* The marker that is the first item of a set or record. */
PK_INLINE uint8_t *pk_put_marker(uint8_t *at, int8_t type) {
    msgpack_pack_ext(PK_PACKER(at), 1, type);
    *at = 0;
    return at + 1;
}

#endif
