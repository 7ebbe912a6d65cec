#include "cache/slots.h"

#include <stdlib.h>

void plankey_result_free(plankey_result *result) {
    if (result) {
        plankey_bytes_free(result->bytes);
        free(result);
    }
}

const uint8_t *plankey_result_data(const plankey_result *result) {
    return plankey_bytes_data(result->bytes);
}

size_t plankey_result_size(const plankey_result *result) {
    return plankey_bytes_size(result->bytes);
}

plankey_outcome plankey_result_outcome(const plankey_result *result) {
    return result->outcome;
}

double plankey_result_seconds(const plankey_result *result) {
    return result->seconds;
}

plankey_status plankey_result_status(const plankey_result *result) {
    return result->status;
}

const char *plankey_result_reason(const plankey_result *result) {
    return result->reason;
}
