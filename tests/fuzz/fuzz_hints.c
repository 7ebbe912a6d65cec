/* What the planner keeps beside a plan: the sizes in its header, its digests, and index lists. */
#include "cache/index.h"
#include "fuzz/fuzz.h"
#include "planner/digests.h"
#include "planner/limits.h"

/* A store in which every object is a whole entry, with the fuzzer's bytes as its payload. */
static plankey_status get(void *self, const char *name, size_t limit, bool use,
                          plankey_bytes **out) {
    pk_entry entry = {
        .kind = pk_span_of("index"), .writer = pk_span_of(""), .payload = *(pk_span *)self};
    (void)limit, (void)use;
    REQUIRE(pk_name_parse("plankey-v1", name, &entry.place));
    size_t skipped = entry.place.key.bytes[0] % 2 ? entry.payload.size / 2 : 0;
    entry.payload = (pk_span){entry.payload.data + skipped, entry.payload.size - skipped};
    return pk_entry_encode(&entry, (pk_span){0}, out);
}

static plankey_status put(void *self, const char *name, const void *data, size_t size) {
    (void)self, (void)name, (void)data;
    REQUIRE(size < 16384);
    return PLANKEY_OK;
}

static plankey_status remove_object(void *self, const char *name) {
    (void)self, (void)name;
    return PLANKEY_OK;
}

static plankey_status visit(void *count, const pk_index_item *item) {
    pk_digests digests;
    pk_digests_read(item->digests, &(pk_digests){0}, &digests);
    REQUIRE(++*(size_t *)count <= 64);
    return PLANKEY_OK;
}

static void read_lists(pk_span data) {
    plankey_cache cache = {.store = {.get = get, .put = put, .remove = remove_object},
                           .self = &data,
                           .mode = PLANKEY_MODE_READ_WRITE,
                           .top_folder = "plankey-v1"};
    uint8_t id[PK_LIST_ID_SIZE] = {(uint8_t)data.size};
    size_t count = 0;
    cache.counters.store = &cache.store;
    REQUIRE_OK(pk_index_visit(&cache, id, visit, &count));
    pk_index_add(&cache,
                 &(pk_entry){.writer = pk_span_of(""), .lists = {(const char *)id, sizeof id}});
}

/* Sizes that can be read come back the same. */
static void read_limits(pk_span data, size_t count) {
    pk_limits limits = {0};
    pk_limits again = {0};
    plankey_bytes *encoded = NULL;
    if (pk_limits_decode(data, count, &limits) == PLANKEY_OK) {
        REQUIRE(pk_limits_count(&limits) == count);
        REQUIRE_OK(pk_limits_encode(&limits, &encoded));
        REQUIRE_OK(pk_limits_decode(pk_bytes_span(encoded), count, &again));
        pk_range range = {0};
        REQUIRE_OK(pk_range_add(&range, &again));
        REQUIRE_OK(pk_range_pool(&range, 3));
        REQUIRE_OK(pk_limits_check(&limits, &range, &(plankey_plan){0}, true));
        pk_range_free(&range);
        REQUIRE(pk_limits_equal(&limits, &again));
    }
    plankey_bytes_free(encoded);
    pk_limits_free(&limits);
    pk_limits_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size) {
        pk_span rest = {(const char *)data + 1, size - 1};
        read_limits(rest, 3 * (1 + (size_t)data[0]));
        read_lists(rest);
    }
    return 0;
}
