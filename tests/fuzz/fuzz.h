/* What the fuzz targets share. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "json/plan.h"

#include <plankey/plankey.h>

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s: %s\n", #condition, plankey_error_message());                      \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define REQUIRE_OK(call) REQUIRE((call) == PLANKEY_OK)

static inline void print_plan_json(pk_buffer *out, const plankey_plan *plan, pk_notation notation) {
    plankey_writer json = PK_REPORT_WRITER;
    pk_plan_json(&json, plan, notation);
    REQUIRE_OK(pk_report_print(out, &json));
    pk_writer_release(&json);
}

/* Whether the text has no control character but the newline. */
static inline bool is_inert(const char *text) {
    while ((uint8_t)*text >= 0x20 || *text == '\n') {
        text++;
    }
    return !*text;
}

#endif
