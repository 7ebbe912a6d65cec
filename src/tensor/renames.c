/* Two names are a pair if each side lacks the other's, and their entries are equal.
 *
 * Many tensors may be equal, as all the biases of a new model are. Among those, a pattern that some
 * tensor without a twin follows comes first, and then the names that differ least. */
#include "tensor/renames.h"

#include "base/text.h"
#include "diff/diff.h"
#include "key/hash.h"

#include <ctype.h>

enum {
    MOST_STEPS = 32,  /* of a name; the last takes all the rest */
    REACH = 16,       /* how far among equal tensors a partner is looked for */
    FEW_ELEMENTS = 16 /* fewer may be equal by chance, so their names must have a step in common */
};

/* A name that only one side has. */
typedef struct lone {
    pk_span name, entry;
    size_t side, place;
} lone;

typedef struct pair {
    const lone *sides[2];
    uint64_t pattern;
    size_t edits;
    bool proven;
} pair;

static int by_size(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static int from_the_end(pk_span a, pk_span b, bool digits_only) {
    for (;; a.size--, b.size--) {
        while (digits_only && a.size && !isdigit((unsigned char)a.data[a.size - 1])) {
            a.size--;
        }
        while (digits_only && b.size && !isdigit((unsigned char)b.data[b.size - 1])) {
            b.size--;
        }
        if (!a.size || !b.size) {
            return by_size(a.size, b.size);
        }
        if (a.data[a.size - 1] != b.data[b.size - 1]) {
            return by_size((uint8_t)a.data[a.size - 1], (uint8_t)b.data[b.size - 1]);
        }
    }
}

/* Brings partners near: most renames keep the numbers of layers, and the ends of names. */
static int by_likeness(const void *first, const void *second) {
    const lone *a = first;
    const lone *b = second;
    int order = pk_span_compare(a->entry, b->entry);
    order = order ? order : from_the_end(a->name, b->name, true);
    return order ? order : from_the_end(a->name, b->name, false);
}

static int by_pattern(const void *first, const void *second) {
    const pair *a = first;
    const pair *b = second;
    int order = by_size(a->pattern, b->pattern);
    order = order ? order : (int)b->proven - (int)a->proven;
    order = order ? order : by_size(a->sides[0]->place, b->sides[0]->place);
    return order ? order : by_size(a->sides[1]->place, b->sides[1]->place);
}

static int by_merit(const void *first, const void *second) {
    const pair *a = first;
    const pair *b = second;
    int order = (int)b->proven - (int)a->proven;
    order = order ? order : by_size(a->edits, b->edits);
    return order ? order : by_pattern(a, b);
}

static size_t split(pk_span name, pk_span steps[MOST_STEPS]) {
    size_t count = 0;
    for (const char *dot = NULL;
         count + 1 < MOST_STEPS && (dot = memchr(name.data, '.', name.size));) {
        steps[count] = (pk_span){name.data, (size_t)(dot - name.data)};
        name = (pk_span){dot + 1, name.size - steps[count++].size - 1};
    }
    steps[count] = name;
    return count + 1;
}

static void add_step(pk_buffer *pattern, pk_span step) {
    pk_buffer_puts(pattern, pattern->size ? "." : "");
    pk_buffer_append(pattern, step.data, step.size);
}

/* Writes both names with a * for each run of steps that they share, as many as can be. Returns how
 * many steps they share, and sets *edits to how many they do not. */
static size_t align(const lone *const sides[2], pk_buffer patterns[2], size_t *edits) {
    pk_span a[MOST_STEPS];
    pk_span b[MOST_STEPS];
    uint8_t shared[MOST_STEPS + 1][MOST_STEPS + 1] = {{0}}; /* by the steps from i and from j on */
    size_t rows = split(sides[0]->name, a);
    size_t columns = split(sides[1]->name, b);
    for (size_t i = rows; i--;) {
        for (size_t j = columns; j--;) {
            uint8_t most =
                shared[i + 1][j] > shared[i][j + 1] ? shared[i + 1][j] : shared[i][j + 1];
            shared[i][j] = pk_span_equal(a[i], b[j]) ? (uint8_t)(shared[i + 1][j + 1] + 1) : most;
        }
    }
    patterns[0].size = patterns[1].size = 0;
    bool in_run = false;
    for (size_t i = 0, j = 0; i < rows || j < columns;) {
        bool same = i < rows && j < columns && pk_span_equal(a[i], b[j]);
        if (same && !in_run) {
            add_step(&patterns[0], pk_span_of("*"));
            add_step(&patterns[1], pk_span_of("*"));
        }
        in_run = same;
        if (same) {
            i++;
            j++;
        } else if (j == columns || (i < rows && shared[i + 1][j] >= shared[i][j + 1])) {
            add_step(&patterns[0], a[i++]);
        } else {
            add_step(&patterns[1], b[j++]);
        }
    }
    *edits = rows + columns - (2 * (size_t)shared[0][0]);
    return shared[0][0];
}

/* A value has no shape, and counts as one element. */
static bool is_small(pk_span entry) {
    uint64_t elements = 1;
    for (pk_cursor shape = pk_cursor_open(pk_encoded_field(entry, "shape")); shape.left;) {
        pk_span encoded = pk_cursor_next(&shape);
        /* A small number is its own first byte, and any other starts with a higher one. */
        elements = pk_smaller(elements * (uint8_t)encoded.data[0], FEW_ELEMENTS);
    }
    return elements < FEW_ELEMENTS;
}

static void list_lone(pk_span a, pk_span b, pk_buffer *lones, pk_buffer *paired) {
    pk_span key;
    pk_span entries[2];
    for (pk_merge merge = pk_merge_open(a, b); pk_merge_next(&merge, &key, entries);) {
        lone one = {.side = !entries[0].size, .place = PK_LENGTH(paired, bool)};
        pk_buffer_append(paired, &(bool){false}, sizeof(bool));
        if (!entries[1 - one.side].size && pk_encoded_string(key, &one.name)) {
            one.entry = entries[one.side];
            pk_buffer_append(lones, &one, sizeof one);
        }
    }
    pk_buffer_sort(lones, sizeof(lone), by_likeness);
}

/* Adds the pairs that `count` names with equal entries might make. */
static void propose(const lone *equal, size_t count, pk_buffer patterns[2], pk_buffer *pairs) {
    bool small = is_small(equal->entry);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; j < pk_smaller(count, i + REACH); j++) {
            pair made = {.proven = count == 2};
            made.sides[equal[i].side] = &equal[i];
            made.sides[equal[j].side] = &equal[j];
            if (equal[i].side != equal[j].side &&
                (align(made.sides, patterns, &made.edits) || !small)) {
                made.pattern = XXH3_64bits(patterns[0].data, patterns[0].size);
                made.pattern =
                    XXH3_64bits_withSeed(patterns[1].data, patterns[1].size, made.pattern);
                pk_buffer_append(pairs, &made, sizeof made);
            }
        }
    }
}

/* Keeps the best pairs that share no name, with those of one pattern together. */
static void choose(pk_buffer *pairs, bool *paired) {
    pair *all = PK_ITEMS(pairs, pair);
    size_t kept = 0;
    pk_buffer_sort(pairs, sizeof(pair), by_pattern);
    for (size_t i = 1; i < PK_LENGTH(pairs, pair); i++) {
        all[i].proven |= all[i].pattern == all[i - 1].pattern && all[i - 1].proven;
    }
    pk_buffer_sort(pairs, sizeof(pair), by_merit);
    for (size_t i = 0; i < PK_LENGTH(pairs, pair); i++) {
        if (!paired[all[i].sides[0]->place] && !paired[all[i].sides[1]->place]) {
            paired[all[i].sides[0]->place] = paired[all[i].sides[1]->place] = true;
            all[kept++] = all[i];
        }
    }
    pairs->size = kept * sizeof(pair);
}

static void report(const pair *pairs, size_t count, pk_buffer patterns[2], pk_renames *out) {
    for (size_t i = 0, first = 0; i < count; i++) {
        pk_span shown[] = {pairs[i].sides[0]->name, pairs[i].sides[1]->name};
        pk_buffer_append(&out->names, shown, sizeof shown);
        if (i + 1 < count && pairs[i + 1].pattern == pairs[i].pattern) {
            continue;
        }
        if (i > first) {
            align(pairs[i].sides, patterns, &(size_t){0});
            shown[0] = pk_buffer_span(&patterns[0]);
            shown[1] = pk_buffer_span(&patterns[1]);
            pk_buffer_printf(&out->text, "%zu are equal under other names: ", i + 1 - first);
        } else {
            pk_buffer_puts(&out->text, "1 is equal under another name: ");
        }
        pk_text_escape(&out->text, shown[0]);
        pk_buffer_puts(&out->text, " -> ");
        pk_text_escape(&out->text, shown[1]);
        pk_buffer_puts(&out->text, "\n");
        first = i + 1;
    }
}

plankey_status pk_renames_find(pk_span a, pk_span b, pk_renames *out) {
    pk_buffer lones = {0};
    pk_buffer pairs = {0};
    pk_buffer patterns[2] = {{0}, {0}};
    *out = (pk_renames){0};
    list_lone(a, b, &lones, &out->paired);
    const lone *all = PK_ITEMS(&lones, lone);
    for (size_t i = 0, first = 0; i < PK_LENGTH(&lones, lone); i++) {
        if (i + 1 == PK_LENGTH(&lones, lone) || !pk_span_equal(all[i].entry, all[i + 1].entry)) {
            propose(&all[first], i + 1 - first, patterns, &pairs);
            first = i + 1;
        }
    }
    if (!out->paired.failed) {
        choose(&pairs, PK_ITEMS(&out->paired, bool));
        report(PK_ITEMS(&pairs, pair), PK_LENGTH(&pairs, pair), patterns, out);
    }
    bool failed = lones.failed || pairs.failed || patterns[0].failed || patterns[1].failed ||
                  out->names.failed || out->paired.failed || out->text.failed;
    pk_buffer_free(&lones);
    pk_buffer_free(&pairs);
    pk_buffer_free(&patterns[0]);
    pk_buffer_free(&patterns[1]);
    return failed ? pk_no_memory() : PLANKEY_OK;
}

void pk_renames_free(pk_renames *renames) {
    pk_buffer_free(&renames->names);
    pk_buffer_free(&renames->paired);
    pk_buffer_free(&renames->text);
}
