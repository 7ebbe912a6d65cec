/* The command's JSON reader: what it reads, printed, must read back the same. */
#include "diff/render.h"
#include "fuzz/fuzz.h"
#include "json/parse.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pk_buffer value = {0};
    pk_buffer again = {0};
    pk_buffer_append(&value, data, size);
    if (pk_json_to_msgpack(&value, false) == PLANKEY_OK) {
        REQUIRE_OK(plankey_value_check(value.data, value.size));
        pk_render_encoded(&again, pk_buffer_span(&value), PK_JSON);
        REQUIRE(is_inert(pk_buffer_string(&again)));
        REQUIRE_OK(pk_json_to_msgpack(&again, false));
        REQUIRE(pk_span_equal(pk_buffer_span(&value), pk_buffer_span(&again)));
    } else {
        REQUIRE(is_inert(plankey_error_message()));
    }
    pk_buffer_free(&value);
    pk_buffer_free(&again);
    return 0;
}
