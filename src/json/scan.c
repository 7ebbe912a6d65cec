#include "json/scan.h"

#include <plankey/context.h>

static bool in_word(char c) {
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '-' ||
           c == '+' || c == '.';
}

static void scan_string(pk_json_scanner *self) {
    size_t start = self->at;
    while (self->at < self->text.size && self->text.data[self->at] != '"') {
        self->at += self->text.data[self->at] == '\\' ? 2 : 1;
    }
    if (self->wants_key && self->at < self->text.size) {
        self->steps[self->depth - 1].field = (pk_span){self->text.data + start, self->at - start};
    }
    self->wants_key = false;
    self->at++;
}

/* Whether this item is one too many for the tables or the ranks of a context or plan. */
static bool one_too_many(const pk_path *item) {
    static const char *const lists[] = {"tables", "topology.devices", "reservation.available"};
    _Static_assert(PLANKEY_MAX_TABLES == PLANKEY_MAX_RANKS, "one limit serves all three");
    if (item->index != PLANKEY_MAX_TABLES) {
        return false;
    }
    pk_buffer path = {0};
    bool found = false;
    pk_path_format(&path, item->parent);
    for (size_t i = 0; i < PK_COUNT(lists); i++) {
        found = found || strcmp(pk_buffer_string(&path), lists[i]) == 0;
    }
    pk_buffer_free(&path);
    return found;
}

pk_span pk_json_next_word(pk_json_scanner *self) {
    while (self->at < self->text.size && self->depth <= self->max_depth && !self->too_long) {
        const char *start = self->text.data + self->at++;
        if (in_word(*start)) {
            while (self->at < self->text.size && in_word(self->text.data[self->at])) {
                self->at++;
            }
            return (pk_span){start, (size_t)(self->text.data + self->at - start)};
        }
        if (*start == '"') {
            scan_string(self);
        } else if (*start == '{' || *start == '[') {
            const pk_path *parent = self->depth ? &self->steps[self->depth - 1] : NULL;
            self->steps[self->depth] = (pk_path){.parent = parent};
            self->wants_key = self->in_object[self->depth++] = *start == '{';
        } else if (self->depth && (*start == '}' || *start == ']')) {
            self->depth--;
            self->wants_key = false;
        } else if (self->depth && *start == ',') {
            pk_path *step = &self->steps[self->depth - 1];
            *step = (pk_path){.parent = step->parent, .index = step->index + 1};
            self->wants_key = self->in_object[self->depth - 1];
            self->too_long = self->counts_limited && one_too_many(step);
        }
    }
    return (pk_span){"", 0};
}

const pk_path *pk_json_scanned_path(const pk_json_scanner *self) {
    if (self->depth == 0) {
        return NULL;
    }
    const pk_path *last = &self->steps[self->depth - 1];
    bool between_fields = self->in_object[self->depth - 1] && !last->field.data;
    return between_fields || self->depth > self->max_depth ? last->parent : last;
}
