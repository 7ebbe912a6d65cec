/* One or two msgpack values in a row: the reader, the writer and the diff. */
#include "base/secrets.h"
#include "canon/reader.h"
#include "fuzz/fuzz.h"

static bool canonicalise(plankey_writer *writer, pk_span input, pk_span *out) {
    plankey_write_msgpack(writer, input.data, input.size);
    bool valid = pk_writer_span(writer, out) == PLANKEY_OK;
    REQUIRE(valid ? plankey_value_check(out->data, out->size) == PLANKEY_OK
                  : is_inert(plankey_error_message()));
    REQUIRE((plankey_value_check(input.data, input.size) == PLANKEY_OK) ==
            (valid && pk_span_equal(input, *out)));
    return valid;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    plankey_writer writers[2] = {0};
    pk_span values[2];
    pk_span input = {(const char *)data, size};
    size_t first = size;
    pk_encoded_size(input, &first);
    if (canonicalise(&writers[0], (pk_span){input.data, first}, &values[0]) &&
        canonicalise(&writers[1], (pk_span){input.data + first, size - first}, &values[1]) &&
        !memmem(data, size, PK_HIDDEN, strlen(PK_HIDDEN))) { /* which stands for another string */
        plankey_diff *diff = NULL;
        REQUIRE_OK(plankey_diff_values(data, first, data + first, size - first, &diff));
        REQUIRE((plankey_diff_count(diff) == 0) == pk_span_equal(values[0], values[1]));
        REQUIRE(is_inert(plankey_diff_text(diff)));
        plankey_diff_free(diff);
    }
    pk_writer_release(&writers[0]);
    pk_writer_release(&writers[1]);
    return 0;
}
