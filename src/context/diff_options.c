#include "context/diff_options.h"

#include "base/text.h"
#include "context/state.h"

#include <inttypes.h>
#include <stdio.h>

void pk_diff_sizes(plankey_diff *diff, const int64_t sizes[2], const bool exact[2]) {
    char texts[2][96];
    for (size_t side = 0; side < 2; side++) {
        uint64_t size = sizes[side] < 0 ? 0 : (uint64_t)sizes[side];
        pk_short_text rounded = pk_format_size(size);
        /* The short form, such as 1.25 GiB, is exact for whole quarters of its unit. Any other
         * exact size is followed by its bytes. */
        bool whole = size < 1024 ||
                     size % (UINT64_C(1) << ((63 - __builtin_clzll(size)) / 10 * 10 - 2)) == 0;
        if (exact[side] && !whole) {
            (void)snprintf(texts[side], sizeof texts[side], "%s (%" PRIu64 " bytes)", rounded.text,
                           size);
        } else {
            (void)snprintf(texts[side], sizeof texts[side], "%s%s", exact[side] ? "" : "about ",
                           rounded.text);
        }
    }
    pk_diff_add(diff, sizes[0] < 0 ? NULL : texts[0], sizes[1] < 0 ? NULL : texts[1]);
}

/* Goes through the shards of an option, any number of one run's shards at a time. */
typedef struct shard_cursor {
    pk_cursor runs;
    pk_run run; /* what is left of the current one */
    pk_span perf;
} shard_cursor;

/* Reads the next run if the current one is used up. Returns false at the end of the option. */
static bool refill(plankey_diff *diff, shard_cursor *self, size_t dims) {
    if (self->run.count == 0 && self->runs.left) {
        pk_document document;
        const msgpack_object *perf = NULL;
        pk_span run = pk_cursor_next(&self->runs);
        if (pk_document_read(&document, run) != PLANKEY_OK ||
            pk_read_run(pk_document_root(&document), NULL, dims, &self->run, &perf) != PLANKEY_OK) {
            diff->strings.failed = true;
            *self = (shard_cursor){0};
        }
        pk_document_free(&document);
        for (pk_cursor items = pk_cursor_open(run); items.left;) {
            self->perf = pk_cursor_next(&items);
        }
    }
    return self->run.count > 0;
}

static void advance(shard_cursor *self, size_t dims, int64_t count) {
    if (count < self->run.count) {
        self->run.first = pk_run_shard(&self->run, dims, count);
    }
    self->run.count -= count;
}

/* Says whether two lists of `dims` integers differ. With `list`, also adds that change under
 * `name`. */
static bool compare_ints(plankey_diff *diff, const char *name, const int64_t *a, const int64_t *b,
                         size_t dims, bool list) {
    bool differ = memcmp(a, b, dims * sizeof *a) != 0;
    if (differ && list) {
        pk_buffer texts[2] = {0};
        pk_print_dims(&texts[0], a, dims);
        pk_print_dims(&texts[1], b, dims);
        size_t mark = pk_diff_enter(diff, pk_span_of(name));
        pk_diff_add_buffers(diff, texts);
        pk_diff_leave(diff, mark);
    }
    return differ;
}

static bool compare_layout(plankey_diff *diff, const pk_run *a, const pk_run *b, int64_t count,
                           size_t dims, bool list) {
    bool size = compare_ints(diff, "size", a->first.size, b->first.size, dims, list);
    bool offset = compare_ints(diff, "offset", a->first.offset, b->first.offset, dims, list);
    bool step = count > 1 && compare_ints(diff, "step", a->step, b->step, dims, list);
    return size || offset || step;
}

static void list_estimates(plankey_diff *diff, const shard_cursor *a, const shard_cursor *b) {
    for (size_t tier = 0; tier < PK_TIERS; tier++) {
        const int64_t sizes[] = {pk_tier(&a->run.first.storage, tier),
                                 pk_tier(&b->run.first.storage, tier)};
        if (sizes[0] != sizes[1]) {
            size_t mark = pk_diff_enter(diff, pk_span_of("storage"));
            pk_diff_enter(diff, pk_span_of(pk_tier_names[tier]));
            pk_diff_sizes(diff, sizes, (const bool[]){true, true});
            pk_diff_leave(diff, mark);
        }
    }
    size_t mark = pk_diff_enter(diff, pk_span_of("perf"));
    diff->notation = PK_FOR_PEOPLE_SINGLE;
    pk_diff_values(diff, a->perf, b->perf);
    diff->notation = PK_FOR_PEOPLE;
    pk_diff_leave(diff, mark);
}

/* Compares two options' shards place by place, and says whether their sizes or offsets differ. With
 * `list_layout` it adds those changes to the diff, and with `list_costs` the changes in storage and
 * perf. It takes whole runs at once, so its time does not grow with the number of ranks. */
static bool compare_shards(plankey_diff *diff, const pk_span options[2], size_t dims,
                           bool list_layout, bool list_costs) {
    shard_cursor a = {.runs = pk_cursor_open(pk_encoded_field(options[0], "runs"))};
    shard_cursor b = {.runs = pk_cursor_open(pk_encoded_field(options[1], "runs"))};
    size_t outer = pk_diff_enter(diff, pk_span_of("shards"));
    bool differ = false;
    for (uint64_t at = 0;;) {
        bool in_a = refill(diff, &a, dims);
        bool in_b = refill(diff, &b, dims);
        int64_t count = in_a && (!in_b || a.run.count < b.run.count) ? a.run.count : b.run.count;
        if (count == 0) {
            break;
        }
        size_t mark = diff->path.size;
        if (list_layout || list_costs) {
            pk_diff_enter_range(diff, at, at + (uint64_t)count - 1);
        }
        if (in_a && in_b) {
            differ = compare_layout(diff, &a.run, &b.run, count, dims, list_layout) || differ;
        } else {
            const char *text = count == 1 ? "a shard" : "shards";
            differ = true;
            if (list_layout) {
                pk_diff_add(diff, in_a ? text : NULL, in_b ? text : NULL);
            }
        }
        if (in_a && in_b && list_costs) {
            list_estimates(diff, &a, &b);
        }
        pk_diff_leave(diff, mark);
        advance(&a, dims, in_a ? count : 0);
        advance(&b, dims, in_b ? count : 0);
        at += (uint64_t)count;
    }
    pk_diff_leave(diff, outer);
    return differ;
}

typedef struct option {
    pk_span bytes;
    pk_span type;
    pk_span kernel;
} option;

static int compare_kinds(const option *a, const option *b) {
    int order = pk_span_compare(a->type, b->type);
    return order ? order : pk_span_compare(a->kernel, b->kernel);
}

static int compare_options(const void *a, const void *b) {
    int order = compare_kinds(a, b);
    return order ? order : pk_span_compare(((const option *)a)->bytes, ((const option *)b)->bytes);
}

static pk_cursor open_options(pk_span options) {
    pk_cursor cursor = pk_cursor_open(options);
    if (pk_encoded_type(options) == PLANKEY_TYPE_SET) {
        pk_cursor_next(&cursor);
    }
    return cursor;
}

size_t pk_count_options(pk_span options) {
    return open_options(options).left;
}

static void read_sorted(pk_span options, pk_buffer *out) {
    for (pk_cursor cursor = open_options(options); cursor.left;) {
        option next = {.bytes = pk_cursor_next(&cursor)};
        pk_encoded_string(pk_encoded_field(next.bytes, "sharding_type"), &next.type);
        pk_encoded_string(pk_encoded_field(next.bytes, "compute_kernel"), &next.kernel);
        pk_buffer_append(out, &next, sizeof next);
    }
    pk_buffer_sort(out, sizeof(option), compare_options);
}

/* Steps through two sorted lists together. Sets `taken` to the option that sorts first and NULL for
 * the other list, or to both options if they tie. With `by_kind`, options tie if they have one
 * sharding type and kernel. Returns false when both lists are used up. */
static bool take_next(const pk_buffer lists[2], size_t at[2], bool by_kind,
                      const option *taken[2]) {
    for (size_t side = 0; side < 2; side++) {
        bool left = at[side] < PK_LENGTH(&lists[side], option);
        taken[side] = left ? &PK_ITEMS(&lists[side], option)[at[side]] : NULL;
    }
    if (taken[0] && taken[1]) {
        int order =
            by_kind ? compare_kinds(taken[0], taken[1]) : compare_options(taken[0], taken[1]);
        taken[0] = order <= 0 ? taken[0] : NULL;
        taken[1] = order >= 0 ? taken[1] : NULL;
    }
    at[0] += taken[0] != NULL;
    at[1] += taken[1] != NULL;
    return taken[0] || taken[1];
}

/* Removes the options that both lists have. */
static void drop_common(pk_buffer lists[2]) {
    size_t at[2] = {0, 0};
    size_t kept[2] = {0, 0};
    const option *taken[2];
    while (take_next(lists, at, false, taken)) {
        size_t side = taken[0] ? 0 : 1;
        if (!taken[0] || !taken[1]) {
            PK_ITEMS(&lists[side], option)[kept[side]++] = *taken[side];
        }
    }
    lists[0].size = kept[0] * sizeof(option);
    lists[1].size = kept[1] * sizeof(option);
}

static void diff_pair(plankey_diff *diff, const option *const pair[2], size_t dims,
                      pk_effect_counters counters) {
    const option *either = pair[0] ? pair[0] : pair[1];
    size_t mark = pk_diff_enter(diff, either->type);
    pk_diff_enter(diff, either->kernel);
    if (pair[0] && pair[1]) {
        const pk_span bytes[] = {pair[0]->bytes, pair[1]->bytes};
        bool layout = compare_shards(diff, bytes, dims, false, false) ||
                      !pk_span_equal(pk_encoded_field(bytes[0], "params"),
                                     pk_encoded_field(bytes[1], "params"));
        if (layout && counters.structure) {
            counters.structure->layouts++;
        } else if (!layout && counters.estimates) {
            counters.estimates->estimates++;
        } else {
            pk_diff_field(diff, bytes[0], bytes[1], "params");
            compare_shards(diff, bytes, dims, true, !counters.estimates);
        }
    } else if (counters.structure) {
        ++*(pair[0] ? &counters.structure->removed : &counters.structure->added);
    } else {
        pk_diff_add(diff, pair[0] ? "an option" : NULL, pair[1] ? "an option" : NULL);
    }
    pk_diff_leave(diff, mark);
}

/* For the same options in another order: adds a change at the first place that differs. */
static void list_order(plankey_diff *diff, pk_span a, pk_span b) {
    pk_cursor left = open_options(a);
    pk_cursor right = open_options(b);
    for (size_t i = 0; left.left; i++) {
        pk_span x = pk_cursor_next(&left);
        pk_span y = pk_cursor_next(&right);
        if (!pk_span_equal(x, y)) {
            size_t mark = pk_diff_enter_range(diff, i, i);
            size_t first = plankey_diff_count(diff);
            pk_diff_field(diff, x, y, "sharding_type");
            pk_diff_field(diff, x, y, "compute_kernel");
            if (plankey_diff_count(diff) == first) {
                pk_diff_values(diff, x, y);
            }
            pk_diff_set_effects(diff, plankey_diff_count(diff) - 1,
                                "so on: the same options come in another order");
            pk_diff_leave(diff, mark);
            return;
        }
    }
}

void pk_diff_options(plankey_diff *diff, pk_span a, pk_span b, size_t dims,
                     pk_effect_counters counters) {
    pk_buffer lists[2] = {0};
    size_t at[2] = {0, 0};
    const option *pair[2];
    read_sorted(a, &lists[0]);
    read_sorted(b, &lists[1]);
    diff->strings.failed |= lists[0].failed || lists[1].failed;
    drop_common(lists);
    while (take_next(lists, at, true, pair)) {
        diff_pair(diff, pair, dims, counters);
    }
    /* If nothing is left, only the order differs. Or else one side is a set and the other an array,
     * and the change to planner.option_order_matters has said so already. */
    if (at[0] + at[1] == 0 && pk_encoded_type(a) == pk_encoded_type(b)) {
        if (counters.structure) {
            counters.structure->reordered++;
        } else {
            list_order(diff, a, b);
        }
    }
    pk_buffer_free(&lists[0]);
    pk_buffer_free(&lists[1]);
}
