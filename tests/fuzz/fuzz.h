/* What the fuzz targets share. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "base/buffer.h"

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

/* Whether the text has no control character but the newline. */
static inline bool is_inert(const char *text) {
    while ((uint8_t)*text >= 0x20 || *text == '\n') {
        text++;
    }
    return !*text;
}

#endif
