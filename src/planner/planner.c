/* The whole job: the request, then the context, then the planner. */
#include <plankey/planner.h>

#include "base/system.h"
#include "cache/flight.h"
#include "cache/lookup.h"
#include "context/context.h"
#include "context/hide.h"
#include "plan/estimates.h"
#include "planner/explain.h"
#include "planner/report.h"
#include "planner/request.h"

static const double explain_for_log = 0.5;

/* What one public call holds. Zero is a call that has not begun. */
typedef struct planning {
    pk_job request; /* its context is NULL if there is none */
    pk_job real;
    plankey_planner_fn planner;
    void *user;
    double start;
    plankey_result *result;
    plankey_result *by_request; /* in the mode "check", what the request would have been served */
    pk_buffer built_under;      /* the conditions of building the real context */
    bool unrecorded;            /* they could not be recorded, so the request is not stored */
    pk_buffer label;
    pk_error request_error; /* why the request was not read or not stored */
} planning;

static plankey_status begin(planning *self, plankey_cache *cache, plankey_context *context,
                            const plankey_call_options *options) {
    PK_TRY(pk_job_init(&self->real, cache, context, options));
    if (self->request.context) {
        self->real.call.known = &self->request.known;
        self->real.call.request = &self->request.key;
    }
    double *explain = &self->real.call.options.explain_seconds;
    if (self->planner && *explain == 0 && pk_environment("PLANKEY_LOG")) {
        *explain = explain_for_log;
    }
    return pk_context_require_exact(context);
}

/* For a call that is about to write. A hit need not look for secrets. */
static void mask_label(planning *self) {
    plankey_context *contexts[] = {self->request.context, self->real.context};
    if (!self->label.data) {
        self->request.call.options.label = self->real.call.options.label =
            pk_masked_for(contexts, self->real.call.options.label, &self->label);
    }
}

/* Frees what the call holds, and sets the caller's outputs, either of which may be NULL. */
static plankey_status finish(planning *self, plankey_status status, plankey_plan **plan,
                             plankey_result **result) {
    /* A stored plan that is served is the one that was read last. */
    pk_job *job = self->real.context ? &self->real : &self->request;
    if (status == PLANKEY_OK && (self->by_request || self->result->fresh)) {
        status =
            pk_check_result(job, self->by_request ? self->by_request : self->result, &self->result);
    }
    pk_call_facts facts = {job->cache,
                           {self->request.context, self->real.context},
                           &job->call.options,
                           self->start,
                           false};
    if (status == PLANKEY_OK && self->result->reason[0]) {
        pk_buffer text = {0};
        const char *reason = pk_masked_for(facts.contexts, self->result->reason, &text);
        status = text.failed ? pk_no_memory() : pk_result_set_reason(&self->result, reason);
        pk_buffer_free(&text);
    }
    if (self->planner) {
        pk_report_call(&facts, status, &self->result);
    }
    plankey_outcome outcome = status == PLANKEY_OK ? self->result->outcome : PLANKEY_HIT;
    if (plan && (outcome == PLANKEY_STORED || outcome == PLANKEY_UNCACHED)) {
        status = pk_job_read_plan(job, pk_bytes_span(self->result->bytes), NULL);
    }
    if (plan) {
        *plan = status == PLANKEY_OK ? job->checked : NULL;
        job->checked = *plan ? NULL : job->checked;
    }
    if (result) {
        *result = status == PLANKEY_OK ? self->result : NULL;
        self->result = *result ? NULL : self->result;
    }
    plankey_result_free(self->result);
    plankey_result_free(self->by_request);
    pk_buffer_free(&self->built_under);
    pk_buffer_free(&self->label);
    pk_job_free(&self->request);
    pk_job_free(&self->real);
    return status;
}

static plankey_status compute(void *user, plankey_bytes **out) {
    planning *self = user;
    plankey_plan *plan = NULL;
    PK_TRY(plankey_plan_new(&plan));
    plankey_error_set(PLANKEY_FAILED, "the planner gave no plan to store");
    plankey_status status = self->planner(self->user, plan);
    if (status == PLANKEY_OK || status == PLANKEY_UNFIT) {
        plankey_status encoded = plankey_plan_encode(plan, out);
        status = encoded == PLANKEY_OK ? status : encoded;
    }
    plankey_plan_free(plan);
    if (*out) {
        mask_label(self);
    }
    return status;
}

/* A request only saves time, so these failures of its entry do not end a call. */
static plankey_status tolerate(planning *self, plankey_status status) {
    bool strict = self->request.call.options.strict && !self->request.cache->checks;
    if (status != PLANKEY_UNFIT && (status != PLANKEY_STORE || strict)) {
        return status;
    }
    pk_error_keep(&self->request_error, status);
    return PLANKEY_OK;
}

static void add_clause(pk_buffer *reason, const char *lead_in, const char *text) {
    if (*text) {
        pk_buffer_printf(reason, "%s%s%s", reason->size ? "; " : "", lead_in, text);
    }
}

/* It runs once the plan is stored and the lease is released, so that no other process waits. */
static plankey_status add_explanation(planning *self, pk_buffer *reason) {
    plankey_explanation *why = NULL;
    plankey_status status = pk_explain_run(self->request.context ? &self->request : NULL,
                                           &self->real, self->result->outcome, &why);
    if (status == PLANKEY_OK) {
        add_clause(reason, "", plankey_explanation_summary(why));
    } else if (status == PLANKEY_STORE) {
        add_clause(reason, "the miss cannot be explained: ", plankey_error_message());
    }
    plankey_explanation_free(why);
    return status == PLANKEY_STORE ? PLANKEY_OK : status;
}

static plankey_status write_reason(planning *self) {
    plankey_result *result = self->result;
    const pk_error *failure = &self->request_error;
    bool uncached = result->outcome == PLANKEY_UNCACHED;
    bool outage = result->status == PLANKEY_STORE || failure->status == PLANKEY_STORE;
    /* If a slot was passed over, the result's reason says so already, and no search is needed. */
    bool explain = self->real.call.options.explain_seconds > 0 && !outage && !self->by_request &&
                   !result->fresh &&
                   (uncached || (result->outcome != PLANKEY_HIT && !result->reason[0]));
    if (!explain && !failure->status) {
        return PLANKEY_OK;
    }
    pk_buffer reason = {0};
    plankey_status status = explain ? add_explanation(self, &reason) : PLANKEY_OK;
    if (strcmp(pk_buffer_string(&reason), result->reason) != 0) {
        add_clause(&reason, explain ? "not stored: " : "", result->reason);
    }
    if (failure->status == PLANKEY_UNFIT) {
        add_clause(&reason, "the request was not stored: ", failure->message);
    } else if (failure->status && result->status != PLANKEY_STORE) {
        add_clause(&reason, "", failure->message);
        result->status = uncached ? result->status : PLANKEY_STORE;
    }
    const char *text = pk_buffer_string(&reason);
    status = status == PLANKEY_OK ? pk_buffer_status(&reason) : status;
    status = status == PLANKEY_OK ? pk_result_set_reason(&self->result, text) : status;
    pk_buffer_free(&reason);
    return status;
}

static plankey_status fail_with_explanation(planning *self) {
    pk_error plain = {0};
    plankey_explanation *why = NULL;
    pk_error_keep(&plain, PLANKEY_MISS);
    plankey_status status = pk_explain_run(self->request.context ? &self->request : NULL,
                                           &self->real, PLANKEY_UNCACHED, &why);
    if (status == PLANKEY_OK) {
        status = pk_required_miss(&self->real.key, plankey_explanation_summary(why));
    }
    plankey_explanation_free(why);
    return status == PLANKEY_STORE ? pk_error_raise(&plain) : status;
}

/* `building` is the time that the real context took to build. */
static plankey_status run(planning *self, double building) {
    pk_job *real = &self->real;
    plankey_status status =
        pk_cache_get_or_compute(real->cache, &real->key, compute, self, &real->call, &self->result);
    PK_TRY(status == PLANKEY_MISS && real->cache->hits_required ? fail_with_explanation(self)
                                                                : status);
    if (self->request.context && !self->unrecorded && !self->by_request &&
        self->result->outcome != PLANKEY_UNCACHED && real->cache->mode == PLANKEY_MODE_READ_WRITE) {
        mask_label(self);
        PK_TRY(tolerate(self, pk_request_publish(&self->request, real, self->result,
                                                 pk_buffer_span(&self->built_under),
                                                 building + self->result->seconds)));
    }
    return write_reason(self);
}

plankey_status plankey_planner_run(plankey_cache *cache, plankey_context *context,
                                   plankey_planner_fn planner, void *user,
                                   const plankey_call_options *options, plankey_plan **plan,
                                   plankey_result **result) {
    PK_SET(plan, NULL);
    PK_SET(result, NULL);
    PK_NEED(cache, planner);
    planning self = {.planner = planner, .user = user, .start = pk_clock()};
    plankey_status status = begin(&self, cache, context, options);
    return finish(&self, status == PLANKEY_OK ? run(&self, 0) : status, plan, result);
}

static plankey_status run_request(planning *self, plankey_cache *cache, plankey_context *request,
                                  plankey_context_fn build, const plankey_call_options *options) {
    plankey_context *context = NULL;
    if (request) {
        PK_TRY(pk_request_init(&self->request, cache, request, options));
        self->request.call.inspecting = cache->checks;
        plankey_status status =
            pk_request_find(&self->request, cache->checks ? &self->by_request : &self->result);
        if (self->result) {
            return PLANKEY_OK;
        }
        PK_TRY(status == PLANKEY_MISS ? PLANKEY_OK : tolerate(self, status));
    }
    double start = pk_clock();
    plankey_error_set(PLANKEY_FAILED, "the callback gave no context");
    PK_TRY(build(self->user, &context));
    if (request) {
        const plankey_call_options *own = &self->request.call.options;
        plankey_status status =
            pk_conditions_record(own->record_request, own->user,
                                 pk_context_secrets(self->request.context), &self->built_under);
        self->unrecorded = status != PLANKEY_OK;
        PK_TRY(tolerate(self, status));
    }
    PK_TRY(begin(self, cache, context, options));
    return run(self, pk_clock() - start);
}

plankey_status plankey_planner_run_request(plankey_cache *cache, plankey_context *request,
                                           plankey_context_fn build, plankey_planner_fn planner,
                                           void *user, const plankey_call_options *options,
                                           plankey_plan **plan, plankey_result **result) {
    PK_SET(plan, NULL);
    PK_SET(result, NULL);
    PK_NEED(cache, build, planner);
    planning self = {.planner = planner, .user = user, .start = pk_clock()};
    return finish(&self, run_request(&self, cache, request, build, options), plan, result);
}

plankey_status plankey_planner_get(plankey_cache *cache, plankey_context *context,
                                   const plankey_call_options *options, plankey_plan **plan,
                                   plankey_result **result) {
    PK_SET(plan, NULL);
    PK_SET(result, NULL);
    PK_NEED(cache);
    planning self = {0};
    plankey_status status = begin(&self, cache, context, options);
    if (status == PLANKEY_OK) {
        status = pk_cache_get(cache, &self.real.key, &self.real.call, &self.result);
    }
    return finish(&self, status, plan, result);
}

plankey_status plankey_planner_put(plankey_cache *cache, plankey_context *context,
                                   const plankey_plan *plan, const plankey_call_options *options,
                                   plankey_result **result) {
    PK_SET(result, NULL);
    PK_NEED(cache, plan);
    planning self = {0};
    plankey_bytes *payload = NULL;
    plankey_status status = begin(&self, cache, context, options);
    if (status == PLANKEY_OK) {
        status = plankey_plan_encode(plan, &payload);
    }
    if (status == PLANKEY_OK) {
        status = pk_plan_check_estimates(plan, context);
    }
    if (status == PLANKEY_OK) {
        mask_label(&self);
        status = pk_cache_put(cache, &self.real.key, pk_bytes_span(payload), &self.real.call,
                              &self.result);
    }
    plankey_bytes_free(payload);
    return finish(&self, status, NULL, result);
}
