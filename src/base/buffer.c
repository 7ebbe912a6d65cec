#include "base/buffer.h"

#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct plankey_bytes {
    uint8_t *data;
    size_t size;
    void *block; /* taken from a buffer; NULL when the data follows this struct */
};

int pk_span_compare(pk_span a, pk_span b) {
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

bool pk_buffer_grow(pk_buffer *buffer, size_t extra) {
    if (buffer->failed || extra > SIZE_MAX / 2 - buffer->size) {
        buffer->failed = true;
        return false;
    }
    size_t needed = buffer->size + extra;
    if (needed <= buffer->capacity) {
        return true;
    }
    size_t capacity = buffer->capacity + (buffer->capacity / 2) + 256;
    if (capacity < needed) {
        capacity = needed;
    }
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void pk_buffer_puts(pk_buffer *buffer, const char *text) {
    pk_buffer_append(buffer, text, strlen(text));
}

void pk_buffer_printf(pk_buffer *buffer, const char *format, ...) {
    size_t room = 128;
    while (pk_buffer_grow(buffer, room)) {
        va_list arguments;
        va_start(arguments, format);
        int size = vsnprintf((char *)buffer->data + buffer->size, room, format, arguments);
        va_end(arguments);
        if (size < 0) {
            buffer->failed = true;
        } else if ((size_t)size < room) {
            buffer->size += (size_t)size;
            return;
        }
        room = (size_t)size + 1;
    }
}

void pk_buffer_sort(pk_buffer *buffer, size_t item_size,
                    int (*compare)(const void *, const void *)) {
    if (buffer->size) {
        qsort(buffer->data, buffer->size / item_size, item_size, compare);
    }
}

const char *pk_buffer_string(pk_buffer *buffer) {
    if (!pk_buffer_append(buffer, "", 1)) {
        return "";
    }
    buffer->size--;
    return (const char *)buffer->data;
}

plankey_status pk_buffer_status(const pk_buffer *buffer) {
    return buffer->failed ? pk_no_memory() : PLANKEY_OK;
}

void pk_buffer_clear(pk_buffer *buffer) {
    buffer->size = 0;
    buffer->failed = false;
}

void pk_buffer_free(pk_buffer *buffer) {
    free(buffer->data);
    *buffer = (pk_buffer){0};
}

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
    return bytes->data;
}

size_t plankey_bytes_size(const plankey_bytes *bytes) {
    return bytes->size;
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
