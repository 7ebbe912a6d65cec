#include "planner/limits.h"

#include "base/text.h"
#include "context/state.h"

#include <inttypes.h>

/* More memory than both of these might have led the planner to a better plan. */
enum { ROOM_BYTES = 16 << 20, ROOM_FRACTION = 1024 };

plankey_status pk_limits_of(const plankey_context *context, pk_limits *out) {
    const pk_amounts *budgets = &context->budgets;
    pk_names_sorted(&budgets->names, &out->names);
    for (size_t i = 0; i < PK_LENGTH(&out->names, pk_span); i++) {
        int64_t size = pk_amounts_find(budgets, PK_ITEMS(&out->names, pk_span)[i]);
        pk_buffer_append(&out->sizes, &size, sizeof size);
    }
    for (size_t tier = 0; tier < PK_TIERS; tier++) {
        for (size_t rank = 0; rank < PK_LENGTH(&context->available, plankey_memory); rank++) {
            int64_t size = pk_tier(&PK_ITEMS(&context->available, plankey_memory)[rank], tier);
            pk_buffer_append(&out->sizes, &size, sizeof size);
        }
    }
    PK_TRY(pk_buffer_status(&out->names));
    return pk_buffer_status(&out->sizes);
}

void pk_limits_free(pk_limits *limits) {
    pk_buffer_free(&limits->sizes);
    pk_buffer_free(&limits->names);
}

bool pk_limits_equal(const pk_limits *a, const pk_limits *b) {
    bool equal = a->names.size == b->names.size &&
                 pk_span_equal(pk_buffer_span(&a->sizes), pk_buffer_span(&b->sizes));
    for (size_t i = 0; equal && i < PK_LENGTH(&a->names, pk_span); i++) {
        equal = pk_span_equal(PK_ITEMS(&a->names, pk_span)[i], PK_ITEMS(&b->names, pk_span)[i]);
    }
    return equal;
}

/* An array with two integers for each run of equal sizes: how many they are, and their difference
 * from the run before. */
plankey_status pk_limits_encode(const pk_limits *limits, plankey_bytes **out) {
    const int64_t *sizes = PK_ITEMS(&limits->sizes, const int64_t);
    size_t count = pk_limits_count(limits);
    plankey_writer writer = {0};
    *out = NULL;
    if (count == 0) {
        return PLANKEY_OK;
    }
    plankey_write_array(&writer);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && sizes[end] == sizes[first]) {
            end++;
        }
        plankey_write_uint(&writer, end - first);
        plankey_write_int(&writer, sizes[first] - (first ? sizes[first - 1] : 0));
    }
    plankey_write_end(&writer);
    PK_TRY(pk_writer_finish(&writer, out));
    if (plankey_bytes_size(*out) > PK_MAX_LIMITS) {
        plankey_bytes_free(*out);
        *out = NULL;
    }
    return PLANKEY_OK;
}

static plankey_status read_runs(const msgpack_object *root, size_t count, pk_limits *out) {
    size_t length = 0;
    const msgpack_object *items = pk_object_items(root, &length);
    int64_t size = 0;
    for (size_t i = 0; i + 1 < length; i += 2) {
        int64_t run = 0;
        int64_t change = 0;
        PK_TRY(pk_read_int(&items[i], NULL, &run));
        PK_TRY(pk_read_int(&items[i + 1], NULL, &change));
        if ((uint64_t)run > count - pk_limits_count(out) ||
            __builtin_add_overflow(size, change, &size) || size < 0) {
            return PLANKEY_MISS;
        }
        while (run-- > 0) {
            pk_buffer_append(&out->sizes, &size, sizeof size);
        }
    }
    PK_TRY(pk_buffer_status(&out->sizes));
    return pk_limits_count(out) == count ? PLANKEY_OK : PLANKEY_MISS;
}

/* Reads `count` sizes from a header into an empty list; PLANKEY_MISS if it does not have them. */
static plankey_status decode(pk_span encoded, size_t count, pk_limits *out) {
    pk_document document;
    if (!encoded.size) {
        return count ? PLANKEY_MISS : PLANKEY_OK;
    }
    plankey_status status = pk_document_read(&document, encoded);
    if (status == PLANKEY_OK) {
        status = read_runs(pk_document_root(&document), count, out);
    }
    pk_document_free(&document);
    if (status != PLANKEY_OK) {
        pk_buffer_clear(&out->sizes);
    }
    return status == PLANKEY_INVALID ? PLANKEY_MISS : status;
}

void pk_range_free(pk_range *range) {
    pk_limits_free(&range->least);
    pk_limits_free(&range->most);
}

plankey_status pk_range_decode(const pk_entry *entry, size_t count, pk_range *out) {
    PK_TRY(decode(entry->limits, count, &out->least));
    plankey_status status = decode(entry->ceiling, count, &out->most);
    return status == PLANKEY_MISS ? pk_range_add(out, &out->least) : status;
}

static plankey_status extend(pk_limits *end, const pk_limits *sizes, bool upwards) {
    if (!end->sizes.size) {
        pk_buffer_append(&end->sizes, sizes->sizes.data, sizes->sizes.size);
    }
    for (size_t i = 0; i < pk_limits_count(end) && i < pk_limits_count(sizes); i++) {
        int64_t *own = &PK_ITEMS(&end->sizes, int64_t)[i];
        int64_t size = PK_ITEMS(&sizes->sizes, const int64_t)[i];
        *own = (size > *own) == upwards ? size : *own;
    }
    return pk_buffer_status(&end->sizes);
}

plankey_status pk_range_add(pk_range *range, const pk_limits *sizes) {
    PK_TRY(extend(&range->least, sizes, false));
    return extend(&range->most, sizes, true);
}

static int largest_first(const void *a, const void *b) {
    int64_t left = **(int64_t *const *)a;
    int64_t right = **(int64_t *const *)b;
    return (left < right) - (left > right);
}

/* Sizes of one tier whose ranges overlap are taken to be of like devices, and each gets the most
 * that any of them has had. Otherwise, among many devices, nearly every start would bring a new
 * most for one. */
static plankey_status pool(pk_range *range, size_t tiers) {
    int64_t *most = PK_ITEMS(&range->most.sizes, int64_t);
    const int64_t *least = PK_ITEMS(&range->least.sizes, const int64_t);
    size_t count = pk_limits_count(&range->most) / tiers;
    pk_buffer varying = {0}; /* int64_t *, into `most` */
    for (size_t tier = 0; tier < tiers; tier++) {
        varying.size = 0;
        for (size_t i = tier * count; i < (tier + 1) * count; i++) {
            int64_t *size = &most[i];
            pk_buffer_append(&varying, (const void *)&size, most[i] > least[i] ? sizeof size : 0);
        }
        pk_buffer_sort(&varying, sizeof(int64_t *), largest_first);
        const int64_t *leader = NULL;
        for (size_t i = 0; i < PK_LENGTH(&varying, int64_t *); i++) {
            int64_t *size = PK_ITEMS(&varying, int64_t *)[i];
            leader = leader && *size >= least[leader - most] ? leader : size;
            *size = *leader;
        }
    }
    plankey_status status = pk_buffer_status(&varying);
    pk_buffer_free(&varying);
    return status;
}

/* How many of the first sizes are of a faster tier than one that the plan uses. There one byte more
 * may bring a table home, at a fraction of the cost. A budget has no tier, so each may be such. */
static size_t count_tight(const pk_limits *own, const plankey_plan *plan) {
    size_t slowest = 0;
    for (size_t i = 0; i < PK_LENGTH(&plan->shards, pk_placed_shard); i++) {
        const plankey_memory *storage = &PK_ITEMS(&plan->shards, pk_placed_shard)[i].shard.storage;
        for (size_t tier = slowest + 1; tier < PK_TIERS; tier++) {
            slowest = pk_tier(storage, tier) > 0 ? tier : slowest;
        }
    }
    size_t count = pk_limits_count(own);
    return own->names.size && slowest ? count : slowest * (count / PK_TIERS);
}

plankey_status pk_range_widen(pk_range *range, const pk_limits *own, const plankey_plan *plan,
                              bool jittering) {
    PK_TRY(pk_range_add(range, own));
    PK_TRY(jittering ? pool(range, own->names.size ? 1 : PK_TIERS) : PLANKEY_OK);
    /* Two ranks that each had more at another time may hold together what neither could alone. */
    for (size_t i = count_tight(own, plan); i-- > 0;) {
        PK_ITEMS(&range->most.sizes, int64_t)[i] = PK_ITEMS(&own->sizes, const int64_t)[i];
    }
    return PLANKEY_OK;
}

static plankey_status refuse(const pk_limits *own, size_t index, int64_t had) {
    int64_t has = PK_ITEMS(&own->sizes, int64_t)[index];
    size_t ranks = own->names.size ? 1 : (pk_limits_count(own) + PK_TIERS - 1) / PK_TIERS;
    const pk_path *rank =
        PK_INDEX(PK_FIELD(PK_FIELD(NULL, "reservation"), "available"), index % ranks);
    const pk_path *path = own->names.size ? PK_SPAN_FIELD(PK_FIELD(NULL, "budgets"),
                                                          PK_ITEMS(&own->names, pk_span)[index])
                                          : PK_FIELD(rank, pk_tier_names[index / ranks]);
    if (has > had) {
        return pk_fail_at(PLANKEY_UNFIT, path,
                          "there is %s more than the %s that the plan was made for, so the "
                          "planner may now choose better",
                          pk_format_size((uint64_t)(has - had)).text,
                          pk_format_size((uint64_t)had).text);
    }
    return pk_fail_at(PLANKEY_UNFIT, path,
                      "the plan was made for %" PRId64 " bytes and does not say how many of them "
                      "it uses, and the budget is %" PRId64,
                      had, has);
}

plankey_status pk_limits_check(const pk_limits *own, const pk_range *planned,
                               const plankey_plan *plan, bool foreign) {
    size_t count = pk_limits_count(own);
    size_t tight = count_tight(own, plan);
    bool budgets = own->names.size;
    for (size_t i = 0; i < count && i < pk_limits_count(&planned->most); i++) {
        int64_t has = PK_ITEMS(&own->sizes, int64_t)[i];
        int64_t least = PK_ITEMS(&planned->least.sizes, int64_t)[i];
        int64_t most = PK_ITEMS(&planned->most.sizes, int64_t)[i];
        if (has > most &&
            (i < tight || (has - most > ROOM_BYTES && has - most > most / ROOM_FRACTION))) {
            return refuse(own, i, most);
        }
        if (has < least &&
            (foreign ||
             (budgets && pk_amounts_find(&plan->usage, PK_ITEMS(&own->names, pk_span)[i]) < 0))) {
            return refuse(own, i, least);
        }
    }
    return PLANKEY_OK;
}
