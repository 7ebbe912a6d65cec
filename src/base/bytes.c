/* plankey_bytes. */
#include "base/error.h"

#include <stdlib.h>

struct plankey_bytes {
    uint8_t *data;
    size_t size;
    void *block; /* taken from a buffer; NULL when the data follows this struct */
};

plankey_status pk_buffer_to_bytes(pk_buffer *buffer, plankey_bytes **out) {
    *out = NULL;
    plankey_status status = buffer->failed ? pk_no_memory() : plankey_bytes_new(NULL, 0, out);
    if (status == PLANKEY_OK && buffer->data) {
        **out = (plankey_bytes){buffer->data, buffer->size, buffer->data};
        buffer->data = NULL;
    }
    pk_buffer_free(buffer);
    return status;
}

plankey_status plankey_bytes_new(const void *data, size_t size, plankey_bytes **out) {
    PK_NEED_OUT(out);
    plankey_bytes *bytes = size < SIZE_MAX / 2 ? malloc(sizeof *bytes + size) : NULL;
    *out = bytes;
    if (!bytes) {
        return pk_no_memory();
    }
    *bytes = (plankey_bytes){(uint8_t *)(bytes + 1), size, NULL};
    if (data && size) {
        memcpy(bytes->data, data, size);
    }
    return PLANKEY_OK;
}

uint8_t *plankey_bytes_data(const plankey_bytes *bytes) {
    return bytes ? bytes->data : NULL;
}

size_t plankey_bytes_size(const plankey_bytes *bytes) {
    return bytes ? bytes->size : 0;
}

void plankey_bytes_free(plankey_bytes *bytes) {
    if (bytes) {
        free(bytes->block);
        free(bytes);
    }
}

void pk_bytes_point_at(plankey_bytes *bytes, pk_span data) {
    bytes->data = (uint8_t *)data.data;
    bytes->size = data.size;
}

pk_span pk_bytes_span(const plankey_bytes *bytes) {
    return (pk_span){(const char *)bytes->data, bytes->size};
}
