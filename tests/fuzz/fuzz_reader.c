/* The public reader on any bytes: it agrees with msgpack-c, and no order of calls leaves the data.
 */
#include "canon/writer.h"
#include "fuzz/fuzz.h"
#include "support/copy.h"

static void compare_with_msgpack_c(const uint8_t *data, size_t size) {
    plankey_writer writers[2] = {0};
    pk_span values[2];
    plankey_reader reader;
    plankey_reader_init(&reader, data, size);
    copy_value(&reader, &writers[0]);
    plankey_write_msgpack(&writers[1], data, size);
    bool copied = plankey_reader_status(&reader) == PLANKEY_OK &&
                  pk_writer_span(&writers[0], &values[0]) == PLANKEY_OK;
    REQUIRE(copied == (pk_writer_span(&writers[1], &values[1]) == PLANKEY_OK));
    REQUIRE(!copied || pk_span_equal(values[0], values[1]));
    pk_writer_release(&writers[0]);
    pk_writer_release(&writers[1]);
}

/* Returns the bytes that the read gave, if any. */
static pk_span read_somehow(plankey_reader *reader, unsigned choice) {
    pk_span got = {"", 0};
    bool negative = false;
    if (choice == 0) {
        plankey_read_field(reader, "a");
    } else if (choice == 1) {
        plankey_read_float(reader);
    } else if (choice == 2) {
        plankey_read_array(reader);
    } else if (choice == 3) {
        plankey_read_map(reader);
    } else if (choice == 4) {
        got.data = plankey_read_record(reader, &got.size);
    } else if (choice == 5) {
        got.data = plankey_read_string(reader, &got.size);
    } else if (choice == 6) {
        got.data = (const char *)plankey_read_bigint(reader, &negative, &got.size);
    } else {
        got.data = (const char *)plankey_read_msgpack(reader, &got.size);
    }
    return got;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    plankey_reader reader;
    compare_with_msgpack_c(data, size);
    plankey_reader_init(&reader, data, size);
    for (size_t i = 0; i < size && i < 256; i++) {
        plankey_reader attempt = reader;
        pk_span got = read_somehow(&attempt, (unsigned)(data[size - 1 - i] + i) % 8);
        size_t offset = (uintptr_t)got.data - (uintptr_t)data;
        REQUIRE(!got.size || (offset < size && got.size <= size - offset));
        if (plankey_reader_status(&attempt) == PLANKEY_OK) {
            reader = attempt;
        } else {
            REQUIRE(!got.size && is_inert(plankey_error_message()));
        }
    }
    return 0;
}
