/* plankey_reader: the public reads, each of one type, on top of the checks in scan.h. */
#include "canon/reader.h"
#include "canon/scan.h"

#include <stdarg.h>
#include <stdio.h>

/* What a plankey_reader holds. It has no pointer into itself, so that it can be copied. */
typedef struct __attribute__((may_alias)) state {
    pk_scan scan;
    size_t failed_at;
    char cause[160]; /* empty until a read fails */
} state;

_Static_assert(sizeof(state) <= sizeof(plankey_reader), "the public struct cannot grow");

/* A scalar, or the start of a container. After a failure its body is empty and it has no children.
 */
typedef struct token {
    plankey_type type;
    size_t at;
    uint8_t tag;
    pk_span body;
    size_t children;
} token;

static const token nothing = {.type = PLANKEY_TYPE_NONE, .body = {"", 0}};

#define ONLY(type) (1U << (type))
#define ANY_VALUE (~ONLY(PLANKEY_TYPE_NONE))

__attribute__((format(printf, 3, 4))) static token fail(state *self, size_t at, const char *format,
                                                        ...) {
    if (!self->cause[0]) {
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(self->cause, sizeof self->cause, format, arguments);
        va_end(arguments);
        self->failed_at = at;
    }
    return nothing;
}

void plankey_reader_init(plankey_reader *reader, const void *data, size_t size) {
    PK_NEED_OR(, reader);
    state *self = (state *)reader;
    self->cause[0] = '\0';
    pk_scan_begin(&self->scan, data ? (pk_span){data, size} : nothing.body);
    if (!data) {
        fail(self, 0, "there is no value: the data is NULL");
    }
}

plankey_status plankey_reader_status(const plankey_reader *reader) {
    PK_NEED(reader);
    const state *self = (const state *)reader;
    return self->cause[0] ? pk_invalid_at_byte(self->failed_at, "%s", self->cause) : PLANKEY_OK;
}

static plankey_type next_type(const pk_scan *scan) {
    return pk_encoded_type((pk_span){scan->data.data + scan->at, scan->data.size - scan->at});
}

plankey_type plankey_reader_type(const plankey_reader *reader) {
    PK_NEED_OR(PLANKEY_TYPE_NONE, reader);
    const state *self = (const state *)reader;
    bool stopped = self->cause[0] || pk_scan_done(&self->scan);
    return stopped ? PLANKEY_TYPE_NONE : next_type(&self->scan);
}

/* Moves past the next head, if its type is in the bit mask `types`. `expected` names those types
 * for the error. */
static token take_head(state *self, unsigned types, const char *expected) {
    pk_scan *scan = &self->scan;
    pk_head head;
    size_t at = scan->at;
    if (self->cause[0] || pk_scan_done(scan)) {
        return fail(self, at, "expected %s, but the whole value has been read", expected);
    }
    const char *fault = pk_scan_peek(scan, &head);
    if (fault) {
        return fail(self, at, "%s", fault);
    }
    plankey_type type = next_type(scan);
    if (!(types & ONLY(type))) {
        return fail(self, at, "expected %s, not %s", expected, pk_type_name(type));
    }
    pk_scan_advance(scan, &head);
    if (pk_scan_done(scan) && scan->at < scan->data.size) {
        return fail(self, scan->at, "more data follows the msgpack value");
    }
    const char *start = scan->data.data + at;
    return (token){
        type, at, (uint8_t)*start, {start + head.size, (size_t)head.body}, (size_t)head.children};
}

/* The same, and also moves past the marker of a set or record. */
static token take(state *self, unsigned types, const char *expected) {
    PK_NEED_OR(nothing, self);
    token next = take_head(self, types, expected);
    if (next.type == PLANKEY_TYPE_SET || next.type == PLANKEY_TYPE_RECORD) {
        take_head(self, ONLY(PLANKEY_TYPE_NONE), "a marker");
        next.children--;
    }
    return self->cause[0] ? nothing : next;
}

static token take_one(plankey_reader *reader, plankey_type type) {
    return take((state *)reader, ONLY(type), pk_type_name(type));
}

static uint64_t append_big_endian(uint64_t bits, pk_span bytes) {
    for (size_t i = 0; i < bytes.size; i++) {
        bits = bits << 8 | (uint8_t)bytes.data[i];
    }
    return bits;
}

static bool is_negative(token integer) {
    return integer.tag >= 0xe0 || (integer.tag >= 0xd0 && (uint8_t)integer.body.data[0] >= 0x80);
}

/* The integer in two's complement. The smallest have no body: the tag is their value. */
static uint64_t integer_bits(token integer) {
    uint64_t sign = is_negative(integer) ? UINT64_MAX : 0;
    return integer.body.size ? append_big_endian(sign, integer.body) : sign << 8 | integer.tag;
}

bool plankey_read_bool(plankey_reader *reader) {
    return take_one(reader, PLANKEY_TYPE_BOOL).tag == 0xc3;
}

int64_t plankey_read_int(plankey_reader *reader) {
    token next = take_one(reader, PLANKEY_TYPE_INT);
    if (!is_negative(next) && integer_bits(next) > INT64_MAX) {
        next = fail((state *)reader, next.at, "the integer is over 2^63 - 1");
    }
    return (int64_t)integer_bits(next);
}

uint64_t plankey_read_uint(plankey_reader *reader) {
    token next = take_one(reader, PLANKEY_TYPE_INT);
    if (is_negative(next)) {
        next = fail((state *)reader, next.at, "the integer is negative");
    }
    return integer_bits(next);
}

double plankey_read_float(plankey_reader *reader) {
    token next =
        take((state *)reader, ONLY(PLANKEY_TYPE_FLOAT) | ONLY(PLANKEY_TYPE_INT), "a number");
    if (next.type != PLANKEY_TYPE_FLOAT) {
        return is_negative(next) ? (double)(int64_t)integer_bits(next) : (double)integer_bits(next);
    }
    union {
        uint64_t bits;
        double wide;
        float narrow; /* the low half: plankey builds only for little-endian CPUs */
    } number = {append_big_endian(0, next.body)};
    return next.body.size == sizeof(float) ? number.narrow : number.wide;
}

const char *plankey_read_string(plankey_reader *reader, size_t *size) {
    pk_span text = take_one(reader, PLANKEY_TYPE_STRING).body;
    PK_SET(size, text.size);
    return text.data;
}

const uint8_t *plankey_read_bytes(plankey_reader *reader, size_t *size) {
    pk_span bytes = take_one(reader, PLANKEY_TYPE_BYTES).body;
    PK_SET(size, bytes.size);
    return (const uint8_t *)bytes.data;
}

const uint8_t *plankey_read_bigint(plankey_reader *reader, bool *negative, size_t *size) {
    pk_span body = take_one(reader, PLANKEY_TYPE_BIGINT).body;
    size_t skipped = body.size ? 1 : 0; /* the extension's type comes first */
    PK_SET(negative, body.data[0] == PK_EXT_NEGATIVE);
    PK_SET(size, body.size - skipped);
    return (const uint8_t *)body.data + skipped;
}

size_t plankey_read_array(plankey_reader *reader) {
    return take((state *)reader, ONLY(PLANKEY_TYPE_ARRAY) | ONLY(PLANKEY_TYPE_SET), "an array")
        .children;
}

size_t plankey_read_map(plankey_reader *reader) {
    return take_one(reader, PLANKEY_TYPE_MAP).children / 2;
}

const char *plankey_read_record(plankey_reader *reader, size_t *size) {
    take_one(reader, PLANKEY_TYPE_RECORD);
    return plankey_read_string(reader, size);
}

static pk_span skip(state *self) {
    size_t start = self->scan.at;
    for (size_t open = 1; open && !self->cause[0]; open--) {
        open += take(self, ANY_VALUE, "a value").children;
    }
    return self->cause[0] ? nothing.body
                          : (pk_span){self->scan.data.data + start, self->scan.at - start};
}

bool plankey_read_field(plankey_reader *reader, const char *name) {
    PK_NEED_OR(false, reader);
    state *self = (state *)reader;
    pk_span wanted = pk_span_of(name);
    size_t start = self->scan.at;
    if (!name) {
        fail(self, start, "the field's name is NULL");
        return false;
    }
    for (size_t left = plankey_read_map(reader); left && !self->cause[0]; left--) {
        pk_span key;
        if (pk_encoded_string(skip(self), &key) && pk_span_equal(key, wanted)) {
            return true;
        }
        skip(self);
    }
    fail(self, start, "the map has no field \"%.120s\"", name);
    return false;
}

const uint8_t *plankey_read_msgpack(plankey_reader *reader, size_t *size) {
    pk_span value = reader ? skip((state *)reader) : nothing.body;
    PK_SET(size, value.size);
    return (const uint8_t *)value.data;
}
