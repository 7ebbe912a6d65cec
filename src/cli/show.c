/* plankey show. */
#include "cache/variants.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/plan_view.h"
#include "context/hide.h"
#include "context/state.h"
#include "plan/boxes.h"
#include "plan/estimates.h"
#include "plan/hide.h"
#include "planner/stored.h"
#include "json/plan.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* One slot or one file, with whatever could be read of it. */
typedef struct slot_view {
    pk_object object;
    plankey_pin pin;
    pk_buffer label;
    plankey_memory *used;
    pk_rank_memory ranks;
} slot_view;

static void view_free(slot_view *view) {
    free(view->used);
    pk_buffer_free(&view->label);
    pk_pin_release(&view->pin);
    plankey_bytes_free(view->object.bytes);
}

/* Hides the secrets, and sums up each rank's memory, and its time unless a pin's file gave that. */
static plankey_status prepare(slot_view *view) {
    plankey_pin *pin = &view->pin;
    pk_rank_memory *ranks = &view->ranks;
    PK_TRY(pk_plans_hide(&pin->plan, NULL, NULL));
    PK_TRY(pin->context ? pk_context_hide(&pin->context) : PLANKEY_OK);
    if (pk_plan_is_general(pin->plan)) {
        return PLANKEY_OK;
    }
    ranks->count = pk_plan_rank_count(pin->plan);
    if (pin->context && (size_t)pin->context->world_size >= ranks->count) {
        PK_TRY(pin->times.size ? PLANKEY_OK
                               : pk_plan_rank_times(pin->plan, pin->context, &pin->times));
        ranks->count = (size_t)pin->context->world_size;
        ranks->available = PK_ITEMS(&pin->context->available, plankey_memory);
        ranks->times = pin->times.size ? PK_ITEMS(&pin->times, double) : NULL;
    }
    ranks->used = view->used = calloc(ranks->count + 1, sizeof *view->used);
    if (!view->used) {
        return pk_no_memory();
    }
    pk_plan_rank_usage(pin->plan, view->used, ranks->count);
    return PLANKEY_OK;
}

static plankey_status load_plan(plankey_cache *cache, slot_view *view) {
    const pk_entry *entry = &view->object.entry;
    plankey_status status =
        plankey_plan_decode(entry->payload.data, entry->payload.size, &view->pin.plan);
    if (status != PLANKEY_OK) {
        return status == PLANKEY_INVALID ? PLANKEY_OK : status;
    }
    status = pk_entry_context(cache, entry, &view->pin.context);
    PK_TRY(status == PLANKEY_MISS ? PLANKEY_OK : status);
    return prepare(view);
}

static void report_plan(plankey_writer *json, const slot_view *view) {
    if (!pk_plan_is_general(view->pin.plan)) {
        pk_report_rows(json, "ranks");
        for (size_t rank = 0; rank < view->ranks.count; rank++) {
            plankey_write_map(json);
            pk_report_memory(json, "used", &view->used[rank]);
            if (view->ranks.available) {
                pk_report_memory(json, "available", &view->ranks.available[rank]);
            }
            if (view->ranks.times && isfinite((float)view->ranks.times[rank])) {
                plankey_write_string(json, "time");
                pk_report_single(json, view->ranks.times[rank]);
            }
            plankey_write_end(json);
        }
        pk_report_end_lines(json);
    } else if (view->pin.context) {
        pk_amounts_json(json, "budgets", &view->pin.context->budgets, PK_JSON_STRICT);
    }
    plankey_write_string(json, "plan");
    pk_plan_json(json, view->pin.plan, PK_JSON_STRICT);
}

static void report_slot(plankey_writer *json, const slot_view *view, unsigned slot) {
    const pk_entry *entry = &view->object.entry;
    bool whole = view->object.state == PK_WHOLE;
    plankey_key source;
    plankey_write_map(json);
    pk_report_count(json, "slot", slot);
    pk_report_text(json, "damage", pk_span_of(whole ? NULL : plankey_error_message()));
    if (whole) {
        pk_write_int_field(json, "time", entry->time);
        pk_report_float(json, "seconds", entry->seconds);
        pk_report_count(json, "bytes", entry->payload.size);
        pk_report_text(json, "kind", entry->kind);
        pk_report_text(json, "writer", entry->writer);
        pk_report_text(json, "label", entry->label);
        plankey_write_string(json, "conditions");
        plankey_write_array(json);
        for (pk_span rest = entry->conditions, name; pk_conditions_next(&rest, &name, &source);) {
            plankey_write_map(json);
            pk_report_text(json, "name", name);
            pk_report_key(json, "digest", &source);
            plankey_write_end(json);
        }
        plankey_write_end(json);
        pk_report_key(json, "source", pk_entry_source(entry, &source) ? &source : NULL);
    }
    if (view->pin.plan) {
        report_plan(json, view);
    }
    plankey_write_end(json);
}

static void print_field(pk_buffer *out, const char *name, pk_span text) {
    if (text.size) {
        pk_buffer_printf(out, "%-9s ", name);
        pk_text_escape(out, text);
        pk_buffer_puts(out, "\n");
    }
}

static void print_context(pk_buffer *out, const plankey_context *context) {
    size_t tables = pk_names_count(&context->table_names);
    size_t ranks = (size_t)context->world_size;
    pk_buffer_puts(out, "planner   ");
    pk_text_escape(out, pk_context_planner(context, "name"));
    pk_buffer_puts(out, " ");
    pk_text_escape(out, pk_context_planner(context, "version"));
    if (pk_context_is_general(context)) {
        pk_buffer_puts(out, "\ninputs    ");
        pk_render_encoded(out, pk_buffer_span(&context->inputs), PK_FOR_PEOPLE);
        pk_buffer_puts(out, "\n");
        return;
    }
    pk_buffer_printf(out, "\ncontext   %zu table%s, batch size %" PRId64 ", %zu ", tables,
                     pk_plural(tables), context->batch_size, ranks);
    pk_text_escape(out, pk_buffer_span(&context->compute_device));
    pk_buffer_printf(out, " rank%s\n", pk_plural(ranks));
}

static void print_plan_text(pk_buffer *out, const slot_view *view, bool all) {
    if (view->pin.context) {
        print_context(out, view->pin.context);
    }
    if (view->pin.plan) {
        print_field(out, "producer", pk_span_of(plankey_plan_producer(view->pin.plan)));
    }
    if (view->pin.plan && pk_plan_is_general(view->pin.plan)) {
        pk_view_general(out, view->pin.plan, view->pin.context ? &view->pin.context->budgets : NULL,
                        all);
    } else if (view->pin.plan) {
        pk_buffer_puts(out, out->size ? "\n" : "");
        pk_view_tables(out, view->pin.plan, all);
        pk_buffer_puts(out, "\n");
        pk_view_ranks(out, &view->ranks, all);
    }
}

static void print_conditions(pk_buffer *out, pk_span rest, bool all) {
    enum { SHOWN = 8 };
    size_t count = 0;
    pk_span name;
    plankey_key digest;
    for (; pk_conditions_next(&rest, &name, &digest); count++) {
        if (all || count < SHOWN) {
            print_field(out, count ? "" : "needs", name);
        }
    }
    if (!all && count > SHOWN) {
        pk_buffer_printf(out, "          ... and %zu more, which --all lists\n", count - SHOWN);
    }
}

static void print_text(pk_buffer *out, const slot_view *view, bool all) {
    const pk_entry *entry = &view->object.entry;
    pk_buffer_printf(out, "slot      %u, %s of ", entry->place.slot,
                     pk_format_size(entry->payload.size).text);
    pk_text_escape(out, entry->kind);
    pk_buffer_printf(out, "\nwritten   %s by ", pk_format_time(entry->time).text);
    pk_text_escape(out, entry->writer);
    pk_buffer_puts(out, "\n");
    print_field(out, "took",
                pk_span_of(entry->seconds > 0 ? pk_format_seconds(entry->seconds).text : ""));
    print_field(out, "label", entry->label);
    print_field(out, "variant", pk_span_of(entry->base.size ? "the newest of several" : ""));
    print_conditions(out, entry->conditions, all);
    plankey_key source;
    if (pk_entry_source(entry, &source)) {
        print_field(out, pk_is_request_key(&entry->place.key) ? "leads to" : "copy of",
                    pk_span_of(pk_key_hex(&source).text));
    }
    print_plan_text(out, view, all);
}

/* `first` says whether no slot has been printed yet. A slot that a repair has cleared is left out.
 */
static plankey_status show_slot(pk_cli *cli, const pk_place *place, bool first,
                                pk_object_state *state) {
    slot_view view = {0};
    pk_buffer *out = &cli->out;
    plankey_status status = pk_cache_read(cli->cache, place, PK_READ_WHOLE, &view.object);
    bool whole = view.object.state == PK_WHOLE;
    *state = view.object.state;
    if (whole) {
        pk_mask_label(&view.object.entry.label, &view.label);
        status = load_plan(cli->cache, &view);
    }
    bool shown = status == PLANKEY_OK && (whole || *state == PK_DAMAGED);
    if (shown && cli->options[PK_OPT_JSON]) {
        report_slot(&cli->json, &view, place->slot);
    } else if (shown && whole) {
        pk_buffer_puts(out, first ? "" : "\n");
        print_text(out, &view, cli->options[PK_OPT_ALL]);
    } else if (shown) {
        pk_buffer_printf(out, "%sslot      %u is damaged: %s\n", first ? "" : "\n", place->slot,
                         plankey_error_message());
    }
    view_free(&view);
    return status;
}

static plankey_status show_file(pk_cli *cli, slot_view *view) {
    pk_hex hex = pk_key_hex(&view->pin.key);
    pk_span key = pk_span_of(view->pin.has_key ? hex.text : NULL);
    PK_TRY(prepare(view));
    if (cli->options[PK_OPT_JSON]) {
        plankey_write_map(&cli->json);
        pk_report_text(&cli->json, "key", key);
        report_plan(&cli->json, view);
        plankey_write_end(&cli->json);
    } else {
        print_field(&cli->out, "key", key);
        print_plan_text(&cli->out, view, cli->options[PK_OPT_ALL]);
    }
    return PLANKEY_OK;
}

/* Moves `place` to where `get` would look. */
static plankey_status find_newest(plankey_cache *cache, pk_place *place) {
    pk_object first;
    plankey_status status = pk_cache_read(cache, place, PK_READ_HEADER, &first);
    if (status == PLANKEY_OK && first.state == PK_WHOLE) {
        status = pk_variants_newest(cache, &first.entry, &place->key);
    }
    plankey_bytes_free(first.bytes);
    return status;
}

static plankey_status show_key(pk_cli *cli, const plankey_key *key) {
    pk_place place = {.key = *key};
    PK_TRY(find_newest(cli->cache, &place));
    bool json = cli->options[PK_OPT_JSON];
    if (json) {
        plankey_write_map(&cli->json);
        pk_report_key(&cli->json, "key", key);
        pk_report_rows(&cli->json, "slots");
    } else {
        print_field(&cli->out, "key", pk_span_of(pk_key_hex(key).text));
    }
    cli->negative = true;
    bool any = false;
    plankey_status status = PLANKEY_OK;
    for (pk_object_state state = PK_WHOLE;
         status == PLANKEY_OK && state != PK_EMPTY && place.slot < PK_SLOTS; place.slot++) {
        status = show_slot(cli, &place, !any, &state);
        any = any || state == PK_WHOLE || state == PK_DAMAGED;
        cli->negative = cli->negative && state != PK_WHOLE;
    }
    if (status != PLANKEY_OK || !any) {
        pk_buffer_clear(&cli->out);
        return status == PLANKEY_OK ? pk_fail(PLANKEY_MISS, "nothing is stored for this key")
                                    : status;
    }
    if (json) {
        pk_report_end_lines(&cli->json);
        plankey_write_end(&cli->json);
    }
    return PLANKEY_OK;
}

plankey_status pk_cli_show(pk_cli *cli) {
    slot_view file = {0};
    plankey_key key;
    plankey_status status = pk_read_key_or_plan(cli, cli->operands[0], &key, &file.pin);
    if (status == PLANKEY_OK) {
        status = file.pin.plan ? show_file(cli, &file) : show_key(cli, &key);
    }
    view_free(&file);
    return status;
}
