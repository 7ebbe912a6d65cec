#include "planner/sketch.h"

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
        sums[PK_SKETCH_TABLES + (name % PK_SKETCH_GROUPS)] += digest;
    }
    for (size_t i = 0; i < pk_names_count(&context->constraint_names); i++) {
        uint64_t name = hash_span(pk_names_get(&context->constraint_names, i), 0);
        sums[PK_SKETCH_CONSTRAINTS + (name % PK_SKETCH_GROUPS)] +=
            hash_span(pk_values_get(&context->constraints, i), name);
    }
    for (size_t i = 0; i < PK_LENGTH(&space->tables, size_t); i++) {
        size_t table = PK_ITEMS(&space->tables, size_t)[i];
        uint64_t name = hash_span(pk_names_get(&context->table_names, table), 0);
        sums[PK_SKETCH_OPTIONS + (name % PK_SKETCH_GROUPS)] +=
            hash_span(pk_values_get(&space->options, i), name);
    }
}

plankey_status pk_sketch_of(plankey_context *context, pk_sketch *out) {
    uint64_t sums[PK_SKETCH_DIGESTS] = {0};
    plankey_key key;
    PK_TRY(plankey_context_key(context, &key)); /* it is complete, and its last option ended */

    uint64_t topology = hash_span(pk_buffer_span(&context->topology_params), 0);
    topology = hash_span(pk_buffer_span(&context->compute_device), topology);
    topology = hash_int(context->local_world_size, hash_int(context->intra_group_size, topology));
    sums[PK_SKETCH_TOPOLOGY] = hash_memories(&context->devices, topology);
    sums[PK_SKETCH_BATCH_SIZE] = hash_int(context->batch_size, 0);
    sums[PK_SKETCH_POLICY] = hash_span(pk_buffer_span(&context->policy_params),
                                       hash_span(pk_buffer_span(&context->policy), 0));
    sums[PK_SKETCH_AVAILABLE] = hash_memories(&context->available, 0);
    sums[PK_SKETCH_PLANNER] = hash_span(pk_buffer_span(&context->planner), 0);
    add_lists(context, sums);

    for (size_t i = 0; i < PK_SKETCH_DIGESTS; i++) {
        for (size_t j = 0; j < sizeof out->digests[i]; j++) {
            out->digests[i][j] = (uint8_t)(sums[i] >> (8 * j));
        }
    }
    return PLANKEY_OK;
}

static unsigned weight(size_t part) {
    if (part >= PK_SKETCH_OPTIONS || part == PK_SKETCH_AVAILABLE) {
        return 1;
    }
    return part >= PK_SKETCH_TABLES && part < PK_SKETCH_CONSTRAINTS ? 48 : 32;
}

unsigned pk_sketch_distance(const pk_sketch *a, const pk_sketch *b) {
    unsigned distance = 0;
    for (size_t i = 0; i < PK_SKETCH_DIGESTS; i++) {
        distance += memcmp(a->digests[i], b->digests[i], sizeof a->digests[i]) ? weight(i) : 0;
    }
    return distance;
}
