#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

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

void pk_buffer_clear(pk_buffer *buffer) {
    buffer->size = 0;
    buffer->failed = false;
}

void pk_buffer_free(pk_buffer *buffer) {
    free(buffer->data);
    *buffer = (pk_buffer){0};
}
