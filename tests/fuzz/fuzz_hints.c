/* What is kept beside a plan: the sizes and conditions in its header, and the name of its card. */
#include "cache/cards.h"
#include "fuzz/fuzz.h"
#include "planner/limits.h"

static plankey_status list(void *self, const char *prefix, const plankey_bytes *cursor,
                           plankey_store_visit_fn visit, void *user, plankey_bytes **next) {
    pk_buffer name = {0};
    (void)cursor, (void)next;
    pk_buffer_puts(&name, prefix);
    pk_buffer_append(&name, ((pk_span *)self)->data, ((pk_span *)self)->size);
    plankey_status status = visit(user, pk_buffer_string(&name), 0, 0);
    pk_buffer_free(&name);
    return status;
}

static plankey_status remove_object(void *self, const char *name) {
    (void)self;
    REQUIRE(strlen(name) <= 200 && strspn(name, PK_CARD_DIGITS "./-") == strlen(name));
    return PLANKEY_OK;
}

static plankey_status visit(void *cache, const plankey_key *key, const pk_card *card,
                            int64_t written) {
    (void)written;
    pk_card_remove(cache, key, card);
    return PLANKEY_OK;
}

/* Whatever a header or a listing says, a card has a name that every store takes. */
static void read_cards(pk_span data) {
    plankey_cache cache = {.store = {.list = list, .remove = remove_object},
                           .self = &data,
                           .mode = PLANKEY_MODE_READ_WRITE,
                           .top_folder = "plankey-v1-0123456789abcdef"};
    pk_scan_limits limits = {SIZE_MAX, SIZE_MAX, 1e30, false};
    pk_card card;
    if (pk_card_read(data, &card)) {
        pk_card_remove(&cache, &(plankey_key){0}, &card);
    }
    memset(&card, 'a', sizeof card);
    REQUIRE_OK(pk_cards_visit(&cache, &card, &limits, NULL, visit, &cache));
}

static plankey_status add_all(void *user, plankey_conditions *out) {
    pk_span name;
    plankey_key digest;
    for (pk_span rest = *(pk_span *)user; pk_conditions_next(&rest, &name, &digest);) {
        (void)plankey_conditions_add(out, name.data, &digest);
    }
    return PLANKEY_OK;
}

static plankey_status differs(void *user, const char *name, plankey_key *digest) {
    (void)user, (void)digest;
    return name[0] % 2 ? PLANKEY_UNFIT : PLANKEY_MISS;
}

/* A caller meets the conditions that it recorded, and can compare any that are stored. */
static void read_conditions(pk_span data) {
    plankey_conditions known = {0};
    plankey_conditions other = {0};
    pk_buffer recorded = {0};
    pk_difference difference;
    if (pk_conditions_record(add_all, &data, (pk_secrets){0}, &recorded) == PLANKEY_OK) {
        REQUIRE(pk_conditions_whole(pk_buffer_span(&recorded)));
        REQUIRE_OK(pk_conditions_learn(&known, pk_buffer_span(&recorded)));
        REQUIRE_OK(pk_conditions_compare(data, &(plankey_call_options){0}, &known, &difference));
        REQUIRE(difference.count == 0);
    }
    REQUIRE_OK(pk_conditions_compare(data, &(plankey_call_options){.condition = differs}, &other,
                                     &difference));
    REQUIRE(!difference.count == !difference.names[0]);
    pk_buffer_free(&recorded);
    pk_conditions_free(&known);
    pk_conditions_free(&other);
}

/* Sizes that can be read come back the same. */
static void read_limits(pk_span data, size_t count) {
    pk_range range = {0};
    pk_range again = {0};
    plankey_bytes *encoded = NULL;
    const plankey_plan plan = {0};
    if (pk_range_decode(&(pk_entry){.limits = data}, count, &range) == PLANKEY_OK) {
        REQUIRE(pk_limits_count(&range.least) == count);
        REQUIRE_OK(pk_limits_encode(&range.least, &encoded));
        REQUIRE_OK(pk_range_decode(&(pk_entry){.limits = pk_bytes_span(encoded)}, count, &again));
        REQUIRE(pk_limits_equal(&range.least, &again.least));
        REQUIRE_OK(pk_range_widen(&again, &range.least, &plan, true));
        REQUIRE_OK(pk_limits_check(&range.least, &again, &plan, true));
    }
    plankey_bytes_free(encoded);
    pk_range_free(&range);
    pk_range_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size) {
        pk_span rest = {(const char *)data + 1, size - 1};
        read_limits(rest, 3 * (1 + (size_t)data[0]));
        read_cards(rest);
        read_conditions(rest);
    }
    return 0;
}
