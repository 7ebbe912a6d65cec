/* A request usually has the real context's memory sizes. Then its entry is empty, and each plan of
 * the real context is judged with the request in that context's place.
 *
 * Otherwise the request's sizes cannot tell what fits. Then its entry holds the SHA-256 of one plan
 * and the request's sizes at the time, and serves only that plan, to callers that have no less. */
#include "planner/request.h"

#include "cache/lookup.h"
#include "context/state.h"

#define KIND_REQUEST "request"

plankey_status pk_request_init(pk_job *request, plankey_cache *cache, plankey_context *context,
                               const plankey_call_options *options) {
    PK_TRY(pk_job_init(request, cache, context, options));
    PK_TRY(pk_context_require_exact(context));
    plankey_key own = request->key;
    return pk_marked_key(PK_KEY_REQUEST, &own, sizeof own, &request->key);
}

static plankey_status digest_of(pk_span payload, plankey_key *out) {
    return plankey_key_of_bytes(payload.data, payload.size, out);
}

typedef struct search {
    pk_job *request;
    const pk_entry *entry; /* the request's, which is being followed */
    pk_call call;          /* for the real context's slots */
    pk_lookup lookup;
    plankey_result *found;
} search;

static plankey_status check_sizes(const pk_job *request, const pk_entry *entry) {
    pk_range then = {0};
    plankey_status status = pk_range_decode(entry, pk_limits_count(&request->limits), &then);
    if (status == PLANKEY_OK) {
        status = pk_limits_check(&request->limits, &then, request->checked, true);
    }
    pk_range_free(&then);
    return status == PLANKEY_MISS ? pk_fail(PLANKEY_UNFIT, "its sizes are unknown") : status;
}

static plankey_status check_named_plan(void *user, pk_span payload, const pk_entry *stored) {
    const search *self = user;
    pk_job *request = self->request;
    plankey_key digest;
    PK_TRY(digest_of(payload, &digest));
    if (!pk_span_equal(self->entry->payload,
                       (pk_span){(const char *)digest.bytes, sizeof digest.bytes})) {
        return pk_fail(PLANKEY_UNFIT, "it is not the plan that the request was stored with");
    }
    PK_TRY(pk_job_read_plan(request, payload, stored));
    PK_TRY(check_sizes(request, self->entry));
    bool same_kind =
        pk_plan_is_general(request->checked) == pk_context_is_general(request->context);
    bool trusts_shards = pk_span_equal(stored->kind, pk_span_of(PK_KIND_PLAN));
    return same_kind ? pk_plan_check(request->checked, request->context, trusts_shards)
                     : PLANKEY_OK;
}

/* Accepts a request's entry if it leads to a plan that suits this caller. */
static plankey_status follow(void *user, pk_span payload, const pk_entry *entry) {
    search *self = user;
    plankey_key real;
    plankey_status status = pk_entry_source(entry, &real) ? PLANKEY_OK : PLANKEY_MISS;
    self->call = self->request->call;
    self->call.describe_again = NULL; /* the request is not that entry's context */
    if (status == PLANKEY_OK && payload.size) {
        self->entry = entry;
        self->call.check = check_named_plan;
        self->call.self = self;
    }
    if (status == PLANKEY_OK) {
        pk_lookup_init(&self->lookup, self->request->cache, &real, &self->call);
        status = pk_lookup_find(&self->lookup, PLANKEY_HIT, &self->found);
    }
    return status == PLANKEY_MISS ? pk_fail(PLANKEY_UNFIT, "it leads to no plan") : status;
}

plankey_status pk_request_find(pk_job *request, plankey_result **out) {
    search self = {.request = request};
    pk_call call = {.options = request->call.options,
                    .known = &request->known,
                    .uncounted_miss = true,
                    .check = follow,
                    .self = &self};
    call.options.accept = NULL;
    pk_lookup lookup;
    plankey_result *entry = NULL;
    *out = NULL;
    pk_lookup_init(&lookup, request->cache, &request->key, &call);
    plankey_status status = pk_lookup_find(&lookup, PLANKEY_HIT, &entry);
    pk_lookup_count(&lookup, NULL);
    request->was_empty = status == PLANKEY_MISS && !lookup.steps;
    if (status == PLANKEY_OK && self.found) {
        self.found->seconds = entry->seconds; /* which include building the real context */
        pk_lookup_count(&self.lookup, self.found);
        *out = self.found;
    } else {
        plankey_result_free(self.found);
    }
    plankey_result_free(entry);
    return status;
}

typedef struct lead {
    const pk_job *request;
    const plankey_key *real;
    pk_span digest;        /* empty if the two contexts have the same sizes */
    plankey_bytes *limits; /* and then NULL */
} lead;

static plankey_status same_lead(void *user, pk_span payload, const pk_entry *stored) {
    const lead *self = user;
    plankey_key real;
    bool same = (pk_entry_source(stored, &real) && pk_same_key(&real, self->real) &&
                 pk_span_equal(payload, self->digest) &&
                 (!self->limits || pk_span_equal(stored->limits, pk_bytes_span(self->limits))));
    return same ? PLANKEY_OK : pk_fail(PLANKEY_UNFIT, "it leads to another plan");
}

static plankey_status describe(void *user, pk_span payload, pk_extras *out) {
    const lead *self = user;
    (void)payload;
    if (self->limits) {
        pk_span limits = pk_bytes_span(self->limits);
        PK_TRY(plankey_bytes_new(limits.data, limits.size, &out->limits));
    }
    return pk_job_describe_context(self->request, out);
}

/* A plan found by request is checked against the request, so the request needs memory sizes. If the
 * real context is general, the request needs every one of its budgets. */
static plankey_status check_budgets(const pk_job *request, const pk_job *real) {
    const pk_names *needed = &real->context->budgets.names;
    if (!pk_context_is_general(real->context) && !pk_limits_count(&request->limits)) {
        return pk_fail_at(
            PLANKEY_UNFIT, PK_FIELD(NULL, "budgets"),
            "the context has available memory, and the request has no budget that decides it");
    }
    for (size_t i = 0; pk_context_is_general(request->context) && i < pk_names_count(needed); i++) {
        pk_span name = pk_names_get(needed, i);
        if (pk_amounts_find(&request->context->budgets, name) < 0) {
            return pk_fail_at(PLANKEY_UNFIT, PK_SPAN_FIELD(PK_FIELD(NULL, "budgets"), name),
                              "the context has this budget, and the request lacks it");
        }
    }
    return PLANKEY_OK;
}

plankey_status pk_request_publish(pk_job *request, const pk_job *real, const plankey_result *shared,
                                  pk_span conditions, double seconds) {
    lead self = {.request = request, .real = &real->key, .digest = {"", 0}};
    plankey_key digest;
    PK_TRY(check_budgets(request, real));
    if (pk_context_is_general(request->context) != pk_context_is_general(real->context) ||
        !pk_limits_equal(&request->limits, &real->limits)) {
        PK_TRY(digest_of(pk_bytes_span(shared->bytes), &digest));
        PK_TRY(pk_limits_encode(&request->limits, &self.limits));
        self.digest = (pk_span){(const char *)digest.bytes, sizeof digest.bytes};
        if (!self.limits && pk_limits_count(&request->limits)) {
            return pk_fail(PLANKEY_UNFIT, "it has too many sizes that are not the context's");
        }
    }
    pk_call call = {.options = request->call.options,
                    .known = &request->known,
                    .kind = KIND_REQUEST,
                    .saw_empty = request->was_empty,
                    .source = &real->key,
                    .check = same_lead,
                    .describe = describe,
                    .self = &self};
    pk_lookup lookup;
    plankey_result *result = NULL;
    call.options.accept = NULL;
    pk_lookup_init(&lookup, request->cache, &request->key, &call);
    plankey_status status = pk_lookup_offer(&lookup, self.digest, conditions, seconds, &result);
    plankey_result_free(result);
    plankey_bytes_free(self.limits);
    return status;
}
