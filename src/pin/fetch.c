/* Pinning a plan that a cache holds. */
#include "pin/pin.h"

#include "planner/limits.h"
#include "planner/stored.h"

#include <math.h>

typedef struct search {
    plankey_cache *cache;
    const char *producer;
    pk_limits near;
    plankey_key target; /* that a request leads to */
    plankey_pin *best;
    int flaws; /* of the best, which outweigh its distance */
    double distance;
    size_t count;
    bool varies;
} search;

/* Keeps the better of `pin` and the best so far, and leaves the other in `pin`. */
static plankey_status compare(search *self, plankey_pin *pin) {
    pk_limits then = {0};
    double distance = 0;
    pk_span producer = pk_span_of(plankey_plan_producer(pin->plan));
    int flaws = (2 * !pin->context) +
                (self->producer && !pk_span_equal(producer, pk_span_of(self->producer)));
    plankey_status status = pin->context ? pk_limits_of(pin->context, &then) : PLANKEY_OK;
    for (size_t i = 0; i < pk_smaller(pk_limits_count(&then), pk_limits_count(&self->near)); i++) {
        distance += fabs(
            (double)(PK_ITEMS(&then.sizes, int64_t)[i] - PK_ITEMS(&self->near.sizes, int64_t)[i]));
    }
    pk_limits_free(&then);
    if (!self->count++ || flaws < self->flaws ||
        (flaws == self->flaws && distance < self->distance)) {
        plankey_pin beaten = *self->best;
        *self->best = *pin;
        *pin = beaten;
        self->flaws = flaws;
        self->distance = distance;
    }
    return status;
}

/* Takes each entry and then refuses it, so that the look-up goes on to the next slot. */
static plankey_status consider(void *user, pk_span payload, const pk_entry *stored) {
    search *self = user;
    plankey_pin pin = {.has_key = true, .key = pk_entry_base(stored)};
    if (pk_is_request_key(&pin.key) && pk_entry_source(stored, &self->target)) {
        return PLANKEY_OK;
    }
    self->varies |= stored->base.size > 0;
    plankey_status status = plankey_plan_decode(payload.data, payload.size, &pin.plan);
    if (status == PLANKEY_OK) {
        status = pk_entry_context(self->cache, stored, &pin.context);
    }
    if (status == PLANKEY_OK || status == PLANKEY_MISS) {
        status = compare(self, &pin);
    }
    pk_pin_release(&pin);
    return status == PLANKEY_OK || status == PLANKEY_INVALID
               ? pk_fail(PLANKEY_UNFIT, "it is not a plan")
               : status;
}

static plankey_status visit(search *self, plankey_key key) {
    plankey_result *result = NULL;
    pk_call call;
    PK_TRY(pk_call_init(&call, NULL));
    call.inspecting = true;
    call.check = consider;
    call.self = self;
    plankey_status status = pk_cache_get(self->cache, &key, &call, &result);
    plankey_result_free(result);
    return status;
}

plankey_status pk_pin_choose(plankey_cache *cache, const plankey_key *key,
                             const plankey_context *near, const char *producer, plankey_pin *out,
                             pk_pin_choices *choices) {
    search self = {.cache = cache, .producer = producer, .best = out};
    plankey_status status = near ? pk_limits_of(near, &self.near) : PLANKEY_OK;
    if (status == PLANKEY_OK) {
        status = visit(&self, *key);
    }
    if (status == PLANKEY_OK) {
        status = visit(&self, self.target);
    }
    pk_limits_free(&self.near);
    *choices = (pk_pin_choices){self.count, self.varies};
    if (self.count && (status == PLANKEY_OK || status == PLANKEY_MISS)) {
        return PLANKEY_OK;
    }
    return status == PLANKEY_OK ? pk_fail(PLANKEY_MISS, "the key leads to no plan") : status;
}

plankey_status plankey_pin_fetch(plankey_cache *cache, const plankey_key *key,
                                 const plankey_context *near, const char *producer,
                                 plankey_pin **out) {
    PK_NEED_OUT(out, cache, key);
    plankey_pin stored = {0};
    plankey_result *used = NULL;
    pk_pin_choices choices;
    char hex[PLANKEY_HEX_SIZE];
    plankey_status status = pk_pin_choose(cache, key, near, producer, &stored, &choices);
    /* Otherwise the pinned plan would change whenever some job stored another variant. */
    if (status == PLANKEY_OK && choices.varies) {
        status = pk_fail(PLANKEY_UNFIT, "it has plans that were made with different files or code, "
                                        "so the key names no one plan; pin a file instead");
    }
    if (status == PLANKEY_OK) {
        (void)plankey_cache_get(cache, &stored.key, NULL, &used); /* keeps it from eviction */
        status = stored.context
                     ? plankey_pin_new(stored.plan, stored.context, &stored.key, out)
                     : pk_fail(PLANKEY_MISS, "the context of its plan is no longer in the cache");
    }
    plankey_result_free(used);
    pk_pin_release(&stored);
    plankey_key_to_hex(key, hex);
    return pk_in_pin(hex, status);
}
