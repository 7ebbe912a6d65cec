/* The list of changes, and its text. */
#include "diff/diff.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

/* A name in a path is cut to this many bytes. Every change repeats its path, so one very long name
 * could otherwise make the diff far larger than its inputs. */
enum { MAX_FIELD = 200 };

plankey_status pk_diff_new(plankey_diff **out) {
    *out = calloc(1, sizeof **out);
    if (!*out) {
        return pk_no_memory();
    }
    pk_buffer_append(&(*out)->strings, "", 1);
    return PLANKEY_OK;
}

void plankey_diff_free(plankey_diff *diff) {
    if (diff) {
        pk_buffer_free(&diff->strings);
        pk_buffer_free(&diff->changes);
        pk_buffer_free(&diff->text);
        pk_buffer_free(&diff->path);
        free(diff);
    }
}

size_t pk_diff_enter(plankey_diff *diff, pk_span field) {
    size_t mark = diff->path.size;
    if (field.size > MAX_FIELD) {
        pk_buffer_puts(&diff->path, "[");
        field.size = pk_utf8_valid_prefix((pk_span){field.data, MAX_FIELD});
        pk_text_quote(&diff->path, field);
        pk_buffer_puts(&diff->path, "...]");
    } else {
        pk_path_step(&diff->path, PK_SPAN_FIELD(NULL, field), mark > 0);
    }
    return mark;
}

size_t pk_diff_enter_range(plankey_diff *diff, uint64_t first, uint64_t last) {
    size_t mark = diff->path.size;
    pk_buffer_printf(&diff->path, "[%" PRIu64, first);
    if (last != first) {
        pk_buffer_printf(&diff->path, "..%" PRIu64, last);
    }
    pk_buffer_puts(&diff->path, "]");
    return mark;
}

static size_t keep(plankey_diff *diff, const char *text) {
    size_t start = diff->strings.size;
    return text && pk_buffer_append(&diff->strings, text, strlen(text) + 1) ? start : 0;
}

void pk_diff_add(plankey_diff *diff, const char *a, const char *b) {
    pk_change change = {.path = keep(diff, pk_buffer_string(&diff->path))};
    change.a = keep(diff, a);
    change.b = keep(diff, b);
    pk_buffer_append(&diff->changes, &change, sizeof change);
}

void pk_diff_add_buffers(plankey_diff *diff, pk_buffer texts[2]) {
    pk_diff_add(diff, texts[0].size ? pk_buffer_string(&texts[0]) : NULL,
                texts[1].size ? pk_buffer_string(&texts[1]) : NULL);
    diff->strings.failed |= texts[0].failed || texts[1].failed;
    pk_buffer_free(&texts[0]);
    pk_buffer_free(&texts[1]);
}

void pk_diff_set_effects(plankey_diff *diff, size_t index, const char *effects) {
    if (index < plankey_diff_count(diff)) {
        PK_ITEMS(&diff->changes, pk_change)[index].effects = keep(diff, effects);
    }
}

void pk_diff_line(pk_buffer *out, const plankey_diff *diff, size_t index) {
    const char *path = plankey_diff_path(diff, index);
    const char *a = plankey_diff_a(diff, index);
    const char *b = plankey_diff_b(diff, index);
    pk_buffer_printf(out, "%s: ", path && *path ? path : "the value");
    if (a && b) {
        pk_buffer_printf(out, "%s -> %s", a, b);
    } else if (a || b) {
        pk_buffer_printf(out, "%s %s", a ? "removed" : "added", a ? a : b);
    }
}

void pk_diff_summary(pk_buffer *out, const plankey_diff *diff, size_t named) {
    size_t count = plankey_diff_count(diff);
    for (size_t i = 0; i < count && i < named; i++) {
        pk_buffer_puts(out, i ? "; " : "");
        pk_diff_line(out, diff, i);
    }
    if (count > named) {
        pk_buffer_printf(out, "; and %zu more", count - named);
    }
}

void pk_diff_lines(pk_buffer *out, const plankey_diff *diff, size_t count) {
    for (size_t i = 0; i < count && i < plankey_diff_count(diff); i++) {
        const char *effects = plankey_diff_effects(diff, i);
        pk_diff_line(out, diff, i);
        if (effects) {
            pk_buffer_printf(out, "\n    and %s", effects);
        }
        pk_buffer_puts(out, "\n");
    }
}

plankey_status pk_diff_finish(plankey_diff *diff, plankey_status status, plankey_diff **out) {
    *out = NULL;
    if (status == PLANKEY_OK) {
        pk_diff_lines(&diff->text, diff, SIZE_MAX);
        pk_buffer_string(&diff->text);
        if (diff->strings.failed || diff->changes.failed || diff->text.failed ||
            diff->path.failed) {
            status = pk_no_memory();
        }
    }
    if (status == PLANKEY_OK) {
        *out = diff;
    } else {
        plankey_diff_free(diff);
    }
    return status;
}

const char *plankey_diff_text(const plankey_diff *diff) {
    return diff ? (const char *)diff->text.data : "";
}

size_t plankey_diff_count(const plankey_diff *diff) {
    return diff ? PK_LENGTH(&diff->changes, pk_change) : 0;
}

static pk_change change_at(const plankey_diff *diff, size_t index) {
    return index < plankey_diff_count(diff) ? PK_ITEMS(&diff->changes, pk_change)[index]
                                            : (pk_change){0};
}

static const char *string_at(const plankey_diff *diff, size_t offset) {
    return offset ? (const char *)diff->strings.data + offset : NULL;
}

const char *plankey_diff_path(const plankey_diff *diff, size_t index) {
    return string_at(diff, change_at(diff, index).path);
}

const char *plankey_diff_a(const plankey_diff *diff, size_t index) {
    return string_at(diff, change_at(diff, index).a);
}

const char *plankey_diff_b(const plankey_diff *diff, size_t index) {
    return string_at(diff, change_at(diff, index).b);
}

const char *plankey_diff_effects(const plankey_diff *diff, size_t index) {
    return string_at(diff, change_at(diff, index).effects);
}
