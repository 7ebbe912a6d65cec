#include "plan/notes.h"

#define NOTES "plankey.notes"

/* Points `params` at a copy without the field, or at nothing if that was all that it held. */
static plankey_status drop_field(plankey_plan *plan, pk_piece *params, const char *field) {
    pk_span map = pk_plan_span(plan, *params);
    pk_span dropped = params->present ? pk_encoded_field(map, field) : (pk_span){0};
    plankey_writer writer = {0};
    pk_cursor fields = pk_cursor_open(map);
    if (!dropped.size) {
        return PLANKEY_OK;
    }
    if (fields.left == 2) {
        *params = (pk_piece){0};
        return PLANKEY_OK;
    }
    plankey_write_map(&writer);
    while (fields.left) {
        pk_span name = pk_cursor_next(&fields);
        pk_span value = pk_cursor_next(&fields);
        if (value.data != dropped.data) {
            pk_write_canonical(&writer, name);
            pk_write_canonical(&writer, value);
        }
    }
    plankey_write_end(&writer);
    plankey_status status = pk_writer_span(&writer, &map);
    if (status == PLANKEY_OK) {
        status = pk_plan_keep(plan, map, params);
    }
    pk_writer_release(&writer);
    return status;
}

plankey_status pk_plan_without_notes(const plankey_plan *plan, plankey_plan **out) {
    plankey_bytes *bytes = NULL;
    *out = NULL;
    PK_TRY(plankey_plan_encode(plan, &bytes));
    plankey_status status =
        plankey_plan_decode(plankey_bytes_data(bytes), plankey_bytes_size(bytes), out);
    plankey_bytes_free(bytes);
    PK_TRY(status);
    for (size_t i = 0; i < plankey_plan_table_count(*out); i++) {
        PK_TRY(drop_field(*out, &PK_ITEMS(&(*out)->tables, pk_plan_table)[i].params, NOTES));
    }
    return drop_field(*out, &(*out)->params, NOTES);
}

plankey_status pk_plan_drop_order(plankey_plan *plan) {
    return drop_field(plan, &plan->params, "plankey.order");
}
