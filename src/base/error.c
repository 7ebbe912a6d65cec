#include "base/error.h"

#include "base/secrets.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local pk_error last;

const char *plankey_version(void) {
    return PLANKEY_VERSION;
}

const char *plankey_status_name(plankey_status status) {
    static const char *const names[] = {"ok",    "miss",      "exists",      "invalid", "unfit",
                                        "store", "no memory", "interrupted", "failed"};
    return (size_t)status < PK_COUNT(names) ? names[status] : "unknown";
}

const char *plankey_error_message(void) {
    return last.message;
}

const char *plankey_error_path(void) {
    return last.path;
}

plankey_status plankey_error_set(plankey_status status, const char *message) {
    return pk_fail(status, "%s", message ? message : "");
}

static bool is_identifier(pk_span name) {
    for (size_t i = 0; i < name.size; i++) {
        char c = name.data[i];
        bool letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
        if (!letter && (i == 0 || c < '0' || c > '9')) {
            return false;
        }
    }
    return name.size > 0;
}

void pk_path_step(pk_buffer *out, const pk_path *path, bool follows) {
    if (!path->field.data) {
        pk_buffer_printf(out, "[%zu]", path->index);
    } else if (is_identifier(path->field)) {
        pk_buffer_puts(out, follows ? "." : "");
        pk_buffer_append(out, path->field.data, path->field.size);
    } else {
        pk_buffer_puts(out, "[");
        pk_text_quote(out, path->field);
        pk_buffer_puts(out, "]");
    }
}

void pk_path_format(pk_buffer *out, const pk_path *path) {
    if (path) {
        pk_path_format(out, path->parent);
        pk_path_step(out, path, path->parent);
    }
}

/* Neither argument may point into `last`. */
static void store(pk_span place, const char *cause) {
    if (pk_text_escape_into(last.path, sizeof last.path - 3, place) < place.size) {
        memcpy(last.path + strlen(last.path), "...", 4);
    }
    size_t used = 0;
    if (place.size) {
        pk_mask_message(last.path, sizeof last.path);
        used = (size_t)snprintf(last.message, sizeof last.message, "%s: ", last.path);
    }
    last.cause_at = used;
    pk_text_escape_into(last.message + used, sizeof last.message - used, pk_span_of(cause));
    pk_mask_message(last.message + used, sizeof last.message - used);
}

#define FORMAT_INTO(text, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        (void)vsnprintf(text, sizeof(text), format, arguments);                                    \
        va_end(arguments);                                                                         \
    } while (0)

void pk_error_format(const pk_path *path, const char *format, ...) {
    char cause[sizeof last.message];
    pk_buffer place = {0};
    FORMAT_INTO(cause, format);
    pk_path_format(&place, path);
    store(pk_buffer_span(&place), cause);
    pk_buffer_free(&place);
}

void pk_error_format_at_byte(size_t offset, const char *format, ...) {
    char cause[sizeof last.message];
    char place[32];
    FORMAT_INTO(cause, format);
    (void)snprintf(place, sizeof place, "byte %zu", offset);
    store(pk_span_of(place), cause);
}

void pk_error_format_errno(int code, const char *format, ...) {
    char action[sizeof last.message - 160];
    char reason[128] = "";
    FORMAT_INTO(action, format);
    /* GNU's strerror_r may return a constant string and leave `reason` alone. */
#ifdef __GLIBC__
    const char *text = strerror_r(code, reason, sizeof reason);
#else
    const char *text = strerror_r(code, reason, sizeof reason) == 0 ? reason : "unknown error";
#endif
    pk_error_format(NULL, "%s: %s", action, text);
}

void pk_error_nest(const pk_path *outer) {
    pk_error inner = last;
    size_t size = strlen(inner.path);
    pk_buffer place = {0};
    pk_path_format(&place, outer);
    pk_buffer_puts(&place, place.size && size && inner.path[0] != '[' ? "." : "");
    pk_buffer_puts(&place, inner.path);
    store(pk_buffer_span(&place), inner.message + inner.cause_at);
    pk_buffer_free(&place);
}

void pk_error_prefix(const char *prefix) {
    pk_error inner = last;
    pk_error_format(NULL, "%.300s: %s", prefix, inner.message);
    memcpy(last.path, inner.path, sizeof last.path);
}

bool pk_error_keep(pk_error *sticky, plankey_status status) {
    if (status != PLANKEY_OK && sticky->status == PLANKEY_OK) {
        *sticky = last;
        sticky->status = status;
    }
    return sticky->status == PLANKEY_OK;
}

plankey_status pk_error_raise(const pk_error *sticky) {
    if (sticky->status != PLANKEY_OK) {
        last = *sticky;
    }
    return sticky->status;
}

plankey_status pk_buffer_status(const pk_buffer *buffer) {
    return buffer->failed ? pk_no_memory() : PLANKEY_OK;
}

plankey_status pk_sized_copy(void *out, size_t size, const void *in, const char *type) {
    size_t given = 0;
    memset(out, 0, size);
    if (!in) {
        return PLANKEY_OK;
    }
    memcpy(&given, in, sizeof given);
    if (given < sizeof given || given > 4096) {
        return pk_invalid(NULL, "set the `size` field to sizeof(%s)", type);
    }
    for (size_t i = size; i < given; i++) {
        if (((const uint8_t *)in)[i]) {
            return pk_invalid(NULL, "%s sets a field that plankey %s lacks", type, PLANKEY_VERSION);
        }
    }
    memcpy(out, in, given < size ? given : size);
    return PLANKEY_OK;
}
