#include "plan/notes.h"

#define NOTES "plankey.notes"

/* Points `params` at a copy without the notes, or at nothing if they were all that it held. */
static plankey_status drop_notes(plankey_plan *plan, pk_piece *params) {
    pk_span map = pk_plan_span(plan, *params);
    pk_span notes = params->present ? pk_encoded_field(map, NOTES) : (pk_span){0};
    plankey_writer writer = {0};
    pk_cursor fields = pk_cursor_open(map);
    if (!notes.size) {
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
        if (value.data != notes.data) {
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
        PK_TRY(drop_notes(*out, &PK_ITEMS(&(*out)->tables, pk_plan_table)[i].params));
    }
    return drop_notes(*out, &(*out)->params);
}
