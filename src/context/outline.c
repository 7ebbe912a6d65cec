#include "context/outline.h"

plankey_status pk_context_export_outline(const plankey_context *context, plankey_bytes **out) {
    /* Exporting only reads a context, so a shallow copy can share its memory. */
    plankey_context outline = *context;
    outline.space = (pk_search_space){.begun = context->space.begun};
    return pk_context_export(&outline, out);
}

plankey_status pk_context_settings(const plankey_context *context, plankey_context **out) {
    plankey_context tableless = *context;
    plankey_bytes *source = NULL;
    tableless.table_names = (pk_names){0};
    *out = NULL;
    PK_TRY(pk_context_export_outline(&tableless, &source));
    plankey_status status =
        plankey_context_decode(plankey_bytes_data(source), plankey_bytes_size(source), out);
    plankey_bytes_free(source);
    return status;
}
