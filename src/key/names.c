#include "key/names.h"

#include "base/error.h"
#include "key/hash.h"

#include <stdlib.h>

pk_span pk_names_get(const pk_names *names, size_t index) {
    const size_t *ends = PK_ITEMS(&names->ends, const size_t);
    size_t start = index ? ends[index - 1] + 1 : 0;
    return (pk_span){pk_buffer_span(&names->text).data + start, ends[index] - start};
}

/* The slot that holds the name, or the empty one where it belongs. */
static size_t *slot_of(const pk_names *names, pk_span name) {
    size_t at = (size_t)XXH3_64bits(name.data, name.size);
    for (;; at++) {
        size_t *slot = &names->slots[at & (names->slot_count - 1)];
        if (!*slot || pk_span_equal(pk_names_get(names, *slot - 1), name)) {
            return slot;
        }
    }
}

size_t pk_names_find(const pk_names *names, pk_span name) {
    return names->slot_count ? *slot_of(names, name) - 1 : PK_NOT_FOUND;
}

plankey_status pk_names_add(pk_names *names, pk_span name) {
    size_t count = pk_names_count(names);
    if (2 * count >= names->slot_count) {
        size_t slot_count = names->slot_count ? 2 * names->slot_count : 32;
        size_t *slots = calloc(slot_count, sizeof *slots);
        if (!slots) {
            return pk_no_memory();
        }
        free(names->slots);
        names->slots = slots;
        names->slot_count = slot_count;
        for (size_t i = 0; i < count; i++) {
            *slot_of(names, pk_names_get(names, i)) = i + 1;
        }
    }
    size_t *slot = slot_of(names, name);
    if (*slot) {
        return PLANKEY_EXISTS;
    }
    if (!pk_buffer_append(&names->text, name.data, name.size) ||
        !pk_buffer_append(&names->ends, &names->text.size, sizeof(size_t)) ||
        !pk_buffer_append(&names->text, "", 1)) {
        return pk_no_memory();
    }
    *slot = count + 1;
    return PLANKEY_OK;
}

void pk_names_free(pk_names *names) {
    pk_buffer_free(&names->text);
    pk_buffer_free(&names->ends);
    free(names->slots);
    *names = (pk_names){0};
}

static int by_bytes(const void *a, const void *b) {
    return pk_span_compare(*(const pk_span *)a, *(const pk_span *)b);
}

void pk_names_sorted(const pk_names *names, pk_buffer *out) {
    for (size_t i = 0; i < pk_names_count(names); i++) {
        pk_span name = pk_names_get(names, i);
        pk_buffer_append(out, &name, sizeof name);
    }
    pk_buffer_sort(out, sizeof(pk_span), by_bytes);
}
