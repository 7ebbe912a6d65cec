/* What differs between two contexts.
 *
 * One new setting, such as the batch size, changes the estimates of thousands of options. So
 * changes to settings and tables are listed first, as causes. Changes in available memory and in
 * the search space are their effects: each is counted under the first cause that could explain it,
 * and is listed only if there is none. */
#include "base/text.h"
#include "context/diff_options.h"
#include "context/hide.h"
#include "context/state.h"

#include <stdlib.h>

/* A change that may have effects: its index in the diff plus one, or 0 for none. Where one setting
 * gives several changes, the last stands for them all. */
typedef size_t cause;

typedef struct comparison {
    plankey_diff *diff;
    const plankey_context *contexts[2];
    pk_span roots[2]; /* their canonical bytes */

    cause ranks; /* world_size and the like, which move shards */
    cause bandwidths;
    cause devices;
    cause batch_size;
    cause policy;
    cause any_table;
    cause *by_table;         /* for each table of b */
    pk_names constrained;    /* the tables whose constraints changed */
    pk_buffer by_constraint; /* cause, for each name in `constrained` */

    size_t cause_count;
    pk_effects *effects; /* for each change that is a cause */
} comparison;

/* The last change that was added since the diff had `count` of them, if any was. */
static cause last_change_since(const comparison *self, size_t count) {
    size_t now = plankey_diff_count(self->diff);
    return now > count ? now : 0;
}

static cause first_of(const cause *causes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (causes[i]) {
            return causes[i];
        }
    }
    return 0;
}

#define FIRST_OF(...)                                                                              \
    first_of((const cause[]){__VA_ARGS__}, PK_COUNT(((const cause[]){__VA_ARGS__})))

/* Compares the fields `names`, a list that ends with NULL, inside the context's `field`; or at the
 * top of the context if that is NULL. */
static cause diff_fields(const comparison *self, const char *field, const char *const *names) {
    size_t count = plankey_diff_count(self->diff);
    size_t mark = field ? pk_diff_enter(self->diff, pk_span_of(field)) : 0;
    for (; *names; names++) {
        pk_diff_field(self->diff, field ? pk_encoded_field(self->roots[0], field) : self->roots[0],
                      field ? pk_encoded_field(self->roots[1], field) : self->roots[1], *names);
    }
    pk_diff_leave(self->diff, mark);
    return last_change_since(self, count);
}

#define DIFF_FIELDS(self, field, ...)                                                              \
    diff_fields(self, field, (const char *const[]){__VA_ARGS__, NULL})

static int64_t size_at(const pk_buffer *memories, size_t rank, size_t tier) {
    return pk_tier(&PK_ITEMS(memories, plankey_memory)[rank], tier);
}

/* Neighbouring ranks with the same change make one line. Ranks that only one side has are left out,
 * since the change in world_size covers them. */
static void diff_memories(const comparison *self, plankey_diff *diff, const pk_buffer *a,
                          const pk_buffer *b) {
    const bool exact[] = {self->contexts[0]->exact, self->contexts[1]->exact};
    size_t count = (a->size < b->size ? a->size : b->size) / sizeof(plankey_memory);
    for (size_t tier = 0; tier < PK_TIERS; tier++) {
        for (size_t first = 0, end = 0; first < count; first = end) {
            const int64_t sizes[] = {size_at(a, first, tier), size_at(b, first, tier)};
            while (end < count && size_at(a, end, tier) == sizes[0] &&
                   size_at(b, end, tier) == sizes[1]) {
                end++;
            }
            if (pk_memory_step(sizes[0]) != pk_memory_step(sizes[1])) {
                size_t mark = pk_diff_enter_range(diff, first, end - 1);
                pk_diff_enter(diff, pk_span_of(pk_tier_names[tier]));
                pk_diff_sizes(diff, sizes, exact);
                pk_diff_leave(diff, mark);
            }
        }
    }
}

static cause diff_devices(const comparison *self) {
    size_t count = plankey_diff_count(self->diff);
    pk_buffer_puts(&self->diff->path, "topology.devices");
    diff_memories(self, self->diff, &self->contexts[0]->devices, &self->contexts[1]->devices);
    pk_diff_leave(self->diff, 0);
    return last_change_since(self, count);
}

/* The index in the other context of the table that `side` has at `index`, or PK_NOT_FOUND. */
static size_t counterpart(const comparison *self, size_t side, size_t index) {
    return pk_names_find(&self->contexts[!side]->table_names,
                         pk_names_get(&self->contexts[side]->table_names, index));
}

/* Returns the encoded items of a field that has one for each table. The caller frees the array. */
static pk_span *items_by_table(const comparison *self, size_t side, const char *field) {
    pk_cursor cursor = pk_cursor_open(pk_encoded_field(self->roots[side], field));
    pk_span *items = calloc(cursor.left + 1, sizeof *items);
    for (size_t i = 0; items && cursor.left; i++) {
        items[i] = pk_cursor_next(&cursor);
    }
    self->diff->strings.failed |= !items;
    return items;
}

static void enter_table(const comparison *self, const char *field, size_t side, size_t index) {
    pk_diff_enter(self->diff, pk_span_of(field));
    pk_diff_enter(self->diff, pk_names_get(&self->contexts[side]->table_names, index));
}

static void add_unmatched_table(const comparison *self, size_t side, size_t index, pk_span table) {
    pk_buffer texts[2] = {0};
    pk_buffer_puts(&texts[side], "a table of shape ");
    pk_render_encoded(&texts[side], pk_encoded_field(table, "shape"), PK_FOR_PEOPLE);
    enter_table(self, "tables", side, index);
    pk_diff_add_buffers(self->diff, texts);
    pk_diff_leave(self->diff, 0);
}

/* Adds a change for the first table that both contexts have, but in a different order among the
 * others that both have. */
static void diff_table_order(const comparison *self, const pk_span *a, const pk_span *b) {
    size_t next = 0;
    for (size_t i = 0; i < pk_names_count(&self->contexts[1]->table_names); i++) {
        size_t other = counterpart(self, 1, i);
        while (other != PK_NOT_FOUND && counterpart(self, 0, next) == PK_NOT_FOUND) {
            next++;
        }
        if (other != PK_NOT_FOUND && other != next++) {
            pk_diff_enter(self->diff, pk_span_of("tables"));
            pk_diff_enter_range(self->diff, i, i);
            pk_diff_field(self->diff, a[next - 1], b[i], "fqn");
            pk_diff_set_effects(self->diff, plankey_diff_count(self->diff) - 1,
                                "so on: the tables come in another order");
            pk_diff_leave(self->diff, 0);
            return;
        }
    }
}

static void diff_tables(comparison *self) {
    size_t start = plankey_diff_count(self->diff);
    pk_span *a = items_by_table(self, 0, "tables");
    pk_span *b = items_by_table(self, 1, "tables");
    for (size_t i = 0; a && i < pk_names_count(&self->contexts[0]->table_names); i++) {
        if (counterpart(self, 0, i) == PK_NOT_FOUND) {
            add_unmatched_table(self, 0, i, a[i]);
        }
    }
    for (size_t i = 0; a && b && i < pk_names_count(&self->contexts[1]->table_names); i++) {
        size_t count = plankey_diff_count(self->diff);
        size_t other = counterpart(self, 1, i);
        if (other == PK_NOT_FOUND) {
            add_unmatched_table(self, 1, i, b[i]);
        } else if (!pk_span_equal(a[other], b[i])) {
            enter_table(self, "tables", 1, i);
            pk_diff_field(self->diff, a[other], b[i], "shape");
            pk_diff_leave(self->diff, 0);
        }
        self->by_table[i] = last_change_since(self, count);
    }
    self->any_table = last_change_since(self, start);
    if (a && b) {
        diff_table_order(self, a, b);
    }
    free(a);
    free(b);
}

static void diff_constraints(comparison *self) {
    pk_merge merge = pk_merge_open(pk_encoded_field(self->roots[0], "constraints"),
                                   pk_encoded_field(self->roots[1], "constraints"));
    pk_span name;
    pk_span values[2];
    while (pk_merge_next(&merge, &name, values)) {
        if (pk_span_equal(values[0], values[1])) {
            continue;
        }
        pk_encoded_string(name, &name);
        pk_diff_enter(self->diff, pk_span_of("constraints"));
        pk_diff_enter(self->diff, name);
        pk_diff_values(self->diff, values[0], values[1]);
        pk_diff_leave(self->diff, 0);
        self->any_table = plankey_diff_count(self->diff);
        if (!pk_buffer_append(&self->by_constraint, &self->any_table, sizeof(cause)) ||
            pk_names_add(&self->constrained, name) != PLANKEY_OK) {
            self->diff->strings.failed = true;
            return;
        }
    }
}

/* The change to the table at `index` of b, or else to its constraint. A constraint may name a table
 * without its module's path, so this tries "a.b.c", "b.c" and then "c". */
static cause cause_for_table(const comparison *self, size_t index) {
    pk_span name = pk_names_get(&self->contexts[1]->table_names, index);
    for (size_t tries = 0; !self->by_table[index] && tries < PLANKEY_MAX_DEPTH; tries++) {
        size_t found = pk_names_find(&self->constrained, name);
        const char *dot = memchr(name.data, '.', name.size);
        if (found != PK_NOT_FOUND) {
            return PK_ITEMS(&self->by_constraint, cause)[found];
        }
        if (!dot) {
            break;
        }
        name = (pk_span){dot + 1, name.size - (size_t)(dot + 1 - name.data)};
    }
    return self->by_table[index];
}

static pk_effects *effects_of(const comparison *self, cause because_of) {
    return because_of ? &self->effects[because_of - 1] : NULL;
}

static void diff_search_space(const comparison *self) {
    pk_span *a = items_by_table(self, 0, "search_space");
    pk_span *b = items_by_table(self, 1, "search_space");
    for (size_t i = 0; a && b && i < pk_names_count(&self->contexts[1]->table_names); i++) {
        size_t other = counterpart(self, 1, i);
        size_t dims = PK_ITEMS(&self->contexts[1]->shapes, pk_shape)[i].dims;
        if (other != PK_NOT_FOUND && pk_span_equal(a[other], b[i])) {
            continue;
        }
        cause own = cause_for_table(self, i);
        pk_effect_counters counters = {effects_of(self, FIRST_OF(own, self->batch_size, self->ranks,
                                                                 self->bandwidths, self->devices)),
                                       effects_of(self, FIRST_OF(own, self->ranks, self->devices))};
        if (other != PK_NOT_FOUND &&
            PK_ITEMS(&self->contexts[0]->shapes, pk_shape)[other].dims == dims) {
            enter_table(self, "search_space", 1, i);
            pk_diff_options(self->diff, a[other], b[i], dims, counters);
            pk_diff_leave(self->diff, 0);
        } else if (counters.structure) {
            *(other == PK_NOT_FOUND ? &counters.structure->added : &counters.structure->layouts) +=
                pk_count_options(b[i]);
        }
    }
    free(a);
    free(b);
}

static void add_effect(pk_buffer *text, const char *before, size_t count, const char *noun,
                       const char *after) {
    if (count) {
        pk_buffer_printf(text, "%s%s%zu %s%s%s", text->size ? ", and " : "", before, count, noun,
                         count == 1 ? "" : "s", after);
    }
}

/* Gives each cause the text that sums up its effects. `available` holds the changes in available
 * memory, which go under the cause `because_of`. */
static void write_effects(const comparison *self, const plankey_diff *available, cause because_of) {
    pk_buffer text = {0};
    for (size_t i = 0; i < self->cause_count; i++) {
        const pk_effects *effects = &self->effects[i];
        text.size = 0;
        if (i + 1 == because_of && plankey_diff_count(available)) {
            pk_diff_line(&text, available, 0);
            add_effect(&text, "", plankey_diff_count(available) - 1, "more change",
                       " in available memory");
        }
        add_effect(&text, "the estimates of ", effects->estimates, "option", "");
        add_effect(&text, "the shards or params of ", effects->layouts, "option", "");
        add_effect(&text, "", effects->added, "option", " added");
        add_effect(&text, "", effects->removed, "option", " removed");
        add_effect(&text, "the order of the options of ", effects->reordered, "table", "");
        if (text.size) {
            pk_diff_set_effects(self->diff, i, pk_buffer_string(&text));
        }
    }
    self->diff->strings.failed |= text.failed;
    pk_buffer_free(&text);
}

static plankey_status diff_effects(comparison *self) {
    plankey_diff *available = NULL;
    cause because_of =
        FIRST_OF(self->devices, self->policy, self->batch_size, self->ranks, self->any_table);
    PK_TRY(pk_diff_new(&available));
    plankey_diff *target = because_of ? available : self->diff;
    pk_buffer_puts(&target->path, "reservation.available");
    diff_memories(self, target, &self->contexts[0]->available, &self->contexts[1]->available);
    pk_diff_leave(target, 0);
    PK_TRY(pk_diff_finish(available, PLANKEY_OK, &available));
    diff_search_space(self);
    write_effects(self, available, because_of);
    plankey_diff_free(available);
    return PLANKEY_OK;
}

static plankey_status compare(comparison *self) {
    self->by_table = calloc(pk_names_count(&self->contexts[1]->table_names) + 1, sizeof(cause));
    if (!self->by_table) {
        return pk_no_memory();
    }
    self->ranks = DIFF_FIELDS(self, "topology", "world_size", "local_world_size",
                              "intra_group_size", "compute_device");
    self->devices = diff_devices(self);
    self->bandwidths = DIFF_FIELDS(self, "topology", "params");
    self->batch_size = DIFF_FIELDS(self, NULL, "batch_size");
    self->policy = DIFF_FIELDS(self, "reservation", "policy", "params");
    /* A planner's fields often follow from the tables, and say less of the cause. */
    diff_tables(self);
    DIFF_FIELDS(self, NULL, "planner");
    diff_constraints(self);

    self->cause_count = plankey_diff_count(self->diff);
    self->effects = calloc(self->cause_count + 1, sizeof *self->effects);
    return self->effects ? diff_effects(self) : pk_no_memory();
}

static plankey_status diff_contexts(plankey_context *a, plankey_context *b, plankey_diff **out) {
    comparison self = {.contexts = {a, b}};
    for (size_t side = 0; side < 2; side++) {
        const uint8_t *data = NULL;
        PK_TRY(plankey_context_encode(side ? b : a, &data, &self.roots[side].size));
        self.roots[side].data = (const char *)data;
    }
    PK_TRY(pk_diff_new(&self.diff));
    plankey_status status = PLANKEY_OK;
    if (pk_context_is_general(a) || pk_context_is_general(b)) {
        pk_general_diff(self.diff, a, b);
    } else if (!pk_span_equal(self.roots[0], self.roots[1])) {
        status = compare(&self);
    }
    free(self.by_table);
    free(self.effects);
    pk_names_free(&self.constrained);
    pk_buffer_free(&self.by_constraint);
    return pk_diff_finish(self.diff, status, out);
}

plankey_status plankey_diff_contexts(plankey_context *a, plankey_context *b, plankey_diff **out) {
    PK_NEED_OUT(out, a, b);
    plankey_context *hidden[2] = {0};
    plankey_status status = pk_contexts_hidden(a, b, hidden);
    if (status == PLANKEY_OK) {
        status = diff_contexts(hidden[0] ? hidden[0] : a, hidden[1] ? hidden[1] : b, out);
    }
    plankey_context_free(hidden[0]);
    plankey_context_free(hidden[1]);
    return status;
}
