#include "support/suite.h"

#include <stdio.h>
#include <stdlib.h>

const char *scratch_directory(void) {
    static char paths[8][256];
    static size_t used;
    char *path = paths[used++ % 8];
    const char *root = getenv("TESTS_SCRATCH");
    snprintf(path, sizeof paths[0], "%s/XXXXXX", root ? root : "/tmp");
    if (!mkdtemp(path)) {
        abort();
    }
    return path;
}

uint64_t next_random(uint64_t *state) {
    *state ^= *state >> 12;
    *state ^= *state << 25;
    *state ^= *state >> 27;
    return *state * 0x2545f4914f6cdd1dU;
}
