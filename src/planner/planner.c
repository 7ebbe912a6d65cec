/* The cache's calls, keyed by a context and with every plan checked against it. */
#include "planner/planner.h"

#include "context/context.h"
#include "planner/sketch.h"

static plankey_status check(void *self, pk_span payload) {
    pk_job *job = self;
    plankey_plan_free(job->checked);
    plankey_status status = plankey_plan_decode(payload.data, payload.size, &job->checked);
    if (status == PLANKEY_INVALID) {
        pk_error_prefix("not a plan");
        return PLANKEY_UNFIT;
    }
    return status == PLANKEY_OK ? plankey_plan_check(job->checked, job->context) : status;
}

static plankey_status describe(void *self, plankey_bytes **parts, plankey_bytes **attachment) {
    const pk_job *job = self;
    pk_sketch sketch;
    PK_TRY(pk_sketch_of(job->context, &sketch));
    PK_TRY(plankey_bytes_new(&sketch, sizeof sketch, parts));
    return pk_context_snapshot(job->context, attachment);
}

plankey_status pk_job_init(pk_job *job, plankey_context *context,
                           const plankey_call_options *options) {
    *job = (pk_job){.context = context};
    PK_TRY(pk_call_init(&job->call, options));
    job->call.kind = PK_KIND_PLAN;
    job->call.check = check;
    job->call.describe = describe;
    job->call.self = job;
    return plankey_context_key(context, &job->key);
}

/* Clears the caller's outputs, either of which may be NULL. */
static plankey_status begin(pk_job *job, plankey_context *context,
                            const plankey_call_options *options, plankey_plan **plan,
                            plankey_result **result) {
    if (plan) {
        *plan = NULL;
    }
    if (result) {
        *result = NULL;
    }
    PK_TRY(pk_job_init(job, context, options));
    return pk_context_require_exact(context);
}

static plankey_status finish(pk_job *job, plankey_status status, plankey_result *got,
                             plankey_plan **plan, plankey_result **result) {
    if (status == PLANKEY_OK && plan) {
        plankey_outcome outcome = plankey_result_outcome(got);
        if (outcome == PLANKEY_HIT || outcome == PLANKEY_FOUND) {
            *plan = job->checked; /* what was served is what was checked last */
            job->checked = NULL;
        } else {
            status = plankey_plan_decode(plankey_result_data(got), plankey_result_size(got), plan);
        }
    }
    if (status == PLANKEY_OK && result) {
        *result = got;
    } else {
        plankey_result_free(got);
    }
    plankey_plan_free(job->checked);
    return status;
}

typedef struct planning {
    plankey_planner_fn planner;
    void *user;
} planning;

static plankey_status compute(void *user, plankey_bytes **out) {
    const planning *self = user;
    plankey_plan *plan = NULL;
    PK_TRY(plankey_plan_new(&plan));
    plankey_error_set(PLANKEY_FAILED, "the planner gave no plan to store");
    plankey_status status = self->planner(self->user, plan);
    if (status == PLANKEY_OK || status == PLANKEY_UNFIT) {
        plankey_status encoded = plankey_plan_encode(plan, out);
        status = encoded == PLANKEY_OK ? status : encoded;
    }
    plankey_plan_free(plan);
    return status;
}

plankey_status plankey_planner_run(plankey_cache *cache, plankey_context *context,
                                   plankey_planner_fn planner, void *user,
                                   const plankey_call_options *options, plankey_plan **plan,
                                   plankey_result **result) {
    pk_job job;
    plankey_result *got = NULL;
    PK_TRY(begin(&job, context, options, plan, result));
    plankey_status status = pk_cache_get_or_compute(cache, &job.key, compute,
                                                    &(planning){planner, user}, &job.call, &got);
    return finish(&job, status, got, plan, result);
}

plankey_status plankey_planner_get(plankey_cache *cache, plankey_context *context,
                                   const plankey_call_options *options, plankey_plan **plan,
                                   plankey_result **result) {
    pk_job job;
    plankey_result *got = NULL;
    PK_TRY(begin(&job, context, options, plan, result));
    plankey_status status = pk_cache_get(cache, &job.key, &job.call, &got);
    return finish(&job, status, got, plan, result);
}

plankey_status plankey_planner_put(plankey_cache *cache, plankey_context *context,
                                   const plankey_plan *plan, const plankey_call_options *options,
                                   plankey_result **result) {
    pk_job job;
    plankey_result *got = NULL;
    plankey_bytes *payload = NULL;
    PK_TRY(begin(&job, context, options, NULL, result));
    PK_TRY(plankey_plan_encode(plan, &payload));
    plankey_status status = pk_cache_put(cache, &job.key, pk_bytes_span(payload), &job.call, &got);
    plankey_bytes_free(payload);
    return finish(&job, status, got, NULL, result);
}
