#include "tensor/unsaved.h"

#include "diff/diff.h"

/* The longest path that leads to the name decides. */
static bool is_covered(pk_span covers, pk_span name) {
    static const pk_span yes = {"\xc3", 1};
    bool covered = false;
    size_t longest = 0;
    for (pk_cursor cursor = pk_cursor_open(covers); cursor.left;) {
        pk_span path = pk_cursor_next(&cursor);
        pk_span answer = pk_cursor_next(&cursor);
        if (pk_encoded_string(path, &path) && path.size >= longest && path.size < name.size &&
            (!path.size || name.data[path.size] == '.') &&
            pk_span_equal(path, (pk_span){name.data, path.size})) {
            longest = path.size;
            covered = pk_span_equal(answer, yes);
        }
    }
    return covered;
}

/* What differs by rank says nothing about a job on another number of ranks. */
static bool differ_in_ranks(const pk_span entries[2]) {
    pk_span a = pk_encoded_field(entries[0], "ranks");
    pk_span b = pk_encoded_field(entries[1], "ranks");
    return a.size && b.size && !pk_span_equal(a, b);
}

void pk_write_comparable(plankey_writer *out, pk_span part, pk_span other) {
    pk_span key;
    pk_span entries[2];
    pk_span covers[] = {pk_encoded_field(part, "covers"), pk_encoded_field(other, "covers")};
    pk_merge merge =
        pk_merge_open(pk_encoded_field(part, "tensors"), pk_encoded_field(other, "tensors"));
    plankey_write_map(out);
    while (merge.maps && pk_merge_next(&merge, &key, entries)) {
        if (entries[0].size && pk_encoded_string(key, &key) && is_covered(covers[0], key) &&
            is_covered(covers[1], key) && !differ_in_ranks(entries)) {
            pk_write_span(out, key);
            plankey_write_msgpack(out, entries[0].data, entries[0].size);
        }
    }
    plankey_write_end(out);
}
