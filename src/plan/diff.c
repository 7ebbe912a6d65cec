#include "plan/diff.h"

#include "base/text.h"
#include "plan/boxes.h"
#include "plan/hide.h"
#include "plan/moves.h"
#include "plan/notes.h"

#include <inttypes.h>

#define ORDER "plankey.order"

enum { RANKS_ROOM = 48 };

typedef struct side {
    plankey_plan *plan;
    pk_names names; /* of its tables */
    size_t table;   /* the one in hand, or PK_NOT_FOUND */
    pk_buffer text;
} side;

typedef struct comparison {
    plankey_diff *diff;
    const plankey_context *context;
    side sides[2];
    pk_moves moves;
} comparison;

/* Writes one side's account of its table. */
typedef void describer(pk_buffer *out, const plankey_plan *plan, size_t table);

static void describe_choice(pk_buffer *out, const plankey_plan *plan, size_t table) {
    pk_text_escape(out, pk_span_of(plankey_plan_table_sharding_type(plan, table)));
    pk_buffer_puts(out, " ");
    pk_text_escape(out, pk_span_of(plankey_plan_table_compute_kernel(plan, table)));
    pk_buffer_puts(out, plankey_plan_shard_count(plan, table) > 1 ? " on ranks " : " on rank ");
    pk_plan_table_ranks(out, plan, table, RANKS_ROOM);
}

static void describe_shape(pk_buffer *out, const plankey_plan *plan, size_t table) {
    int64_t shape[PLANKEY_MAX_DIMS];
    pk_plan_table_shape(plan, table, shape);
    pk_print_dims(out, shape, plankey_plan_table_dims(plan, table));
}

/* Adds a change at `field` of the path, or at the path itself, if the sides' texts differ. */
static bool add_texts(comparison *self, const char *field) {
    const char *texts[2];
    for (size_t i = 0; i < 2; i++) {
        side *own = &self->sides[i];
        texts[i] = own->text.size ? pk_buffer_string(&own->text) : NULL;
        self->diff->strings.failed |= own->text.failed;
    }
    bool differ = !texts[0] || !texts[1] || strcmp(texts[0], texts[1]) != 0;
    if (differ) {
        size_t mark = field ? pk_diff_enter(self->diff, pk_span_of(field)) : self->diff->path.size;
        pk_diff_add(self->diff, texts[0], texts[1]);
        pk_diff_leave(self->diff, mark);
    }
    pk_buffer_clear(&self->sides[0].text);
    pk_buffer_clear(&self->sides[1].text);
    return differ;
}

static bool compare(comparison *self, const char *field, describer *describe) {
    for (side *own = self->sides; own < self->sides + 2; own++) {
        if (own->table != PK_NOT_FOUND) {
            describe(&own->text, own->plan, own->table);
        }
    }
    return add_texts(self, field);
}

/* Names the first shard whose rank or box differs, and says whether there is one. */
static bool compare_boxes(comparison *self) {
    const pk_placed_shard *shards[2];
    size_t counts[2];
    size_t at = 0;
    for (size_t i = 0; i < 2; i++) {
        shards[i] = pk_plan_shards(self->sides[i].plan, self->sides[i].table);
        counts[i] = plankey_plan_shard_count(self->sides[i].plan, self->sides[i].table);
    }
    while (at < counts[0] && at < counts[1] && shards[0][at].rank == shards[1][at].rank &&
           pk_compare_boxes(&shards[0][at].shard, &shards[1][at].shard) == 0) {
        at++;
    }
    if (at == counts[0] && at == counts[1]) {
        return false;
    }
    for (size_t i = 0; i < 2; i++) {
        side *own = &self->sides[i];
        size_t dims = plankey_plan_table_dims(own->plan, own->table);
        if (at < counts[i]) {
            pk_print_dims(&own->text, shards[i][at].shard.size, dims);
            pk_buffer_puts(&own->text, " at ");
            pk_print_dims(&own->text, shards[i][at].shard.offset, dims);
            pk_buffer_printf(&own->text, " on rank %" PRId64, shards[i][at].rank);
        }
    }
    size_t mark = pk_diff_enter(self->diff, pk_span_of("shards"));
    pk_diff_enter_range(self->diff, at, at);
    add_texts(self, NULL);
    pk_diff_leave(self->diff, mark);
    return true;
}

/* For equal boxes: each tier in which a shard's storage differs, as the table's total. */
static void compare_storage(comparison *self) {
    const pk_placed_shard *a = pk_plan_shards(self->sides[0].plan, self->sides[0].table);
    const pk_placed_shard *b = pk_plan_shards(self->sides[1].plan, self->sides[1].table);
    size_t count = plankey_plan_shard_count(self->sides[0].plan, self->sides[0].table);
    plankey_memory totals[2] = {0};
    bool differs[PK_TIERS] = {0};
    for (size_t i = 0; i < count; i++) {
        pk_memory_add(&totals[0], &a[i].shard.storage);
        pk_memory_add(&totals[1], &b[i].shard.storage);
        for (size_t tier = 0; tier < PK_TIERS; tier++) {
            differs[tier] |=
                pk_tier(&a[i].shard.storage, tier) != pk_tier(&b[i].shard.storage, tier);
        }
    }
    for (size_t tier = 0; tier < PK_TIERS; tier++) {
        uint64_t sizes[] = {(uint64_t)pk_tier(&totals[0], tier),
                            (uint64_t)pk_tier(&totals[1], tier)};
        bool alike = strcmp(pk_format_size(sizes[0]).text, pk_format_size(sizes[1]).text) == 0;
        for (size_t i = 0; differs[tier] && i < 2; i++) {
            pk_buffer *text = &self->sides[i].text;
            pk_buffer_puts(text, pk_format_size(sizes[i]).text);
            if (sizes[0] == sizes[1]) {
                pk_buffer_puts(text, i ? ", shared out otherwise" : "");
            } else if (alike) {
                pk_buffer_printf(text, " (%" PRIu64 " bytes)", sizes[i]);
            }
        }
        if (differs[tier]) {
            add_texts(self, pk_tier_names[tier]);
        }
    }
}

/* Leaves out the field `except`, unless that is NULL. */
static void compare_params(comparison *self, pk_piece a, pk_piece b, const char *except) {
    const pk_span none = {"\x80", 1};
    pk_merge merge = pk_merge_open(a.present ? pk_plan_span(self->sides[0].plan, a) : none,
                                   b.present ? pk_plan_span(self->sides[1].plan, b) : none);
    size_t mark = pk_diff_enter(self->diff, pk_span_of("params"));
    pk_span key;
    pk_span name;
    pk_span values[2];
    while (pk_merge_next(&merge, &key, values)) {
        if (!except || !pk_encoded_string(key, &name) || !pk_span_equal(name, pk_span_of(except))) {
            size_t inner = pk_diff_enter_key(self->diff, key);
            pk_diff_values(self->diff, values[0], values[1]);
            pk_diff_leave(self->diff, inner);
        }
    }
    pk_diff_leave(self->diff, mark);
}

static plankey_status count_move(comparison *self) {
    const side *a = &self->sides[0];
    const side *b = &self->sides[1];
    int64_t bytes = 0;
    pk_buffer text = {0};
    PK_TRY(pk_moved_bytes(a->plan, a->table, b->plan, b->table, &bytes));
    self->moves.tables++;
    self->moves.bytes += bytes < INT64_MAX - self->moves.bytes ? bytes : 0;
    pk_buffer_printf(&text, "%s would move",
                     bytes ? pk_format_size((uint64_t)bytes).text : "nothing");
    pk_diff_set_effects(self->diff, plankey_diff_count(self->diff) - 1, pk_buffer_string(&text));
    plankey_status status = pk_buffer_status(&text);
    pk_buffer_free(&text);
    return status;
}

/* For the changes from `first` on. */
static void count_as_choices(comparison *self, size_t first) {
    if (self->moves.choices == first) {
        self->moves.choices = plankey_diff_count(self->diff);
    }
}

static plankey_status compare_table(comparison *self, pk_span fqn) {
    side *a = &self->sides[0];
    side *b = &self->sides[1];
    a->table = pk_names_find(&a->names, fqn);
    b->table = pk_names_find(&b->names, fqn);
    pk_diff_leave(self->diff, 0);
    pk_text_escape(&self->diff->path,
                   (pk_span){fqn.data, fqn.size < 400 ? fqn.size : 400}); /* each change has it */
    if (a->table == PK_NOT_FOUND || b->table == PK_NOT_FOUND) {
        compare(self, NULL, describe_choice);
        return PLANKEY_OK;
    }
    bool resized = compare(self, "shape", describe_shape);
    size_t before = plankey_diff_count(self->diff);
    if (compare(self, NULL, describe_choice) || resized || compare_boxes(self)) {
        PK_TRY(count_move(self));
        count_as_choices(self, before);
    } else {
        compare_storage(self);
    }
    const pk_plan_table *x = pk_plan_table_at(a->plan, a->table);
    const pk_plan_table *y = pk_plan_table_at(b->plan, b->table);
    before = plankey_diff_count(self->diff);
    compare_params(self, x->params, y->params, NULL);
    if (!pk_span_equal(pk_plan_span(a->plan, x->sharding_type),
                       pk_plan_span(b->plan, y->sharding_type)) ||
        !pk_span_equal(pk_plan_span(a->plan, x->compute_kernel),
                       pk_plan_span(b->plan, y->compute_kernel))) {
        count_as_choices(self, before);
    }
    return PLANKEY_OK;
}

/* The next table of `own` from *at on that `other` has too; its data is NULL after the last. */
static pk_span next_shared(const side *own, const side *other, size_t *at) {
    while (*at < pk_names_count(&own->names)) {
        pk_span name = pk_names_get(&own->names, (*at)++);
        if (pk_names_find(&other->names, name) != PK_NOT_FOUND) {
            return name;
        }
    }
    return (pk_span){0};
}

static void compare_order(comparison *self) {
    size_t at[2] = {0};
    pk_span names[2];
    do {
        names[0] = next_shared(&self->sides[0], &self->sides[1], &at[0]);
        names[1] = next_shared(&self->sides[1], &self->sides[0], &at[1]);
    } while (names[0].data && pk_span_equal(names[0], names[1]));
    for (size_t i = 0; names[0].data && i < 2; i++) {
        pk_text_escape(&self->sides[i].text, names[i]);
        pk_buffer_puts(&self->sides[i].text, " before ");
        pk_text_escape(&self->sides[i].text, names[1 - i]);
    }
    if (names[0].data) {
        add_texts(self, "order");
        count_as_choices(self, plankey_diff_count(self->diff) - 1);
    }
}

static plankey_status index_tables(side *own) {
    for (size_t i = 0; i < plankey_plan_table_count(own->plan); i++) {
        pk_span fqn = pk_span_of(plankey_plan_table_fqn(own->plan, i));
        plankey_status status = pk_names_add(&own->names, fqn);
        PK_TRY(status == PLANKEY_EXISTS ? pk_invalid(PK_INDEX(PK_FIELD(NULL, "tables"), i),
                                                     "%.*s is planned twice", PK_SPAN_ARGS(fqn))
                                        : status);
    }
    return PLANKEY_OK;
}

static plankey_status compare_tables(comparison *self) {
    side *a = &self->sides[0];
    side *b = &self->sides[1];
    PK_TRY(index_tables(a));
    PK_TRY(index_tables(b));
    for (size_t i = 0; i < pk_names_count(&a->names); i++) {
        PK_TRY(compare_table(self, pk_names_get(&a->names, i)));
    }
    for (size_t i = 0; i < pk_names_count(&b->names); i++) {
        if (pk_names_find(&a->names, pk_names_get(&b->names, i)) == PK_NOT_FOUND) {
            PK_TRY(compare_table(self, pk_names_get(&b->names, i)));
        }
    }
    pk_diff_leave(self->diff, 0);
    compare_order(self);
    /* That field tells of the job that stored the plan, and not of the plan. */
    compare_params(self, a->plan->params, b->plan->params, "before_callbacks");
    for (side *own = a; own <= b; own++) {
        if (own->plan->producer.present) {
            pk_text_quote(&own->text, pk_plan_span(own->plan, own->plan->producer));
        }
    }
    if (a->text.size || b->text.size) {
        add_texts(self, "producer");
    }
    return PLANKEY_OK;
}

/* Goes through a value that both plans have. `orders` have an item for each of its maps. */
static void compare_key_orders(plankey_diff *diff, pk_span value, pk_cursor orders[2]) {
    plankey_type type = pk_encoded_type(value);
    pk_cursor items = pk_cursor_open(value);
    if (type == PLANKEY_TYPE_MAP) {
        pk_span a = pk_cursor_next(&orders[0]);
        pk_span b = pk_cursor_next(&orders[1]);
        if (!pk_span_equal(a, b) && (a.size > 1 || b.size > 1)) { /* absent or null is sorted */
            pk_diff_add(diff, "keys in one order", "in another");
        }
    }
    for (size_t i = 0; type != PLANKEY_TYPE_SET && items.left; i++) {
        size_t mark = diff->path.size;
        if (type == PLANKEY_TYPE_MAP) {
            pk_diff_enter_key(diff, pk_cursor_next(&items));
        } else if (type == PLANKEY_TYPE_ARRAY) {
            pk_diff_enter_range(diff, i, i);
        }
        compare_key_orders(diff, pk_cursor_next(&items), orders);
        pk_diff_leave(diff, mark);
    }
}

static void compare_general(comparison *self, pk_span a, pk_span b) {
    const char *const fields[] = {"format", "producer", "tables", "usage", "value"};
    pk_span value = pk_encoded_field(a, "value");
    pk_cursor orders[] = {pk_cursor_open(pk_encoded_field(pk_encoded_field(a, "params"), ORDER)),
                          pk_cursor_open(pk_encoded_field(pk_encoded_field(b, "params"), ORDER))};
    compare_params(self, self->sides[0].plan->params, self->sides[1].plan->params, ORDER);
    for (size_t i = 0; i < PK_COUNT(fields); i++) {
        pk_diff_field(self->diff, a, b, fields[i]);
    }
    if ((orders[0].left || orders[1].left) && pk_span_equal(value, pk_encoded_field(b, "value"))) {
        pk_diff_enter(self->diff, pk_span_of("value"));
        compare_key_orders(self->diff, value, orders);
    }
}

static plankey_status compare_values(comparison *self) {
    plankey_bytes *bytes[2] = {0};
    plankey_status status = plankey_plan_encode(self->sides[0].plan, &bytes[0]);
    if (status == PLANKEY_OK) {
        status = plankey_plan_encode(self->sides[1].plan, &bytes[1]);
    }
    if (status == PLANKEY_OK) {
        compare_general(self, pk_bytes_span(bytes[0]), pk_bytes_span(bytes[1]));
    }
    plankey_bytes_free(bytes[0]);
    plankey_bytes_free(bytes[1]);
    return status;
}

static plankey_status compare_plans(comparison *self, const plankey_plan *a,
                                    const plankey_plan *b) {
    PK_TRY(pk_diff_new(&self->diff));
    PK_TRY(pk_plan_without_notes(a, &self->sides[0].plan));
    PK_TRY(pk_plan_without_notes(b, &self->sides[1].plan));
    PK_TRY(pk_plans_hide(&self->sides[0].plan, &self->sides[1].plan, self->context));
    return pk_plan_is_general(a) || pk_plan_is_general(b) ? compare_values(self)
                                                          : compare_tables(self);
}

static plankey_status diff_plans(const plankey_plan *a, const plankey_plan *b,
                                 const plankey_context *context, plankey_diff **out,
                                 pk_moves *moves) {
    comparison self = {.context = context};
    plankey_status status = compare_plans(&self, a, b);
    for (size_t i = 0; i < 2; i++) {
        plankey_plan_free(self.sides[i].plan);
        pk_names_free(&self.sides[i].names);
        pk_buffer_free(&self.sides[i].text);
    }
    *moves = self.moves;
    moves->only_choices = moves->choices == plankey_diff_count(self.diff);
    return pk_diff_finish(self.diff, status, out);
}

plankey_status pk_diff_plans(const plankey_plan *a, const plankey_plan *b, plankey_diff **out,
                             pk_moves *moves) {
    return diff_plans(a, b, NULL, out, moves);
}

plankey_status pk_diff_plans_briefly(const plankey_plan *a, const plankey_plan *b,
                                     const plankey_context *context, pk_buffer *out,
                                     pk_moves *moves) {
    enum { NAMED = 3 };
    plankey_diff *diff = NULL;
    PK_TRY(diff_plans(a, b, context, &diff, moves));
    if (!moves->only_choices) { /* what is no choice may be the cause of those that are */
        pk_change *changes = PK_ITEMS(&diff->changes, pk_change);
        pk_change cause = changes[moves->choices];
        memmove(changes + 1, changes, moves->choices * sizeof cause);
        changes[0] = cause;
    }
    pk_diff_summary(out, diff, NAMED);
    plankey_diff_free(diff);
    return pk_buffer_status(out);
}

plankey_status plankey_diff_plans(const plankey_plan *a, const plankey_plan *b,
                                  plankey_diff **out) {
    PK_NEED_OUT(out, a, b);
    pk_moves moves;
    return pk_diff_plans(a, b, out, &moves);
}
