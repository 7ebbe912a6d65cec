/* Writing a pin. */
#include "pin/pin.h"

#include "context/hide.h"
#include "context/outline.h"
#include "plan/estimates.h"
#include "plan/hide.h"
#include "plan/notes.h"
#include "json/plan.h"

#include <math.h>

/* What is printed, and what it is made from. */
typedef struct printer {
    plankey_writer json;
    pk_notation notation;
    plankey_plan *plan;
    plankey_bytes *outline;
    pk_document document;
    pk_buffer times;
} printer;

/* Writes each run of ranks that have the same memory once. */
static void write_ranks(plankey_writer *json, const plankey_memory *ranks, size_t count) {
    plankey_write_array(json);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && memcmp(&ranks[end], &ranks[first], sizeof *ranks) == 0) {
            end++;
        }
        plankey_write_map(json);
        pk_report_count(json, "ranks", end - first);
        pk_report_memory(json, NULL, &ranks[first]);
        plankey_write_end(json);
    }
    plankey_write_end(json);
}

/* Writes a field of the context, with a line for each of its own fields. Of those, the one called
 * `by_rank` has the memory `ranks`. */
static void write_section(printer *self, const char *name, const char *by_rank,
                          const plankey_memory *ranks) {
    const msgpack_object *section = pk_object_field(pk_document_root(&self->document), name);
    const msgpack_object *list = by_rank ? pk_object_field(section, by_rank) : NULL;
    plankey_writer *json = &self->json;
    plankey_write_string(json, name);
    if (section->type != MSGPACK_OBJECT_MAP || pk_renders_as_pairs(section, self->notation)) {
        pk_report_value(json, section, self->notation);
        return;
    }
    pk_report_begin_lines(json, plankey_write_map);
    for (size_t i = 0; i < section->via.map.size; i++) {
        const msgpack_object_kv *entry = &section->via.map.ptr[i];
        pk_write_span(json, pk_object_span(&entry->key));
        if (ranks && &entry->val == list) {
            write_ranks(json, ranks, entry->val.via.array.size);
        } else {
            pk_report_value(json, &entry->val, self->notation);
        }
    }
    pk_report_end_lines(json);
}

static void write_times(plankey_writer *json, const pk_buffer *times) {
    bool finite = times->size > 0;
    for (size_t i = 0; i < PK_LENGTH(times, double); i++) {
        finite = finite && isfinite((float)PK_ITEMS(times, double)[i]);
    }
    if (finite) {
        plankey_write_string(json, "rank_times");
        plankey_write_array(json);
        for (size_t i = 0; i < PK_LENGTH(times, double); i++) {
            pk_report_single(json, PK_ITEMS(times, double)[i]);
        }
        plankey_write_end(json);
    }
}

/* ASCII reads the same in whatever encoding an editor saves it. All else is inside strings. */
static void append_as_ascii(pk_buffer *out, const pk_buffer *utf8) {
    pk_span text = {(const char *)utf8->data, utf8->size};
    for (size_t at = 0; at < text.size; at++) {
        uint32_t code = (uint8_t)text.data[at];
        if (code < 0x80) {
            pk_buffer_append(out, text.data + at, 1);
            continue;
        }
        size_t size = pk_utf8_next((pk_span){text.data + at, text.size - at}, &code);
        at += size ? size - 1 : 0;
        if (code > 0xffff) {
            pk_buffer_printf(out, "\\u%04x", (unsigned)(0xd7c0 + (code >> 10)));
            code = 0xdc00 + (code & 0x3ff);
        }
        pk_buffer_printf(out, "\\u%04x", (unsigned)code);
    }
}

/* In the file the context lies one level down, where it must still be within the limit of depth. */
static plankey_status check_depth(const plankey_bytes *outline) {
    plankey_writer writer = {0};
    pk_span value;
    plankey_write_map(&writer);
    plankey_write_string(&writer, "planned_for");
    plankey_write_msgpack(&writer, plankey_bytes_data(outline), plankey_bytes_size(outline));
    plankey_write_end(&writer);
    plankey_status status = pk_writer_span(&writer, &value);
    pk_writer_release(&writer);
    return status;
}

static plankey_status refuse_secrets(const plankey_plan *plan, const plankey_context *context) {
    plankey_bytes *encoded = NULL;
    PK_TRY(plankey_plan_encode(plan, &encoded));
    plankey_status status = pk_plan_refuse_secrets(pk_bytes_span(encoded), context);
    plankey_bytes_free(encoded);
    return status;
}

static plankey_status export_hidden(plankey_context *context, plankey_bytes **outline) {
    plankey_context *hidden = NULL;
    plankey_status status = pk_context_hidden(context, &hidden);
    if (status == PLANKEY_OK) {
        status = pk_context_export_outline(hidden ? hidden : context, outline);
    }
    plankey_context_free(hidden);
    return status;
}

static plankey_status prepare(printer *self, const plankey_plan *plan, plankey_context *context) {
    plankey_key ignored;
    if (!context) {
        return pk_invalid(NULL, "the context of this plan was not kept, and a pin needs it");
    }
    PK_TRY(plankey_context_key(context, &ignored));
    PK_TRY(pk_plan_without_notes(plan, &self->plan));
    if (pk_plan_is_general(plan) != pk_context_is_general(context)) {
        return plankey_plan_check(plan, context); /* which says so */
    }
    PK_TRY(pk_plan_rank_times(plan, context, &self->times));
    PK_TRY(refuse_secrets(self->plan, context));
    PK_TRY(export_hidden(context, &self->outline));
    PK_TRY(check_depth(self->outline));
    return pk_document_read(&self->document, pk_bytes_span(self->outline));
}

static void write_pin(printer *self, const plankey_context *context, const plankey_key *key) {
    plankey_writer *json = &self->json;
    pk_report_begin_lines(json, plankey_write_map);
    pk_report_text(json, "format", pk_span_of(PK_PIN_FORMAT));
    self->notation =
        pk_choose_notation(json, self->plan, pk_bytes_span(self->outline), PK_JSON_STRICT);
    plankey_write_string(json, "planned_for");
    pk_report_begin_lines(json, plankey_write_map);
    pk_report_key(json, "key", key);
    write_section(self, "planner", NULL, NULL);
    if (pk_context_is_general(context)) {
        write_section(self, "budgets", NULL, NULL);
        write_section(self, "inputs", NULL, NULL);
    } else {
        write_section(self, "topology", "devices", PK_ITEMS(&context->devices, plankey_memory));
        write_section(self, "batch_size", NULL, NULL);
        write_section(self, "reservation", "available",
                      PK_ITEMS(&context->available, plankey_memory));
        write_section(self, "constraints", NULL, NULL);
        write_times(json, &self->times);
    }
    pk_report_end_lines(json);
    pk_plan_json_fields(json, self->plan, self->notation);
    pk_report_end_lines(json);
}

plankey_status pk_pin_print(pk_buffer *out, const plankey_plan *plan, plankey_context *context,
                            const plankey_key *key) {
    printer self = {.json = PK_REPORT_WRITER};
    pk_buffer text = {0};
    plankey_status status = prepare(&self, plan, context);
    if (status == PLANKEY_OK) {
        write_pin(&self, context, key);
        status = pk_report_print(&text, &self.json);
    }
    if (status == PLANKEY_OK) {
        append_as_ascii(out, &text);
        status = pk_buffer_status(out);
    }
    pk_buffer_free(&text);
    pk_buffer_free(&self.times);
    pk_document_free(&self.document);
    plankey_bytes_free(self.outline);
    plankey_plan_free(self.plan);
    pk_writer_release(&self.json);
    return status;
}

/* It is read back from its text, so that the first run has the very pin that later ones get. */
plankey_status plankey_pin_new(const plankey_plan *plan, plankey_context *context,
                               const plankey_key *key, plankey_pin **out) {
    PK_NEED_OUT(out, plan);
    pk_buffer file = {0};
    plankey_status status = pk_pin_print(&file, plan, context, key);
    if (status == PLANKEY_OK) {
        status = pk_pin_of_file(&file, out);
    }
    pk_buffer_free(&file);
    return status;
}
