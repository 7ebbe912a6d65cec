/* Exported fingerprints. What is accepted survives another export, and finishes the same way. */
#include <plankey/tensor.h>

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition) {
        abort();
    }
}

static void check_round_trip(const plankey_fingerprint *merged) {
    char hex[2][PLANKEY_HEX_SIZE];
    plankey_fingerprint *copy = NULL;
    plankey_bytes *part = NULL;
    plankey_bytes *tensors = NULL;
    require(plankey_fingerprint_new(1, &copy) == PLANKEY_OK);
    require(plankey_fingerprint_export(merged, &part) == PLANKEY_OK);
    require(plankey_fingerprint_merge(copy, plankey_bytes_data(part), plankey_bytes_size(part)) ==
            PLANKEY_OK);
    plankey_status status = plankey_fingerprint_finish(merged, hex[0], &tensors);
    require(plankey_fingerprint_finish(copy, hex[1], NULL) == status);
    if (status == PLANKEY_OK) {
        require(strcmp(hex[0], hex[1]) == 0);
        require(plankey_value_check(plankey_bytes_data(tensors), plankey_bytes_size(tensors)) ==
                PLANKEY_OK);
    }
    plankey_bytes_free(tensors);
    plankey_bytes_free(part);
    plankey_fingerprint_free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    plankey_fingerprint *merged = NULL;
    require(plankey_fingerprint_new(0, &merged) == PLANKEY_OK);
    if (plankey_fingerprint_merge(merged, data, size) == PLANKEY_OK) {
        check_round_trip(merged);
    }
    plankey_fingerprint_free(merged);
    return 0;
}
