#include "cli/report.h"

#include "base/text.h"
#include "diff/render.h"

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
    pk_error_keep(&json->error, pk_buffer_status(&valid));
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

void pk_report_array(plankey_writer *json, const char *name) {
    plankey_write_string(json, name);
    plankey_write_array(json);
}

void pk_report_changes(plankey_writer *json, const plankey_diff *diff) {
    pk_report_array(json, "changes");
    for (size_t i = 0; diff && i < plankey_diff_count(diff); i++) {
        plankey_write_map(json);
        pk_report_text(json, "path", pk_span_of(plankey_diff_path(diff, i)));
        pk_report_text(json, "a", pk_span_of(plankey_diff_a(diff, i)));
        pk_report_text(json, "b", pk_span_of(plankey_diff_b(diff, i)));
        pk_report_text(json, "effects", pk_span_of(plankey_diff_effects(diff, i)));
        plankey_write_end(json);
    }
    plankey_write_end(json);
}

plankey_status pk_report_print(pk_buffer *out, const plankey_writer *json) {
    pk_span value;
    if (pk_writer_ok(json) && (!json->started || json->depth)) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_writer_span(json, &value));
    pk_render_encoded(out, value, PK_JSON_STRICT);
    pk_buffer_puts(out, "\n");
    return PLANKEY_OK;
}
