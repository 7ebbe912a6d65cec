#include "context/release_1_1.h"

#include "base/credentials.h"

/* These fields name classes and the planner's own parts. */
static bool is_the_adapters(pk_span name) {
    static const char *const names[] = {"$type", "$enum", "class", "topology"};
    for (size_t i = 0; i < PK_COUNT(names); i++) {
        if (pk_span_equal(name, pk_span_of(names[i]))) {
            return true;
        }
    }
    return false;
}

static void learn_text(pk_span value, pk_hider *hider) {
    pk_span text;
    if (pk_encoded_string(value, &text) && pk_is_distinctive(text)) {
        pk_hider_add(hider, text);
    }
    bool is_map = pk_encoded_type(value) == PLANKEY_TYPE_MAP;
    for (pk_cursor children = pk_cursor_open(value); children.left;) {
        bool skipped =
            is_map && pk_encoded_string(pk_cursor_next(&children), &text) && is_the_adapters(text);
        pk_span child = pk_cursor_next(&children);
        if (!skipped) {
            learn_text(child, hider);
        }
    }
}

void pk_learn_old_attributes(pk_span planner, pk_span policy_params, pk_hider *hider) {
    /* An adapter named itself, and added "code" whenever the user's own code took part. */
    if (pk_encoded_field(planner, "adapter").size && pk_encoded_field(planner, "code").size) {
        learn_text(pk_encoded_field(planner, "settings"), hider);
        learn_text(policy_params, hider);
    }
}
