/* Contexts in both forms: each written form must read back with the key, and a diff must be empty
 * exactly when the keys are equal. */
#include "base/secrets.h"
#include "context/context.h"
#include "fuzz/fuzz.h"
#include "support/small.h"

static bool same_key(plankey_context *a, plankey_context *b) {
    plankey_key keys[2];
    plankey_diff *diff = NULL;
    REQUIRE_OK(plankey_context_key(a, &keys[0]));
    REQUIRE_OK(plankey_context_key(b, &keys[1]));
    bool same = memcmp(&keys[0], &keys[1], sizeof *keys) == 0;
    REQUIRE_OK(plankey_diff_contexts(a, b, &diff));
    REQUIRE((plankey_diff_count(diff) == 0) == same && is_inert(plankey_diff_text(diff)));
    plankey_diff_free(diff);
    return same;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static plankey_context *known;
    plankey_context *context = NULL;
    plankey_context *copy = NULL;
    plankey_bytes *bytes = NULL;
    if (!known) {
        REQUIRE_OK(plankey_context_new(&known));
        fill_small_context(known, 0, 0);
    }
    if (plankey_context_decode(data, size, &context) != PLANKEY_OK) {
        REQUIRE(is_inert(plankey_error_message()));
        return 0;
    }
    if (memmem(data, size, PK_HIDDEN, strlen(PK_HIDDEN))) { /* which stands for another string */
        plankey_context_free(context);
        return 0;
    }
    REQUIRE(same_key(known, context) == same_key(context, known));
    REQUIRE_OK(pk_context_save(context, &bytes));
    REQUIRE_OK(pk_context_restore(pk_bytes_span(bytes), &copy));
    REQUIRE(same_key(context, copy));
    plankey_bytes_free(bytes);
    plankey_context_free(copy);
    if (pk_context_require_exact(context) == PLANKEY_OK) {
        REQUIRE_OK(pk_context_export(context, &bytes));
        REQUIRE_OK(
            plankey_context_decode(plankey_bytes_data(bytes), plankey_bytes_size(bytes), &copy));
        REQUIRE(same_key(context, copy));
        plankey_bytes_free(bytes);
        plankey_context_free(copy);
    }
    plankey_context_free(context);
    return 0;
}
