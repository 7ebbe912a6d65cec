#include "cli/plan_json.h"

#include "cli/output.h"
#include "plan/boxes.h"

#include <inttypes.h>

void pk_memory_json(pk_buffer *out, const char *prefix, const plankey_memory *memory) {
    pk_buffer_printf(out, "%s{\"hbm\":%" PRId64 ",\"ddr\":%" PRId64 ",\"ssd\":%" PRId64 "}", prefix,
                     memory->hbm, memory->ddr, memory->ssd);
}

static void print_ints(pk_buffer *out, const char *name, const int64_t *values, size_t count) {
    pk_buffer_printf(out, ",\"%s\":[", name);
    for (size_t i = 0; i < count; i++) {
        pk_buffer_printf(out, "%s%" PRId64, i ? "," : "", values[i]);
    }
    pk_buffer_puts(out, "]");
}

static void print_params(pk_buffer *out, const uint8_t *params, size_t size, pk_notation notation) {
    if (params) {
        pk_buffer_puts(out, ",\"params\":");
        pk_render_encoded(out, (pk_span){(const char *)params, size}, notation);
    }
}

static void print_table(pk_buffer *out, const plankey_plan *plan, size_t table,
                        pk_notation notation) {
    size_t dims = plankey_plan_table_dims(plan, table);
    size_t size = 0;
    const uint8_t *params = plankey_plan_table_params(plan, table, &size);
    pk_json_text(out, "{\"fqn\":", pk_span_of(plankey_plan_table_fqn(plan, table)));
    pk_json_text(out,
                 ",\"sharding_type\":", pk_span_of(plankey_plan_table_sharding_type(plan, table)));
    pk_json_text(
        out, ",\"compute_kernel\":", pk_span_of(plankey_plan_table_compute_kernel(plan, table)));
    print_params(out, params, size, notation);
    pk_buffer_puts(out, ",\"shards\":[");
    for (size_t i = 0; i < plankey_plan_shard_count(plan, table); i++) {
        int64_t rank = 0;
        const plankey_shard *shard = plankey_plan_shard(plan, table, i, &rank);
        pk_buffer_printf(out, "%s{\"rank\":%" PRId64, i ? "," : "", rank);
        print_ints(out, "size", shard->size, dims);
        print_ints(out, "offset", shard->offset, dims);
        pk_memory_json(out, ",\"storage\":", &shard->storage);
        pk_buffer_puts(out, "}");
    }
    pk_buffer_puts(out, "]}");
}

static void print_tables(pk_buffer *out, const plankey_plan *plan, pk_notation notation) {
    pk_buffer_puts(out, "\"tables\":[");
    for (size_t table = 0; table < plankey_plan_table_count(plan); table++) {
        pk_buffer_puts(out, table ? ",\n" : "\n");
        print_table(out, plan, table, notation);
    }
    pk_buffer_puts(out, "\n]");
}

void pk_amounts_json(pk_buffer *out, const char *prefix, const pk_amounts *amounts) {
    pk_buffer_printf(out, "%s{", prefix);
    for (size_t i = 0; i < pk_amounts_count(amounts); i++) {
        pk_json_text(out, i ? "," : "", pk_names_get(&amounts->names, i));
        pk_buffer_printf(out, ":%" PRId64, pk_amounts_size(amounts, i));
    }
    pk_buffer_puts(out, "}");
}

static bool piece_needs_tags(pk_buffer *out, const plankey_plan *plan, pk_piece piece,
                             pk_notation notation) {
    return piece.present && pk_needs_tags(out, pk_plan_span(plan, piece), notation);
}

bool pk_plan_needs_tags(pk_buffer *out, const plankey_plan *plan, pk_notation notation) {
    bool needs = piece_needs_tags(out, plan, plan->value, notation) ||
                 piece_needs_tags(out, plan, plan->params, notation);
    for (size_t i = 0; !needs && i < plankey_plan_table_count(plan); i++) {
        needs = piece_needs_tags(out, plan, pk_plan_table_at(plan, i)->params, notation);
    }
    return needs;
}

static void print_usage(pk_buffer *out, const pk_amounts *usage, pk_notation notation) {
    plankey_writer writer = {0};
    pk_span encoded;
    pk_amounts_write(&writer, usage, false);
    pk_buffer_puts(out, ",\"usage\":");
    if (pk_writer_span(&writer, &encoded) == PLANKEY_OK) {
        pk_render_encoded(out, encoded, notation);
    } else {
        out->failed = true;
    }
    pk_writer_release(&writer);
}

void pk_plan_json_fields(pk_buffer *out, const plankey_plan *plan, pk_notation notation) {
    size_t size = 0;
    const uint8_t *params = plankey_plan_params(plan, &size);
    if (pk_plan_is_general(plan)) {
        pk_buffer_puts(out, "\"value\":");
        pk_render_encoded(out, pk_plan_span(plan, plan->value), notation);
    } else {
        print_tables(out, plan, notation);
    }
    if (plankey_plan_usage_count(plan)) {
        print_usage(out, &plan->usage, notation);
    }
    if (plankey_plan_producer(plan)) {
        pk_json_text(out, ",\"producer\":", pk_span_of(plankey_plan_producer(plan)));
    }
    print_params(out, params, size, notation);
}

void pk_plan_json(pk_buffer *out, const plankey_plan *plan, pk_notation notation) {
    bool tagged = pk_plan_needs_tags(out, plan, notation);
    pk_buffer_puts(out, tagged ? "{" PK_TAGGED_FIELD "," : "{");
    pk_plan_json_fields(out, plan, tagged ? PK_JSON_TAGGED : notation);
    pk_buffer_puts(out, "}");
}
