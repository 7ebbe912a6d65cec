#include "json/report.h"

#include "base/text.h"

/* The names of two records, which tell the printer what to do with their value. */
#define LINES "lines"
#define VERBATIM "verbatim"

void pk_report_begin_lines(plankey_writer *json, void (*open)(plankey_writer *)) {
    plankey_write_record(json, LINES);
    open(json);
}

void pk_report_end_lines(plankey_writer *json) {
    plankey_write_end(json);
    plankey_write_end(json);
}

static void write_verbatim(plankey_writer *json, pk_span text) {
    plankey_write_record(json, VERBATIM);
    plankey_write_bytes(json, text.data, text.size);
    plankey_write_end(json);
}

void pk_report_value(plankey_writer *json, const msgpack_object *value, pk_notation notation) {
    pk_buffer text = {0};
    pk_render(&text, value, notation);
    pk_writer_check(json, pk_buffer_status(&text));
    write_verbatim(json, pk_buffer_span(&text));
    pk_buffer_free(&text);
}

void pk_report_encoded(plankey_writer *json, pk_span value, pk_notation notation) {
    pk_document document;
    pk_writer_check(json, pk_document_read(&document, value));
    if (pk_writer_ok(json)) {
        pk_report_value(json, pk_document_root(&document), notation);
    }
    pk_document_free(&document);
}

void pk_report_single(plankey_writer *json, double number) {
    write_verbatim(json, pk_span_of(pk_format_float((double)(float)number, true).text));
}

void pk_report_text(plankey_writer *json, const char *name, pk_span text) {
    plankey_write_string(json, name);
    if (!text.data) {
        plankey_write_nil(json);
        return;
    }
    pk_buffer valid = {0};
    for (size_t at = 0; at < text.size;) {
        size_t size = pk_utf8_valid_prefix((pk_span){text.data + at, text.size - at});
        pk_buffer_append(&valid, text.data + at, size);
        pk_buffer_puts(&valid, at + size < text.size ? "\xef\xbf\xbd" : "");
        at += size + 1;
    }
    pk_writer_check(json, pk_buffer_status(&valid));
    pk_write_span(json, pk_buffer_span(&valid));
    pk_buffer_free(&valid);
}

void pk_report_key(plankey_writer *json, const char *name, const plankey_key *key) {
    char hex[PLANKEY_HEX_SIZE];
    if (key) {
        plankey_key_to_hex(key, hex);
    }
    pk_report_text(json, name, pk_span_of(key ? hex : NULL));
}

void pk_report_count(plankey_writer *json, const char *name, uint64_t count) {
    plankey_write_string(json, name);
    plankey_write_uint(json, count);
}

void pk_report_float(plankey_writer *json, const char *name, double number) {
    plankey_write_string(json, name);
    plankey_write_float(json, number);
}

void pk_report_bool(plankey_writer *json, const char *name, bool value) {
    plankey_write_string(json, name);
    plankey_write_bool(json, value);
}

void pk_report_rows(plankey_writer *json, const char *name) {
    plankey_write_string(json, name);
    pk_report_begin_lines(json, plankey_write_array);
}

void pk_report_memory(plankey_writer *json, const char *name, const plankey_memory *memory) {
    if (name) {
        plankey_write_string(json, name);
        plankey_write_map(json);
    }
    pk_write_int_field(json, "hbm", memory->hbm);
    pk_write_int_field(json, "ddr", memory->ddr);
    pk_write_int_field(json, "ssd", memory->ssd);
    if (name) {
        plankey_write_end(json);
    }
}

void pk_report_changes(plankey_writer *json, const plankey_diff *diff) {
    pk_report_rows(json, "changes");
    for (size_t i = 0; diff && i < plankey_diff_count(diff); i++) {
        plankey_write_map(json);
        pk_report_text(json, "path", pk_span_of(plankey_diff_path(diff, i)));
        pk_report_text(json, "a", pk_span_of(plankey_diff_a(diff, i)));
        pk_report_text(json, "b", pk_span_of(plankey_diff_b(diff, i)));
        pk_report_text(json, "effects", pk_span_of(plankey_diff_effects(diff, i)));
        plankey_write_end(json);
    }
    pk_report_end_lines(json);
}

static void print(pk_buffer *out, const msgpack_object *value, int indent);

/* `indent` is that of the members, if they get `lines`. */
static void print_members(pk_buffer *out, const msgpack_object *value, int indent, bool lines) {
    bool map = value->type == MSGPACK_OBJECT_MAP;
    size_t count = map ? value->via.map.size : value->via.array.size;
    pk_buffer_puts(out, map ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        pk_buffer_puts(out, i ? "," : "");
        if (lines) {
            pk_buffer_printf(out, "\n%*s", indent, "");
        }
        if (map) {
            pk_render(out, &value->via.map.ptr[i].key, PK_JSON_STRICT);
            pk_buffer_puts(out, ":");
        }
        print(out, map ? &value->via.map.ptr[i].val : &value->via.array.ptr[i], indent + lines);
    }
    if (lines && count) {
        pk_buffer_printf(out, "\n%*s", indent ? indent - 1 : 0, "");
    }
    pk_buffer_puts(out, map ? "}" : "]");
}

static void print(pk_buffer *out, const msgpack_object *value, int indent) {
    plankey_type type = pk_object_type(value);
    const msgpack_object *inner = type == PLANKEY_TYPE_RECORD ? &value->via.array.ptr[2] : NULL;
    if (inner && inner->type == MSGPACK_OBJECT_BIN) {
        pk_buffer_append(out, inner->via.bin.ptr, inner->via.bin.size);
    } else if (inner || type == PLANKEY_TYPE_MAP || type == PLANKEY_TYPE_ARRAY) {
        print_members(out, inner ? inner : value, indent, inner);
    } else {
        pk_render(out, value, PK_JSON_STRICT);
    }
}

plankey_status pk_report_print(pk_buffer *out, const plankey_writer *json) {
    pk_span value;
    pk_document document;
    if (!pk_writer_done(json)) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_writer_span(json, &value));
    PK_TRY(pk_document_read(&document, value));
    print(out, pk_document_root(&document), 0);
    pk_buffer_puts(out, "\n");
    pk_document_free(&document);
    return pk_buffer_status(out);
}
