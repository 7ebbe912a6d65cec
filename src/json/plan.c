#include "json/plan.h"

#include "plan/boxes.h"

static pk_span table_params(const plankey_plan *plan, size_t table) {
    return pk_plan_span(plan, pk_plan_table_at(plan, table)->params);
}

static void write_if_present(plankey_writer *json, const char *name, pk_span value,
                             pk_notation notation) {
    if (value.data) {
        plankey_write_string(json, name);
        pk_report_encoded(json, value, notation);
    }
}

static void write_table(plankey_writer *json, const plankey_plan *plan, size_t table,
                        pk_notation notation) {
    size_t dims = plankey_plan_table_dims(plan, table);
    plankey_write_map(json);
    pk_report_text(json, "fqn", pk_span_of(plankey_plan_table_fqn(plan, table)));
    pk_report_text(json, "sharding_type",
                   pk_span_of(plankey_plan_table_sharding_type(plan, table)));
    pk_report_text(json, "compute_kernel",
                   pk_span_of(plankey_plan_table_compute_kernel(plan, table)));
    write_if_present(json, "params", table_params(plan, table), notation);
    plankey_write_string(json, "shards");
    plankey_write_array(json);
    for (size_t i = 0; i < plankey_plan_shard_count(plan, table); i++) {
        int64_t rank = 0;
        const plankey_shard *shard = plankey_plan_shard(plan, table, i, &rank);
        plankey_write_map(json);
        pk_write_int_field(json, "rank", rank);
        plankey_write_string(json, "size");
        pk_write_ints(json, shard->size, dims);
        plankey_write_string(json, "offset");
        pk_write_ints(json, shard->offset, dims);
        pk_report_memory(json, "storage", &shard->storage);
        plankey_write_end(json);
    }
    plankey_write_end(json);
    plankey_write_end(json);
}

void pk_amounts_json(plankey_writer *json, const char *name, const pk_amounts *amounts,
                     pk_notation notation) {
    plankey_writer writer = {0};
    pk_span encoded = {0};
    pk_amounts_write(&writer, amounts, false);
    pk_writer_check(json, pk_writer_span(&writer, &encoded));
    write_if_present(json, name, encoded, notation);
    pk_writer_release(&writer);
}

pk_notation pk_choose_notation(plankey_writer *json, const plankey_plan *plan, pk_span more,
                               pk_notation notation) {
    const pk_span values[] = {more, pk_plan_span(plan, plan->value),
                              pk_plan_span(plan, plan->params)};
    bool tagged = false;
    for (size_t i = 0; !tagged && i < PK_COUNT(values) + plankey_plan_table_count(plan); i++) {
        pk_span value = i < PK_COUNT(values) ? values[i] : table_params(plan, i - PK_COUNT(values));
        pk_writer_check(json, value.data ? pk_needs_tags(value, notation, &tagged) : PLANKEY_OK);
    }
    if (tagged) {
        pk_report_text(json, PK_NOTATION_FIELD, pk_span_of(PK_TAGGED_NOTATION));
    }
    return tagged ? PK_JSON_TAGGED : notation;
}

void pk_plan_json_fields(plankey_writer *json, const plankey_plan *plan, pk_notation notation) {
    if (pk_plan_is_general(plan)) {
        write_if_present(json, "value", pk_plan_span(plan, plan->value), notation);
    } else {
        pk_report_rows(json, "tables");
        for (size_t table = 0; table < plankey_plan_table_count(plan); table++) {
            write_table(json, plan, table, notation);
        }
        pk_report_end_lines(json);
    }
    if (plankey_plan_usage_count(plan)) {
        pk_amounts_json(json, "usage", &plan->usage, notation);
    }
    if (plankey_plan_producer(plan)) {
        pk_report_text(json, "producer", pk_span_of(plankey_plan_producer(plan)));
    }
    write_if_present(json, "params", pk_plan_span(plan, plan->params), notation);
}

void pk_plan_json(plankey_writer *json, const plankey_plan *plan, pk_notation notation) {
    plankey_write_map(json);
    pk_plan_json_fields(json, plan, pk_choose_notation(json, plan, (pk_span){0}, notation));
    plankey_write_end(json);
}
