#include "planner/job.h"

#include "context/hide.h"
#include "context/state.h"
#include "plan/hide.h"
#include "planner/sketch.h"
#include "planner/stored.h"

plankey_status pk_job_read_plan(pk_job *job, pk_span payload, const pk_entry *stored) {
    /* Anyone may put bytes under a context's key, but only this folder writes the kind "plan". */
    bool encoded = !stored || pk_span_equal(stored->kind, pk_span_of(PK_KIND_PLAN));
    plankey_plan_free(job->checked);
    PK_TRY(plankey_plan_new(&job->checked));
    plankey_status status = encoded ? pk_plan_read_encoded(job->checked, payload)
                                    : pk_plan_read(job->checked, payload, job->context);
    if (status == PLANKEY_INVALID) {
        pk_error_prefix("not a plan");
        return PLANKEY_UNFIT;
    }
    return status;
}

/* A stored plan that was passed over for its sizes. If planning gives it again, the new entry
 * serves those sizes too, and all in between. */
typedef struct passed_plan {
    plankey_key digest;
    pk_range range;
    unsigned last_slot;
} passed_plan;

/* From this slot on, a plan that keeps coming back shows that the sizes jitter. */
enum { JITTERING_SLOT = 7 };

/* Leaves *out NULL if no such plan was passed over. */
static plankey_status find_passed(const pk_job *job, pk_span payload, plankey_key *digest,
                                  passed_plan **out) {
    *out = NULL;
    PK_TRY(plankey_key_of_bytes(payload.data, payload.size, digest));
    for (size_t i = 0; i < PK_LENGTH(&job->passed, passed_plan); i++) {
        passed_plan *plan = &PK_ITEMS(&job->passed, passed_plan)[i];
        *out = pk_same_key(&plan->digest, digest) ? plan : *out;
    }
    return PLANKEY_OK;
}

static plankey_status remember(pk_job *job, const pk_entry *stored, const pk_range *range) {
    passed_plan fresh = {0};
    passed_plan *plan = NULL;
    PK_TRY(find_passed(job, stored->payload, &fresh.digest, &plan));
    if (!plan) {
        PK_TRY(pk_buffer_append(&job->passed, &fresh, sizeof fresh) ? PLANKEY_OK : pk_no_memory());
        plan = &PK_ITEMS(&job->passed, passed_plan)[PK_LENGTH(&job->passed, passed_plan) - 1];
    }
    plan->last_slot = stored->place.slot;
    PK_TRY(pk_range_add(&plan->range, &range->least));
    return pk_range_add(&plan->range, &range->most);
}

/* The memory that a stored plan was made for. Where its header lacks that, as in the entries of
 * release 1.0, the context beside it has it. PLANKEY_MISS if neither does. */
static plankey_status read_range(const pk_job *job, const pk_entry *stored, pk_range *out) {
    plankey_context *context = NULL;
    pk_limits sizes = {0};
    plankey_status status = pk_range_decode(stored, pk_limits_count(&job->limits), out);
    if (status != PLANKEY_MISS) {
        return status;
    }
    PK_TRY(pk_entry_context(job->cache, stored, &context));
    status = pk_limits_of(context, &sizes);
    status = status == PLANKEY_OK ? pk_range_add(out, &sizes) : status;
    pk_limits_free(&sizes);
    plankey_context_free(context);
    return status;
}

static plankey_status check_limits(pk_job *job, const pk_entry *stored) {
    pk_range planned = {0};
    plankey_status status = read_range(job, stored, &planned);
    if (status == PLANKEY_OK) {
        status = pk_limits_check(&job->limits, &planned, job->checked, false);
        plankey_status kept =
            status == PLANKEY_UNFIT ? remember(job, stored, &planned) : PLANKEY_OK;
        status = kept == PLANKEY_OK ? status : kept;
    } else if (status == PLANKEY_MISS) {
        size_t budgets = PK_LENGTH(&job->limits.names, pk_span);
        status = plankey_plan_usage_count(job->checked) == budgets
                     ? PLANKEY_OK
                     : pk_fail(PLANKEY_UNFIT, "it says neither how much it uses of each budget, "
                                              "nor what budgets it was made for");
    }
    pk_range_free(&planned);
    return status;
}

static plankey_status check(void *self, pk_span payload, const pk_entry *stored) {
    pk_job *job = self;
    PK_TRY(pk_job_read_plan(job, payload, stored));
    bool trusts_shards = stored && pk_span_equal(stored->kind, pk_span_of(PK_KIND_PLAN)) &&
                         pk_is_request_key(&job->key);
    PK_TRY(pk_plan_check(job->checked, job->context, trusts_shards));
    if (stored) {
        return check_limits(job, stored);
    }
    return job->cache->mode == PLANKEY_MODE_READ_WRITE
               ? pk_plan_refuse_secrets(payload, job->context)
               : PLANKEY_OK;
}

plankey_status pk_job_describe_context(const pk_job *job, pk_extras *out) {
    pk_card card = pk_sketch_of(job->context, pk_is_request_key(&job->key));
    PK_TRY(plankey_bytes_new(&card, sizeof card, &out->card));
    return pk_context_save(job->context, &out->saved_context);
}

static plankey_status describe(void *self, pk_span payload, pk_extras *out) {
    const pk_job *job = self;
    passed_plan *same = NULL;
    plankey_key digest;
    PK_TRY(job->passed.size ? find_passed(job, payload, &digest, &same) : PLANKEY_OK);
    if (same) {
        PK_TRY(pk_range_widen(&same->range, &job->limits, job->checked,
                              same->last_slot >= JITTERING_SLOT));
        PK_TRY(pk_limits_encode(&same->range.most, &out->ceiling));
    }
    PK_TRY(pk_limits_encode(same ? &same->range.least : &job->limits, &out->limits));
    return pk_job_describe_context(job, out);
}

/* Where the header lacks the sizes that a plan was made for, this caller's would be taken for them.
 */
static plankey_status describe_again(void *self, const pk_entry *stored, pk_extras *out) {
    const pk_job *job = self;
    bool sizes_known = stored->limits.size || !pk_limits_count(&job->limits);
    return sizes_known && !stored->source.size ? pk_job_describe_context(job, out) : PLANKEY_MISS;
}

static pk_secrets secrets_of(void *self) {
    return pk_context_secrets(((const pk_job *)self)->context);
}

plankey_status pk_job_init(pk_job *job, plankey_cache *cache, plankey_context *context,
                           const plankey_call_options *options) {
    *job = (pk_job){.cache = cache, .context = context};
    PK_TRY(pk_call_init(&job->call, options));
    job->call.known = &job->known;
    job->call.kind = PK_KIND_PLAN;
    job->call.check = check;
    job->call.describe = describe;
    job->call.describe_again = describe_again;
    job->call.secrets = secrets_of;
    job->call.self = job;
    PK_TRY(context ? plankey_context_key(context, &job->key)
                   : pk_invalid(NULL, "the context is NULL"));
    return pk_limits_of(context, &job->limits);
}

void pk_job_free(pk_job *job) {
    plankey_plan_free(job->checked);
    pk_limits_free(&job->limits);
    pk_conditions_free(&job->known);
    for (size_t i = 0; i < PK_LENGTH(&job->passed, passed_plan); i++) {
        pk_range_free(&PK_ITEMS(&job->passed, passed_plan)[i].range);
    }
    pk_buffer_free(&job->passed);
}
