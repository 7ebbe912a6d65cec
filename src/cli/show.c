/* plankey show. */
#include "cli/input.h"
#include "cli/output.h"
#include "cli/plan_json.h"
#include "cli/plan_view.h"
#include "context/state.h"
#include "planner/stored.h"

#include <inttypes.h>
#include <stdlib.h>

/* One slot, with whatever could be read of it. */
typedef struct slot_view {
    pk_object object;
    plankey_plan *plan;
    plankey_context *context;
    plankey_memory *used;
    pk_rank_memory ranks;
} slot_view;

static size_t count_ranks(const plankey_plan *plan) {
    int64_t last = -1;
    for (size_t i = 0; i < PK_LENGTH(&plan->shards, pk_placed_shard); i++) {
        int64_t rank = PK_ITEMS(&plan->shards, pk_placed_shard)[i].rank;
        last = rank > last ? rank : last;
    }
    return (size_t)(last + 1);
}

static plankey_status load_plan(plankey_cache *cache, slot_view *view) {
    const pk_entry *entry = &view->object.entry;
    plankey_status status =
        plankey_plan_decode(entry->payload.data, entry->payload.size, &view->plan);
    if (status != PLANKEY_OK) {
        return status == PLANKEY_INVALID ? PLANKEY_OK : status;
    }
    status = pk_entry_context(cache, entry, &view->context);
    PK_TRY(status == PLANKEY_MISS ? PLANKEY_OK : status);
    if (pk_plan_is_general(view->plan)) {
        return PLANKEY_OK;
    }
    view->ranks.count = count_ranks(view->plan);
    if (view->context && (size_t)view->context->world_size >= view->ranks.count) {
        view->ranks.count = (size_t)view->context->world_size;
        view->ranks.available = PK_ITEMS(&view->context->available, plankey_memory);
    }
    view->ranks.used = view->used = calloc(view->ranks.count + 1, sizeof *view->used);
    if (!view->used) {
        return pk_no_memory();
    }
    pk_plan_rank_usage(view->plan, view->used, view->ranks.count);
    return PLANKEY_OK;
}

static pk_hex source_hex(const pk_entry *entry) {
    pk_hex hex = {""};
    if (entry->source.size == PLANKEY_KEY_SIZE) {
        pk_hex_encode(entry->source.data, PLANKEY_KEY_SIZE, hex.text);
    }
    return hex;
}

static void print_json(pk_buffer *out, const slot_view *view) {
    const pk_entry *entry = &view->object.entry;
    pk_hex source = source_hex(entry);
    pk_buffer_printf(out, ",\"time\":%" PRId64 ",\"seconds\":%s,\"bytes\":%zu", entry->time,
                     pk_format_float(entry->seconds, false).text, entry->payload.size);
    pk_json_text(out, ",\"kind\":", entry->kind);
    pk_json_text(out, ",\"writer\":", entry->writer);
    pk_json_text(out, ",\"label\":", entry->label);
    pk_json_text(out, ",\"source\":", pk_span_of(source.text[0] ? source.text : NULL));
    if (!view->plan) {
        return;
    }
    if (pk_plan_is_general(view->plan)) {
        if (view->context) {
            pk_amounts_json(out, ",\"budgets\":", &view->context->budgets);
        }
        pk_buffer_puts(out, ",\"plan\":");
        pk_plan_json(out, view->plan, PK_JSON_STRICT);
        return;
    }
    pk_buffer_puts(out, ",\"ranks\":[");
    for (size_t rank = 0; rank < view->ranks.count; rank++) {
        pk_memory_json(out, rank ? ",\n{\"used\":" : "\n{\"used\":", &view->used[rank]);
        if (view->ranks.available) {
            pk_memory_json(out, ",\"available\":", &view->ranks.available[rank]);
        }
        pk_buffer_puts(out, "}");
    }
    pk_buffer_puts(out, "],\"plan\":");
    pk_plan_json(out, view->plan, PK_JSON_STRICT);
}

static void print_field(pk_buffer *out, const char *name, pk_span text) {
    if (text.size) {
        pk_buffer_printf(out, "%-9s ", name);
        pk_text_escape(out, text);
        pk_buffer_puts(out, "\n");
    }
}

static void print_context(pk_buffer *out, const plankey_context *context) {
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
    pk_buffer_printf(out, "\ncontext   %zu table%s, batch size %" PRId64 ", %" PRId64 " ",
                     pk_names_count(&context->table_names),
                     pk_plural(pk_names_count(&context->table_names)), context->batch_size,
                     context->world_size);
    pk_text_escape(out, pk_buffer_span(&context->compute_device));
    pk_buffer_printf(out, " rank%s\n", pk_plural((uint64_t)context->world_size));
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
    print_field(out, pk_is_request_key(&entry->place.key) ? "leads to" : "copy of",
                pk_span_of(source_hex(entry).text));
    if (view->context) {
        print_context(out, view->context);
    }
    if (view->plan) {
        print_field(out, "producer", pk_span_of(plankey_plan_producer(view->plan)));
    }
    if (view->plan && pk_plan_is_general(view->plan)) {
        pk_view_general(out, view->plan, view->context ? &view->context->budgets : NULL, all);
    } else if (view->plan) {
        pk_buffer_puts(out, "\n");
        pk_view_tables(out, view->plan, all);
        pk_buffer_puts(out, "\n");
        pk_view_ranks(out, &view->ranks, all);
    }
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
        status = load_plan(cli->cache, &view);
    }
    bool shown = status == PLANKEY_OK && (whole || *state == PK_DAMAGED);
    if (shown && cli->options[PK_OPT_JSON]) {
        pk_buffer_printf(out, "%s\n{\"slot\":%u", first ? "" : ",", place->slot);
        pk_json_text(out, ",\"damage\":", pk_span_of(whole ? NULL : plankey_error_message()));
        if (whole) {
            print_json(out, &view);
        }
        pk_buffer_puts(out, "}");
    } else if (shown && whole) {
        pk_buffer_puts(out, first ? "" : "\n");
        print_text(out, &view, cli->options[PK_OPT_ALL]);
    } else if (shown) {
        pk_buffer_printf(out, "%sslot      %u is damaged: %s\n", first ? "" : "\n", place->slot,
                         plankey_error_message());
    }
    free(view.used);
    plankey_context_free(view.context);
    plankey_plan_free(view.plan);
    plankey_bytes_free(view.object.bytes);
    return status;
}

plankey_status pk_cli_show(pk_cli *cli) {
    pk_place place = {0};
    bool json = cli->options[PK_OPT_JSON];
    PK_TRY(pk_read_key(cli, cli->operands[0], &place.key));
    pk_buffer_printf(&cli->out, json ? "{\"key\":\"%s\",\"slots\":[" : "key       %s\n",
                     pk_key_hex(&place.key).text);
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
    pk_buffer_puts(&cli->out, json ? "]}\n" : "");
    return PLANKEY_OK;
}
