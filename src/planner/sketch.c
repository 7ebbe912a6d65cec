/* A sketch has six rows of cells. Each field of the context adds its hash to one cell of each row,
 * so one changed field changes one cell a row, and two fields seldom share their cell in all rows.
 * The first two rows choose the cell by the field's outermost two names, so that a change of one
 * whole part also stays small. The last cells have what usually follows from other changes. */
#include "planner/sketch.h"

#include "context/state.h"
#include "diff/diff.h"
#include "key/hash.h"

enum {
    ROWS = 6,
    COARSE_ROWS = 2,
    CELLS = 15,
    AVAILABLE = ROWS * CELLS,
    OPTIONS = AVAILABLE + 1,
    ALL_CELLS = OPTIONS + 2
};
_Static_assert(ALL_CELLS == sizeof((pk_card){0}).sketch, "a sketch has a character for each cell");

static uint64_t hash_span(pk_span span, uint64_t seed) {
    return XXH3_64bits_withSeed(span.data, span.size, seed);
}

/* SplitMix64's last step. */
static uint64_t mix(uint64_t value, uint64_t seed) {
    uint64_t x = (value * UINT64_C(0x9e3779b97f4a7c15)) + seed + 1;
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static uint64_t hash_memories(const pk_buffer *memories) {
    uint64_t hash = 0;
    for (size_t i = 0; i < PK_LENGTH(memories, plankey_memory); i++) {
        for (size_t tier = 0; tier < PK_TIERS; tier++) {
            int64_t size = pk_tier(&PK_ITEMS(memories, plankey_memory)[i], tier);
            hash = mix((uint64_t)pk_memory_step(size), hash);
        }
    }
    return hash;
}

/* Where a field is: a hash of its path, and of that path's first steps that were one of several. */
typedef struct place {
    uint64_t path;
    uint64_t outer[COARSE_ROWS];
    size_t forks;
} place;

static place step(place from, uint64_t name, bool fork) {
    from.path = mix(name, from.path);
    if (fork && from.forks < COARSE_ROWS) {
        from.outer[from.forks++] = from.path;
    }
    return from;
}

static place field(const char *part, pk_span name) {
    return step((place){0}, hash_span(name, hash_span(pk_span_of(part), 0)), true);
}

static void add_leaf(uint64_t *sums, place at, uint64_t value) {
    for (size_t row = 0; row < ROWS; row++) {
        uint64_t chooser = row < at.forks ? at.outer[row] : at.path;
        sums[(row * CELLS) + (mix(row, chooser) % CELLS)] += mix(value, at.path + row);
    }
}

static void add_value(uint64_t *sums, place at, pk_span value) {
    plankey_type type = pk_encoded_type(value);
    pk_cursor cursor = pk_cursor_open(value);
    bool fork = type != PLANKEY_TYPE_RECORD && cursor.left > (type == PLANKEY_TYPE_ARRAY ? 1 : 2);
    if (!cursor.left) {
        add_leaf(sums, at, hash_span(value, 0));
    }
    for (uint64_t index = 0; cursor.left; index++) {
        pk_span item = pk_cursor_next(&cursor);
        uint64_t name =
            type == PLANKEY_TYPE_MAP || type == PLANKEY_TYPE_SET ? hash_span(item, 0) : index;
        add_value(sums, step(at, name, fork),
                  type == PLANKEY_TYPE_MAP ? pk_cursor_next(&cursor) : item);
    }
}

static uint64_t hash_shape(const plankey_context *context, size_t table) {
    const pk_shape *shape = &PK_ITEMS(&context->shapes, pk_shape)[table];
    uint64_t hash = 0;
    for (size_t i = 0; i < shape->dims; i++) {
        hash = mix((uint64_t)shape->size[i], hash);
    }
    return hash;
}

static void add_table_context(uint64_t *sums, const plankey_context *context) {
    const pk_search_space *space = &context->space;
    const pk_span none = {"", 0};
    uint64_t ranks = mix((uint64_t)context->local_world_size, (uint64_t)context->intra_group_size);
    add_leaf(sums, field("ranks", none),
             hash_span(pk_buffer_span(&context->compute_device), ranks));
    add_leaf(sums, field("devices", none), hash_memories(&context->devices));
    add_value(sums, field("topology", none), pk_buffer_span(&context->topology_params));
    add_leaf(sums, field("batch_size", none), (uint64_t)context->batch_size);
    add_value(sums, field("policy", pk_buffer_span(&context->policy)),
              pk_buffer_span(&context->policy_params));
    for (size_t i = 0; i < pk_names_count(&context->table_names); i++) {
        add_leaf(sums, field("tables", pk_names_get(&context->table_names, i)),
                 hash_shape(context, i));
    }
    for (size_t i = 0; i < pk_names_count(&context->constraint_names); i++) {
        add_value(sums, field("constraints", pk_names_get(&context->constraint_names, i)),
                  pk_values_get(&context->constraints, i));
    }
    sums[AVAILABLE] = hash_memories(&context->available);
    for (size_t i = 0; i < PK_LENGTH(&space->tables, size_t); i++) {
        size_t table = PK_ITEMS(&space->tables, size_t)[i];
        uint64_t name = hash_span(pk_names_get(&context->table_names, table), 0);
        sums[OPTIONS + (name % 2)] += hash_span(pk_values_get(&space->options, i), name);
    }
}

static void add_general_context(uint64_t *sums, const plankey_context *context) {
    uint64_t budgets = 0;
    for (size_t i = 0; i < pk_amounts_count(&context->budgets); i++) {
        budgets += hash_span(pk_names_get(&context->budgets.names, i),
                             (uint64_t)pk_memory_step(pk_amounts_size(&context->budgets, i)));
    }
    add_leaf(sums, field("budgets", (pk_span){"", 0}), budgets);
    add_value(sums, (place){0}, pk_buffer_span(&context->inputs));
}

static char digit(uint64_t value, size_t position) {
    return PK_CARD_DIGITS[mix(position, value) % (sizeof PK_CARD_DIGITS - 1)];
}

pk_card pk_sketch_of(const plankey_context *context, bool request) {
    uint64_t sums[ALL_CELLS] = {0};
    pk_card card;
    bool general = pk_context_is_general(context);
    (general ? add_general_context : add_table_context)(sums, context);
    add_value(sums, (place){.path = 1}, pk_buffer_span(&context->planner));
    uint64_t group = hash_span(pk_context_planner(context, "name"), (2U * general) + request);
    for (size_t i = 0; i < sizeof card.group; i++) {
        card.group[i] = digit(group, i);
    }
    for (size_t i = 0; i < sizeof card.sketch; i++) {
        card.sketch[i] = digit(sums[i], i);
    }
    return card;
}

unsigned pk_sketch_distance(const pk_card *a, const pk_card *b) {
    unsigned distance = 0;
    for (size_t i = 0; i < ALL_CELLS; i++) {
        if (a->sketch[i] != b->sketch[i]) {
            distance += i < AVAILABLE ? 4 : 1;
        }
    }
    return distance;
}

bool pk_contexts_comparable(const plankey_context *a, const plankey_context *b) {
    return pk_context_is_general(a) == pk_context_is_general(b) &&
           pk_span_equal(pk_context_planner(a, "name"), pk_context_planner(b, "name"));
}

static const pk_span empty_map = {"\x80", 1};

typedef struct tally {
    size_t equal;
    size_t different;
    size_t reshaped; /* those of the latter that differ by more than their numbers */
} tally;

static bool is_scalar(pk_span value) {
    return !pk_cursor_open(value).left;
}

static bool is_number(pk_span value) {
    plankey_type type = pk_encoded_type(value);
    return type == PLANKEY_TYPE_INT || type == PLANKEY_TYPE_FLOAT;
}

/* Whether both are numbers, or lists of one length that start with numbers. */
static bool are_figures(pk_span a, pk_span b) {
    pk_cursor left = pk_cursor_open(a);
    pk_cursor right = pk_cursor_open(b);
    return left.left == right.left && is_number(left.left ? pk_cursor_next(&left) : a) &&
           is_number(right.left ? pk_cursor_next(&right) : b);
}

/* Counts the fields of two values, of which one may be absent. A list of scalars is one field. */
static void count_fields(pk_span a, pk_span b, tally *out) {
    pk_span some = a.size ? a : b;
    plankey_type type = pk_encoded_type(some);
    pk_cursor items[] = {pk_cursor_open(a), pk_cursor_open(b)};
    pk_cursor first = pk_cursor_open(some);
    bool alike = !a.size || !b.size || pk_encoded_type(b) == type;
    if (alike && type == PLANKEY_TYPE_MAP && first.left) {
        pk_span key;
        pk_span values[2];
        for (pk_merge merge = pk_merge_open(a.size ? a : empty_map, b.size ? b : empty_map);
             pk_merge_next(&merge, &key, values);) {
            count_fields(values[0], values[1], out);
        }
    } else if (alike && (type == PLANKEY_TYPE_RECORD ||
                         (type == PLANKEY_TYPE_ARRAY && !is_scalar(pk_cursor_next(&first))))) {
        for (size_t i = 0; items[0].left || items[1].left; i++) {
            pk_span left = pk_cursor_next(&items[0]);
            pk_span right = pk_cursor_next(&items[1]);
            if (type == PLANKEY_TYPE_ARRAY ||
                i == 2) { /* a record's value follows its marker and name */
                count_fields(left, right, out);
            }
        }
    } else if (pk_span_equal(a, b)) {
        out->equal++;
    } else {
        out->different++;
        out->reshaped += !are_figures(a, b);
    }
}

/* Two models resemble each other if half the tables of the smaller are in both by name. Names such
 * as "table_0" say little, so with other tables beside them, one must also have kept its shape. */
static bool tables_resemble(const plankey_context *a, const plankey_context *b) {
    size_t counts[] = {pk_names_count(&a->table_names), pk_names_count(&b->table_names)};
    size_t shared = 0;
    size_t equal = 0;
    for (size_t i = 0; i < counts[0]; i++) {
        size_t other = pk_names_find(&b->table_names, pk_names_get(&a->table_names, i));
        shared += other != PK_NOT_FOUND;
        equal += other != PK_NOT_FOUND && hash_shape(a, i) == hash_shape(b, other);
    }
    return 2 * shared >= pk_smaller(counts[0], counts[1]) &&
           (equal || (shared == counts[0] && shared == counts[1]));
}

bool pk_contexts_resemble(const plankey_context *a, const plankey_context *b) {
    enum { FEW = 2, SEVERAL = 8 };
    tally fields = {0};
    if (!pk_context_is_general(a)) {
        return tables_resemble(a, b);
    }
    count_fields(pk_buffer_span(&a->inputs), pk_buffer_span(&b->inputs), &fields);
    /* One setting, such as a batch size, may change every figure of a profile. */
    return !fields.reshaped || fields.different <= (fields.equal ? SEVERAL : FEW) ||
           fields.different <= fields.equal;
}
