/* Plans: reading, writing back, checking and showing. */
#include "cli/plan_view.h"
#include "fuzz/fuzz.h"
#include "plan/boxes.h"
#include "support/small.h"
#include "json/plan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static plankey_context *limits;
    plankey_plan *plans[2] = {0};
    plankey_bytes *bytes[2] = {0};
    plankey_memory used[40] = {0};
    pk_buffer text = {0};
    if (!limits) {
        REQUIRE_OK(plankey_context_new(&limits));
        fill_small_context(limits, 0, 0);
    }
    REQUIRE_OK(plankey_plan_new(&plans[0]));
    (void)pk_plan_read_encoded(plans[0], (pk_span){(const char *)data, size});
    plankey_plan_free(plans[0]);
    if (plankey_plan_decode(data, size, &plans[0]) != PLANKEY_OK) {
        return 0;
    }
    REQUIRE_OK(plankey_plan_encode(plans[0], &bytes[0]));
    pk_span encoded = pk_bytes_span(bytes[0]);
    REQUIRE_OK(plankey_value_check(encoded.data, encoded.size));
    REQUIRE_OK(plankey_plan_decode(encoded.data, encoded.size, &plans[1]));
    REQUIRE_OK(plankey_plan_encode(plans[1], &bytes[1]));
    REQUIRE(pk_span_equal(encoded, pk_bytes_span(bytes[1])));

    plankey_plan *quick = NULL;
    plankey_bytes *again = NULL;
    REQUIRE_OK(plankey_plan_new(&quick));
    REQUIRE_OK(pk_plan_read_encoded(quick, encoded));
    REQUIRE_OK(plankey_plan_encode(quick, &again));
    REQUIRE(pk_span_equal(encoded, pk_bytes_span(again)));
    plankey_bytes_free(again);
    plankey_plan_free(quick);

    plankey_status verdict = plankey_plan_check(plans[0], limits);
    pk_plan_rank_usage(plans[0], used, PK_COUNT(used));
    REQUIRE(verdict == PLANKEY_UNFIT ||
            (verdict == PLANKEY_OK && used[0].hbm <= SMALL_AVAILABLE_HBM && used[2].hbm == 0));
    print_plan_json(&text, plans[0], PK_JSON_STRICT);
    if (pk_plan_is_general(plans[0])) {
        pk_view_general(&text, plans[0], size % 3 ? &plans[0]->usage : NULL, size % 2);
    }
    pk_view_tables(&text, plans[0], size % 2);
    pk_view_ranks(&text, &(pk_rank_memory){.count = PK_COUNT(used), .used = used}, size % 2);
    REQUIRE(is_inert(pk_buffer_string(&text)));
    pk_buffer_free(&text);
    for (size_t i = 0; i < 2; i++) {
        plankey_bytes_free(bytes[i]);
        plankey_plan_free(plans[i]);
    }
    return 0;
}
