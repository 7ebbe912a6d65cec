/* Pins and plan files: what is read must be written, and must read back as the same plan. */
#include "fuzz/fuzz.h"
#include "pin/pin.h"
#include "plan/diff.h"
#include "plan/estimates.h"
#include "support/small.h"
#include "json/file.h"
#include "json/plan.h"

/* Takes the text, and leaves it empty. */
static void require_same_plan(const plankey_plan *plan, pk_buffer *text) {
    plankey_pin again = {0};
    plankey_diff *diff = NULL;
    pk_moves moves;
    REQUIRE(is_inert(pk_buffer_string(text)));
    REQUIRE_OK(pk_file_to_msgpack(text, PK_FILE_ANY, true));
    REQUIRE_OK(pk_pin_parse(&again, pk_buffer_span(text)));
    /* Only a bare plan can have one table twice, which a diff refuses. */
    REQUIRE(pk_diff_plans(plan, again.plan, &diff, &moves) == PLANKEY_OK
                ? plankey_diff_count(diff) == 0
                : !again.context);
    plankey_diff_free(diff);
    pk_pin_release(&again);
    pk_buffer_free(text);
}

static void compare_with_others(const plankey_plan *plan) {
    static plankey_context *small;
    static plankey_plan *other;
    plankey_key key;
    plankey_diff *diff = NULL;
    pk_buffer times = {0};
    pk_moves moves;
    if (!small) {
        REQUIRE_OK(plankey_context_new(&small));
        fill_small_context(small, 0, 0);
        REQUIRE_OK(plankey_context_key(small, &key));
        REQUIRE_OK(plankey_plan_new(&other));
        plankey_plan_add_table(other, "sparse.users", 2, "table_wise", "fused", NULL);
        plankey_plan_add_shard(other, 1, &(plankey_shard){.size = {1000, 64}});
    }
    plankey_status verdict = pk_plan_check_estimates(plan, small);
    REQUIRE(verdict == PLANKEY_OK || verdict == PLANKEY_UNFIT);
    REQUIRE_OK(pk_plan_rank_times(plan, small, &times));
    if (pk_diff_plans(other, plan, &diff, &moves) == PLANKEY_OK) {
        REQUIRE(is_inert(plankey_diff_text(diff)) && moves.bytes >= 0);
    }
    plankey_diff_free(diff);
    pk_buffer_free(&times);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pk_buffer value = {0};
    pk_buffer text = {0};
    plankey_pin pin = {0};
    pk_buffer_append(&value, data, size);
    if (pk_file_to_msgpack(&value, PK_FILE_ANY, true) == PLANKEY_OK &&
        pk_pin_parse(&pin, pk_buffer_span(&value)) == PLANKEY_OK) {
        print_plan_json(&text, pin.plan, size % 2 ? PK_JSON : PK_JSON_STRICT);
        require_same_plan(pin.plan, &text);
        if (pin.context) {
            REQUIRE_OK(pk_pin_print(&text, pin.plan, pin.context, pin.has_key ? &pin.key : NULL));
            require_same_plan(pin.plan, &text);
        }
        compare_with_others(pin.plan);
    } else {
        REQUIRE(is_inert(plankey_error_message()));
    }
    pk_pin_release(&pin);
    pk_buffer_free(&value);
    return 0;
}
