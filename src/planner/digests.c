#include "planner/digests.h"

#include "context/state.h"
#include "key/hash.h"

static uint64_t hash(const void *data, size_t size, uint64_t seed) {
    return XXH3_64bits_withSeed(data, size, seed);
}

static uint64_t hash_span(pk_span span, uint64_t seed) {
    return hash(span.data, span.size, seed);
}

static uint64_t hash_int(int64_t value, uint64_t seed) {
    uint8_t bytes[8];
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = (uint8_t)((uint64_t)value >> (8 * i));
    }
    return hash(bytes, sizeof bytes, seed);
}

static uint64_t hash_memories(const pk_buffer *memories, uint64_t seed) {
    for (size_t i = 0; i < PK_LENGTH(memories, plankey_memory); i++) {
        for (size_t tier = 0; tier < PK_TIERS; tier++) {
            int64_t size = pk_tier(&PK_ITEMS(memories, plankey_memory)[i], tier);
            seed = hash_int(pk_memory_step(size), seed);
        }
    }
    return seed;
}

/* Sums, so that the order of arrival does not count. */
static void add_lists(const plankey_context *context, uint64_t *sums) {
    const pk_search_space *space = &context->space;
    for (size_t i = 0; i < pk_names_count(&context->table_names); i++) {
        const pk_shape *shape = &PK_ITEMS(&context->shapes, pk_shape)[i];
        uint64_t name = hash_span(pk_names_get(&context->table_names, i), 0);
        uint64_t digest = name;
        for (size_t j = 0; j < shape->dims; j++) {
            digest = hash_int(shape->size[j], digest);
        }
        sums[PK_DIGEST_TABLES + (name % PK_DIGEST_GROUPS)] += digest;
    }
    for (size_t i = 0; i < pk_names_count(&context->constraint_names); i++) {
        uint64_t name = hash_span(pk_names_get(&context->constraint_names, i), 0);
        sums[PK_DIGEST_CONSTRAINTS + (name % PK_DIGEST_GROUPS)] +=
            hash_span(pk_values_get(&context->constraints, i), name);
    }
    for (size_t i = 0; i < PK_LENGTH(&space->tables, size_t); i++) {
        size_t table = PK_ITEMS(&space->tables, size_t)[i];
        uint64_t name = hash_span(pk_names_get(&context->table_names, table), 0);
        sums[PK_DIGEST_OPTIONS + (name % PK_DIGEST_GROUPS)] +=
            hash_span(pk_values_get(&space->options, i), name);
    }
}

static void add_table_context(const plankey_context *context, uint64_t *sums) {
    uint64_t topology = hash_span(pk_buffer_span(&context->topology_params), 0);
    topology = hash_span(pk_buffer_span(&context->compute_device), topology);
    topology = hash_int(context->local_world_size, hash_int(context->intra_group_size, topology));
    sums[PK_DIGEST_TOPOLOGY] = hash_memories(&context->devices, topology);
    sums[PK_DIGEST_BATCH_SIZE] = hash_int(context->batch_size, 0);
    sums[PK_DIGEST_POLICY] = hash_span(pk_buffer_span(&context->policy_params),
                                       hash_span(pk_buffer_span(&context->policy), 0));
    sums[PK_DIGEST_AVAILABLE] = hash_memories(&context->available, 0);
    add_lists(context, sums);
}

enum { HALF = (PK_DIGESTS - PK_DIGEST_TABLES) / 2, NO_HALF = 2 };

/* Adds each value that lies `levels` below `value`, or ends above that, to the group of its path.
 * The children of the first container that has several go to the two halves of the groups in turn,
 * so that any change within one child leaves the other half alone. */
static void add_inputs(pk_span value, uint64_t path, unsigned levels, size_t half, uint64_t *sums) {
    bool map = pk_encoded_type(value) == PK_TYPE_MAP;
    pk_cursor cursor = pk_cursor_open(value);
    bool deals = half == NO_HALF && cursor.left > (map ? 2 : 1);
    if (levels == 0 || cursor.left == 0) {
        sums[PK_DIGEST_TABLES + (half % 2 * HALF) + (path % HALF)] += hash_span(value, path);
        return;
    }
    for (size_t index = 0; cursor.left; index++) {
        uint64_t step =
            map ? hash_span(pk_cursor_next(&cursor), path) : hash_int((int64_t)index, path);
        add_inputs(pk_cursor_next(&cursor), step, levels - 1, deals ? index % 2 : half, sums);
    }
}

static void add_general_context(const plankey_context *context, uint64_t *sums) {
    const pk_amounts *budgets = &context->budgets;
    for (size_t i = 0; i < pk_amounts_count(budgets); i++) {
        sums[PK_DIGEST_AVAILABLE] += hash_int(pk_memory_step(pk_amounts_size(budgets, i)),
                                              hash_span(pk_names_get(&budgets->names, i), 0));
    }
    add_inputs(pk_buffer_span(&context->inputs), 0, 4, NO_HALF, sums);
}

static void shorten(uint64_t digest, uint8_t out[4]) {
    for (size_t i = 0; i < 4; i++) {
        out[i] = (uint8_t)(digest >> (8 * i));
    }
}

plankey_status pk_digests_of(plankey_context *context, pk_digests *out) {
    uint64_t sums[PK_DIGESTS] = {0};
    plankey_key key;
    bool general = pk_context_is_general(context);
    PK_TRY(plankey_context_key(context, &key)); /* it is complete, and its last option ended */
    (general ? add_general_context : add_table_context)(context, sums);
    sums[PK_DIGEST_PLANNER] = hash_span(pk_buffer_span(&context->planner), 0);
    for (size_t i = 0; i < PK_DIGESTS; i++) {
        shorten(sums[i], out->of[i]);
    }
    shorten(hash_span(pk_context_planner(context, "name"), general), out->planner);
    return PLANKEY_OK;
}

bool pk_digests_read(pk_span stored, const pk_digests *wanted, pk_digests *out) {
    if (stored.size < sizeof out->of) {
        return false;
    }
    *out = *wanted;
    memcpy(out, stored.data, stored.size < sizeof *out ? sizeof out->of : sizeof *out);
    return memcmp(out->planner, wanted->planner, sizeof out->planner) == 0;
}

static unsigned weight(size_t index) {
    if (index >= PK_DIGEST_OPTIONS || index == PK_DIGEST_AVAILABLE) {
        return 1;
    }
    return index >= PK_DIGEST_TABLES && index < PK_DIGEST_CONSTRAINTS ? 48 : 32;
}

unsigned pk_digests_distance(uint64_t differences, bool general) {
    unsigned distance = 0;
    for (size_t i = 0; i < PK_DIGESTS; i++) {
        if (differences >> i & 1) {
            distance += general ? 1 : weight(i);
        }
    }
    return distance;
}

uint64_t pk_digests_differences(const pk_digests *a, const pk_digests *b) {
    uint64_t differences = 0;
    for (size_t i = 0; i < PK_DIGESTS; i++) {
        differences |= (uint64_t)(memcmp(a->of[i], b->of[i], sizeof a->of[i]) != 0) << i;
    }
    return differences;
}

pk_digests_lists pk_digests_lists_of(const pk_digests *digests, bool general, pk_key_role role) {
    size_t half = general ? HALF : PK_DIGEST_GROUPS / 2;
    pk_digests_lists lists;
    for (size_t i = 0; i < PK_DIGEST_LISTS; i++) {
        uint64_t id = hash(digests->planner, sizeof digests->planner, (i << 8) + role);
        if (i < 2) {
            id =
                hash(&digests->of[PK_DIGEST_TABLES + (i * half)], half * sizeof digests->of[0], id);
        }
        shorten(id, lists.ids[i]);
        shorten(id >> 32, lists.ids[i] + 4);
    }
    return lists;
}
