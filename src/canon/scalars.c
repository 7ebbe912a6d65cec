/* The one encoding of each scalar, and the rules that make numbers equal by value. */
#include "base/text.h"
#include "canon/emit.h"

void plankey_write_nil(plankey_writer *writer) {
    PK_NEED_OR(, writer);
    uint8_t *at = pk_emit_begin(writer, 0);
    if (at) {
        msgpack_pack_nil(PK_PACKER(at));
        pk_emit_end(writer, at);
    }
}

void plankey_write_bool(plankey_writer *writer, bool value) {
    PK_NEED_OR(, writer);
    uint8_t *at = pk_emit_begin(writer, 0);
    if (at) {
        (void)(value ? msgpack_pack_true(PK_PACKER(at)) : msgpack_pack_false(PK_PACKER(at)));
        pk_emit_end(writer, at);
    }
}

static void emit_int(plankey_writer *writer, int64_t value) {
    uint8_t *at = pk_emit_begin(writer, 0);
    if (at) {
        pk_emit_end(writer, pk_put_int(at, value));
    }
}

static void emit_uint(plankey_writer *writer, uint64_t value) {
    uint8_t *at = pk_emit_begin(writer, 0);
    if (at) {
        msgpack_pack_uint64(PK_PACKER(at), value);
        pk_emit_end(writer, at);
    }
}

PK_FLATTEN void plankey_write_float(plankey_writer *writer, double value) {
    PK_NEED_OR(, writer);
    uint8_t *at = pk_emit_begin(writer, 0);
    if (at) {
        pk_emit_end(writer, pk_put_number(at, value, writer->numbers));
    }
}

PK_FLATTEN void plankey_write_int(plankey_writer *writer, int64_t value) {
    PK_NEED_OR(, writer);
    if (writer->numbers == PK_NUMBERS_SINGLE) {
        plankey_write_float(writer, (double)value);
    } else {
        emit_int(writer, value);
    }
}

PK_FLATTEN void plankey_write_uint(plankey_writer *writer, uint64_t value) {
    PK_NEED_OR(, writer);
    if (writer->numbers == PK_NUMBERS_SINGLE) {
        plankey_write_float(writer, (double)value);
    } else {
        emit_uint(writer, value);
    }
}

/* Whether a magnitude of 8 bytes or more, with no leading zero, is exactly a binary64. */
static bool magnitude_to_double(const uint8_t *digits, size_t size, double *out) {
    uint64_t top = 0;
    for (size_t i = 0; i < size; i++) {
        if (i < sizeof top) {
            top = top << 8 | digits[i];
        } else if (digits[i]) {
            return false;
        }
    }
    if (size > 128 || __builtin_clzll(top) + __builtin_ctzll(top) < 64 - 53) {
        return false;
    }
    *out = ldexp((double)top, 8 * (int)(size - sizeof top));
    return true;
}

/* Refuses what is over the limit before reading it, and before msgpack-c can truncate its size. */
static plankey_status check_data(const void *data, size_t size, const pk_path *path) {
    if (size > PLANKEY_MAX_BYTES) {
        return pk_invalid(path, "%zu bytes is over the limit of 512 MiB", size);
    }
    return data || !size ? PLANKEY_OK : pk_invalid(path, "the data is NULL");
}

plankey_status pk_check_text(pk_span text, const pk_path *path) {
    if (!text.data) {
        return pk_invalid(path, "the string is NULL");
    }
    PK_TRY(check_data(text.data, text.size, path));
    size_t valid = pk_utf8_valid_prefix(text);
    return valid == text.size ? PLANKEY_OK
                              : pk_invalid(path, "the string is not UTF-8 at its byte %zu", valid);
}

/* Makes a failed check the writer's error, and says whether writing can go on. */
static bool passes(plankey_writer *writer, plankey_status check) {
    pk_writer_check(writer, check);
    return pk_writer_ok(writer);
}

void plankey_write_bigint(plankey_writer *writer, bool negative, const void *magnitude,
                          size_t size) {
    PK_NEED_OR(, writer);
    const uint8_t *digits = magnitude;
    uint64_t low = 0;
    double rounded = 0;
    if (!passes(writer, check_data(digits, size, NULL))) {
        return;
    }
    for (; size && digits[0] == 0; size--) {
        digits++;
    }
    for (size_t i = 0; i < size && size <= sizeof low; i++) {
        low = low << 8 | digits[i];
    }
    if (size <= sizeof low && (!negative || low == 0)) {
        plankey_write_uint(writer, low);
    } else if (size <= sizeof low && low - 1 <= INT64_MAX) {
        plankey_write_int(writer, -(int64_t)(low - 1) - 1);
    } else if (writer->numbers != PK_NUMBERS_EXACT && magnitude_to_double(digits, size, &rounded)) {
        plankey_write_float(writer, negative ? -rounded : rounded);
    } else {
        uint8_t *at = pk_emit_begin(writer, size);
        if (at) {
            msgpack_pack_ext(PK_PACKER(at), size, negative ? PK_EXT_NEGATIVE : PK_EXT_POSITIVE);
            pk_emit_end(writer, pk_copy_short(at, digits, size));
        }
    }
}

void plankey_write_string_n(plankey_writer *writer, const char *text, size_t size) {
    PK_NEED_OR(, writer);
    bool ok = passes(writer, pk_check_text((pk_span){text, size}, NULL));
    uint8_t *at = ok ? pk_emit_begin(writer, size) : NULL;
    if (at) {
        pk_emit_end(writer, pk_put_text(at, (pk_span){text, size}));
    }
}

void plankey_write_string(plankey_writer *writer, const char *text) {
    pk_write_span(writer, pk_span_of(text));
}

void plankey_write_bytes(plankey_writer *writer, const void *data, size_t size) {
    PK_NEED_OR(, writer);
    uint8_t *at = passes(writer, check_data(data, size, NULL)) ? pk_emit_begin(writer, size) : NULL;
    if (at) {
        msgpack_pack_bin(PK_PACKER(at), size);
        pk_emit_end(writer, pk_copy_short(at, data, size));
    }
}

void pk_write_record_n(plankey_writer *writer, pk_span name) {
    pk_write_open_record(writer);
    pk_write_span(writer, name);
}

void plankey_write_record(plankey_writer *writer, const char *name) {
    PK_NEED_OR(, writer);
    pk_write_record_n(writer, pk_span_of(name));
}

void pk_write_int_field(plankey_writer *writer, const char *name, int64_t value) {
    plankey_write_string(writer, name);
    plankey_write_int(writer, value);
}

void pk_write_text_field(plankey_writer *writer, const char *name, pk_span text) {
    plankey_write_string(writer, name);
    pk_write_span(writer, text);
}

void pk_write_ints(plankey_writer *writer, const int64_t *values, size_t count) {
    plankey_write_array(writer);
    for (size_t i = 0; i < count; i++) {
        plankey_write_int(writer, values[i]);
    }
    plankey_write_end(writer);
}
