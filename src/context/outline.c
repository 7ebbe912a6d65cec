#include "context/outline.h"

#include "context/state.h"

plankey_status pk_context_export_outline(const plankey_context *context, plankey_bytes **out) {
    /* Exporting only reads a context, so a shallow copy can share its memory. */
    plankey_context outline = *context;
    outline.space = (pk_search_space){.begun = true};
    return pk_context_export(&outline, out);
}
