/* Writing a pin. */
#include "cli/pin.h"

#include "cli/output.h"
#include "cli/plan_json.h"
#include "context/outline.h"
#include "context/state.h"
#include "plan/estimates.h"
#include "plan/notes.h"

#include <inttypes.h>
#include <math.h>

/* What is printed, and what it is made from. */
typedef struct printer {
    pk_buffer text;
    pk_notation notation;
    plankey_plan *plan;
    plankey_bytes *outline;
    plankey_writer nested;
    pk_document document;
    pk_buffer times;
} printer;

/* Prints each run of ranks that have the same memory once. */
static void print_ranks(pk_buffer *out, const pk_buffer *memories) {
    const plankey_memory *ranks = PK_ITEMS(memories, plankey_memory);
    size_t count = PK_LENGTH(memories, plankey_memory);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && memcmp(&ranks[end], &ranks[first], sizeof *ranks) == 0) {
            end++;
        }
        pk_buffer_printf(
            out, "%s{\"ranks\":%zu,\"hbm\":%" PRId64 ",\"ddr\":%" PRId64 ",\"ssd\":%" PRId64 "}",
            first ? "," : "[", end - first, ranks[first].hbm, ranks[first].ddr, ranks[first].ssd);
    }
    pk_buffer_puts(out, "]");
}

/* Prints a part of the context with a line for each field. Its field `runs` is `memories`. */
static void print_part(printer *self, const char *name, const char *runs,
                       const pk_buffer *memories) {
    const msgpack_object *part = pk_object_field(pk_document_root(&self->document), name);
    const msgpack_object *folded = runs ? pk_object_field(part, runs) : NULL;
    pk_buffer *out = &self->text;
    pk_buffer_printf(out, ",\n \"%s\":", name);
    if (part->type != MSGPACK_OBJECT_MAP || !part->via.map.size ||
        pk_renders_as_pairs(part, self->notation)) {
        pk_render(out, part, self->notation);
        return;
    }
    for (size_t i = 0; i < part->via.map.size; i++) {
        const msgpack_object_kv *entry = &part->via.map.ptr[i];
        pk_json_text(out, i ? ",\n  " : "{\n  ", pk_object_span(&entry->key));
        pk_buffer_puts(out, ":");
        if (memories && &entry->val == folded) {
            print_ranks(out, memories);
        } else {
            pk_render(out, &entry->val, self->notation);
        }
    }
    pk_buffer_puts(out, "\n }");
}

static void print_times(pk_buffer *out, const pk_buffer *times) {
    size_t mark = out->size;
    for (size_t i = 0; i < PK_LENGTH(times, double); i++) {
        double time = (double)(float)PK_ITEMS(times, double)[i];
        if (!isfinite(time)) {
            out->size = mark;
            return;
        }
        pk_buffer_printf(out, "%s%s", i ? "," : ",\n \"rank_times\":[",
                         pk_format_float(time, true).text);
    }
    pk_buffer_puts(out, times->size ? "]" : "");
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

static plankey_status prepare(printer *self, const plankey_plan *plan, plankey_context *context) {
    plankey_key ignored;
    pk_span outline;
    if (pk_plan_is_general(plan)) {
        return pk_invalid(NULL, "only a table plan has a pin; this plan is whole without one");
    }
    if (!context) {
        return pk_invalid(NULL, "the context of this plan was not kept, and a pin needs it");
    }
    PK_TRY(plankey_context_key(context, &ignored));
    PK_TRY(pk_plan_without_notes(plan, &self->plan));
    PK_TRY(pk_plan_rank_times(plan, context, &self->times));
    PK_TRY(pk_context_export_outline(context, &self->outline));
    /* In the file it lies one level down, where it must still be within the limit. */
    self->nested.outer_depth = 1;
    plankey_write_msgpack(&self->nested, plankey_bytes_data(self->outline),
                          plankey_bytes_size(self->outline));
    PK_TRY(pk_writer_span_at(&self->nested, PK_FIELD(NULL, "planned_for"), &outline));
    bool tagged = pk_plan_needs_tags(&self->text, self->plan, PK_JSON_STRICT) ||
                  pk_needs_tags(&self->text, outline, PK_JSON_STRICT);
    self->notation = tagged ? PK_JSON_TAGGED : PK_JSON_STRICT;
    return pk_document_read(&self->document, outline);
}

static void print_pin(printer *self, const plankey_context *context, const plankey_key *key) {
    pk_buffer *out = &self->text;
    pk_buffer_puts(out, "{\n\"format\":\"" PK_PIN_FORMAT "\",\n");
    pk_buffer_puts(out, self->notation == PK_JSON_TAGGED ? PK_TAGGED_FIELD ",\n" : "");
    pk_json_text(out,
                 "\"planned_for\":{\n \"key\":", pk_span_of(key ? pk_key_hex(key).text : NULL));
    print_part(self, "planner", NULL, NULL);
    print_part(self, "topology", "devices", &context->devices);
    print_part(self, "batch_size", NULL, NULL);
    print_part(self, "reservation", "available", &context->available);
    print_part(self, "constraints", NULL, NULL);
    print_times(out, &self->times);
    pk_buffer_puts(out, "\n},\n");
    pk_plan_json_fields(out, self->plan, self->notation);
    pk_buffer_puts(out, "\n}\n");
}

plankey_status pk_pin_write(pk_buffer *out, const plankey_plan *plan, plankey_context *context,
                            const plankey_key *key) {
    printer self = {0};
    plankey_status status = prepare(&self, plan, context);
    if (status == PLANKEY_OK) {
        print_pin(&self, context, key);
        append_as_ascii(out, &self.text);
        out->failed |= self.text.failed;
        status = pk_buffer_status(out);
    }
    pk_buffer_free(&self.times);
    pk_document_free(&self.document);
    pk_writer_release(&self.nested);
    plankey_bytes_free(self.outline);
    plankey_plan_free(self.plan);
    pk_buffer_free(&self.text);
    return status;
}
