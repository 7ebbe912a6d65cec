/* Safetensors headers. One that is accepted lays its tensors end to end, each at its own size. */
#include "model/safetensors.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_tensors(const pk_safetensors *header) {
    uint64_t end = 0;
    for (size_t i = 0; i < PK_LENGTH(&header->tensors, pk_safetensor); i++) {
        const pk_safetensor *tensor = &PK_ITEMS(&header->tensors, pk_safetensor)[i];
        pk_layout layout;
        if (pk_safetensor_layout(tensor, &layout) != PLANKEY_OK || tensor->start != end) {
            abort();
        }
        end += layout.bytes;
    }
    if (end != header->data_size) {
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pk_safetensors header;
    size_t claimed = 0;
    if (size >= PK_SAFETENSORS_PREFIX) {
        pk_safetensors_header_size(data, &claimed);
    }
    /* The whole input is the JSON, since a length in front would spoil most mutations. */
    if (pk_safetensors_parse(&header, (pk_span){(const char *)data, size}) == PLANKEY_OK) {
        check_tensors(&header);
    }
    pk_safetensors_free(&header);
    return 0;
}
