#include "planner/job.h"

#include "context/context.h"
#include "planner/digests.h"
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

/* The memory that a stored plan was made for. Where its header lacks that, as in the entries of
 * release 1.0, the context beside it has it. PLANKEY_MISS if neither does. */
static plankey_status read_limits(const pk_job *job, const pk_entry *stored, pk_limits *out) {
    plankey_context *context = NULL;
    plankey_status status = pk_limits_decode(stored->limits, pk_limits_count(&job->limits), out);
    if (status != PLANKEY_MISS) {
        return status;
    }
    PK_TRY(pk_entry_context(job->cache, stored, &context));
    status = pk_limits_of(context, out);
    pk_buffer_clear(&out->names);
    plankey_context_free(context);
    return status;
}

static plankey_status check_limits(const pk_job *job, const pk_entry *stored) {
    pk_limits planned = {0};
    plankey_status status = read_limits(job, stored, &planned);
    if (status == PLANKEY_OK) {
        status = pk_limits_check(&job->limits, &planned, job->checked);
    } else if (status == PLANKEY_MISS) {
        size_t budgets = PK_LENGTH(&job->limits.names, pk_span);
        status = plankey_plan_usage_count(job->checked) == budgets
                     ? PLANKEY_OK
                     : pk_fail(PLANKEY_UNFIT, "it says neither how much it uses of each budget, "
                                              "nor what budgets it was made for");
    }
    pk_limits_free(&planned);
    return status;
}

static plankey_status check(void *self, pk_span payload, const pk_entry *stored) {
    pk_job *job = self;
    PK_TRY(pk_job_read_plan(job, payload, stored));
    PK_TRY(plankey_plan_check(job->checked, job->context));
    return stored ? check_limits(job, stored) : PLANKEY_OK;
}

plankey_status pk_job_describe_context(const pk_job *job, pk_extras *out) {
    pk_digests digests;
    PK_TRY(pk_digests_of(job->context, &digests));
    PK_TRY(plankey_bytes_new(&digests, sizeof digests, &out->digests));
    pk_digests_lists lists =
        pk_digests_lists_of(&digests, pk_context_is_general(job->context), pk_role_of(&job->key));
    PK_TRY(plankey_bytes_new(&lists, sizeof lists, &out->lists));
    return pk_context_save(job->context, &out->saved_context);
}

static plankey_status describe(void *self, pk_extras *out) {
    const pk_job *job = self;
    PK_TRY(pk_limits_encode(&job->limits, &out->limits));
    return pk_job_describe_context(job, out);
}

plankey_status pk_job_init(pk_job *job, plankey_cache *cache, plankey_context *context,
                           const plankey_call_options *options) {
    *job = (pk_job){.cache = cache, .context = context};
    PK_TRY(pk_call_init(&job->call, options));
    job->call.known = &job->known;
    job->call.kind = PK_KIND_PLAN;
    job->call.check = check;
    job->call.describe = describe;
    job->call.self = job;
    PK_TRY(context ? plankey_context_key(context, &job->key)
                   : pk_invalid(NULL, "the context is NULL"));
    return pk_limits_of(context, &job->limits);
}

void pk_job_free(pk_job *job) {
    plankey_plan_free(job->checked);
    pk_limits_free(&job->limits);
    pk_conditions_free(&job->known);
}
