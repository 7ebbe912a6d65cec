/* Steps through untrusted msgpack one head at a time, and checks what each declares against the
 * data that is there. */
#ifndef PK_CANON_SCAN_H
#define PK_CANON_SCAN_H

#include "base/text.h"

#include <plankey/value.h>

/* The head of an encoded value: its first bytes, which declare its type and what follows. */
typedef struct pk_head {
    size_t size;       /* of the head itself */
    uint64_t body;     /* bytes that follow the head */
    uint64_t children; /* values that follow the head */
    bool container;
    bool string;
} pk_head;

/* Reads the head that starts `data`, which is not empty. Returns false if it is cut short, or is
 * 0xc1, which msgpack never uses. */
static inline bool pk_read_head(pk_span data, pk_head *out) {
    /* By first byte, from 0xc0 to 0xdf: the size of the length that follows it, and how many bytes
     * the body has beyond that length. */
    static const uint8_t widths[32] = {0, 0, 0, 0, 1, 2, 4, 1, 2, 4, 0, 0, 0, 0, 0, 0,
                                       0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 2, 4, 2, 4};
    static const uint8_t fixed[32] = {0, 0, 0, 0, 0, 0, 0, 1, 1,  1, 4, 8, 1, 2, 4, 8,
                                      1, 2, 4, 8, 2, 3, 5, 9, 17, 0, 0, 0, 0, 0, 0, 0};
    const uint8_t *bytes = (const uint8_t *)data.data;
    unsigned tag = bytes[0];
    *out = (pk_head){.size = 1};
    if (tag < 0x80 || tag >= 0xe0) {
        return true;
    }
    if (tag < 0xa0) {
        out->container = true;
        out->children = (uint64_t)(tag & 15) * (tag < 0x90 ? 2 : 1);
        return true;
    }
    if (tag < 0xc0) {
        out->string = true;
        out->body = tag & 31;
        return true;
    }
    out->size += widths[tag & 31];
    if (tag == 0xc1 || out->size > data.size) {
        return false;
    }
    uint64_t length = 0;
    for (size_t i = 1; i < out->size; i++) {
        length = length << 8 | bytes[i];
    }
    out->container = tag >= 0xdc;
    out->string = tag >= 0xd9 && tag <= 0xdb;
    if (out->container) {
        out->children = length * (tag >= 0xde ? 2 : 1);
    } else {
        out->body = length + fixed[tag & 31];
    }
    return true;
}

/* If `encoded` starts with a whole string, gives its text. */
static inline bool pk_encoded_string(pk_span encoded, pk_span *text) {
    pk_head first;
    if (!encoded.size || !pk_read_head(encoded, &first) || !first.string ||
        first.body > encoded.size - first.size) {
        return false;
    }
    *text = (pk_span){encoded.data + first.size, (size_t)first.body};
    return true;
}

typedef struct pk_scan {
    pk_span data;
    size_t at;
    size_t depth;
    uint64_t left[PLANKEY_MAX_DEPTH + 1]; /* values still to come at each open level */
} pk_scan;

static inline void pk_scan_begin(pk_scan *scan, pk_span data) {
    scan->data = data;
    scan->at = 0;
    scan->depth = 0;
    scan->left[0] = 1;
}

static inline bool pk_scan_done(const pk_scan *scan) {
    return scan->left[scan->depth] == 0;
}

/* Reads the next head of a scan that is not done. Returns what is wrong with it, or NULL. */
static inline const char *pk_scan_peek(const pk_scan *scan, pk_head *next) {
    _Static_assert(PLANKEY_MAX_DEPTH == 32, "a message below names the limit");
    if (scan->at == scan->data.size) {
        return "the msgpack data ends too soon";
    }
    pk_span rest = {scan->data.data + scan->at, scan->data.size - scan->at};
    if (!pk_read_head(rest, next)) {
        return "not msgpack, or cut short";
    }
    if (next->body + next->children > rest.size - next->size) {
        return "a msgpack value declares more than the data holds";
    }
    if (next->container && scan->depth == PLANKEY_MAX_DEPTH) {
        return "nested deeper than 32 levels";
    }
    pk_span body = {rest.data + next->size, (size_t)next->body};
    return next->string && pk_utf8_valid_prefix(body) < body.size ? "a string is not UTF-8" : NULL;
}

/* Moves past a scalar, or into a container, in whose head pk_scan_peek has found nothing wrong. */
static inline void pk_scan_advance(pk_scan *scan, const pk_head *next) {
    scan->at += next->size + (size_t)next->body;
    scan->left[scan->depth]--;
    if (next->children) {
        scan->left[++scan->depth] = next->children;
    }
    while (scan->depth && scan->left[scan->depth] == 0) {
        scan->depth--;
    }
}

#endif
