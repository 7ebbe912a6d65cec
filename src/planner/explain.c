/* Why a context misses: what its own slots hold, or else how the nearest stored context differs. */
#include "planner/explain.h"

#include "cache/lookup.h"
#include "context/state.h"
#include "diff/diff.h"
#include "planner/nearest.h"

#include <math.h>
#include <stdlib.h>

struct plankey_explanation {
    plankey_finding finding;
    pk_buffer summary;
    plankey_key nearest;
    plankey_diff *diff;
};

static void summarise(const plankey_cache *cache, const pk_nearest *nearest,
                      plankey_explanation *out) {
    enum { NAMED = 2 };
    char hex[PLANKEY_HEX_SIZE];
    if (!out->diff) {
        const char *why = nearest->others
                              ? "the cache holds no context of this planner to compare with"
                              : "the cache is empty";
        why = nearest->partial
                  ? "the part of the cache that was searched holds no context of this planner"
                  : why;
        out->finding = PLANKEY_FINDING_EMPTY;
        pk_buffer_puts(&out->summary, cache->mode == PLANKEY_MODE_OFF ? "the cache is off" : why);
        return;
    }
    out->finding = PLANKEY_FINDING_DIFFERS;
    plankey_key_to_hex(&out->nearest, hex);
    pk_buffer_printf(&out->summary, "differs from stored %.12s in ", hex);
    pk_diff_summary(&out->summary, out->diff, NAMED);
    pk_buffer_puts(&out->summary, nearest->partial
                                      ? " (the nearest in the part of the cache that was searched)"
                                      : "");
}

/* Says what the key's own slots hold; PLANKEY_MISS if they hold nothing. */
static plankey_status explain_slots(pk_job *job, plankey_explanation *out) {
    pk_lookup lookup;
    pk_call call = job->call;
    plankey_result *result = NULL;
    call.inspecting = true;
    call.check = job->context->exact ? call.check : NULL;
    pk_lookup_init(&lookup, job->cache, &job->key, &call);
    plankey_status status = pk_lookup_find(&lookup, PLANKEY_HIT, &result);
    plankey_result_free(result);
    if (status == PLANKEY_OK) {
        out->finding = PLANKEY_FINDING_HIT;
        pk_buffer_puts(&out->summary,
                       job->context->exact
                           ? "a plan that fits is stored"
                           : "a plan is stored; canonical bytes cannot tell whether it fits");
    } else if (status == PLANKEY_MISS && lookup.passed) {
        out->finding =
            lookup.passed == PK_PASSED_DAMAGED ? PLANKEY_FINDING_DAMAGED : PLANKEY_FINDING_UNFIT;
        pk_buffer_puts(&out->summary, lookup.reason);
        status = PLANKEY_OK;
    }
    return status;
}

/* `with_slots` is false when the key's slots are known to have been empty. */
static plankey_status explain(const pk_job *request, pk_job *real, bool with_slots,
                              pk_nearest nearest, plankey_explanation **out) {
    plankey_explanation *self = calloc(1, sizeof *self);
    if (!self) {
        return pk_no_memory();
    }
    plankey_status status = with_slots ? explain_slots(real, self) : PLANKEY_MISS;
    if (status == PLANKEY_MISS) {
        /* Without a progress callback, an unreadable entry is an error only if none is usable. */
        pk_error unreadable = {0};
        pk_progress quiet = pk_progress_keeping(&unreadable);
        nearest.progress = nearest.progress ? nearest.progress : &quiet;
        nearest.own = &real->key;
        status = pk_find_nearest(request, real, &nearest);
        status = status == PLANKEY_OK && !nearest.diff ? pk_error_raise(&unreadable) : status;
        self->diff = nearest.diff;
        self->nearest = nearest.key;
        summarise(real->cache, &nearest, self);
    }
    pk_buffer_string(&self->summary);
    status = status == PLANKEY_OK ? pk_buffer_status(&self->summary) : status;
    if (status == PLANKEY_OK) {
        *out = self;
    } else {
        plankey_explanation_free(self);
    }
    return status;
}

plankey_status pk_explain_run(const pk_job *request, pk_job *real, plankey_outcome outcome,
                              plankey_explanation **out) {
    double seconds = real->call.options.explain_seconds;
    *out = NULL;
    return explain(request, real, outcome == PLANKEY_UNCACHED,
                   (pk_nearest){.seconds = seconds > 0 ? seconds : INFINITY}, out);
}

plankey_status pk_explain(plankey_cache *cache, plankey_context *context,
                          const plankey_call_options *options, const pk_progress *progress,
                          plankey_explanation **out) {
    pk_job job;
    *out = NULL;
    plankey_status status = pk_job_init(&job, cache, context, options);
    if (status == PLANKEY_OK) {
        double seconds = job.call.options.wait_seconds;
        pk_nearest nearest = {.progress = progress,
                              .seconds = seconds != 0 ? seconds : INFINITY,
                              .thorough = seconds > 0};
        status = explain(NULL, &job, true, nearest, out);
    }
    pk_job_free(&job);
    return status;
}

plankey_status plankey_explain(plankey_cache *cache, plankey_context *context,
                               const plankey_call_options *options, plankey_explanation **out) {
    return pk_explain(cache, context, options, NULL, out);
}

void plankey_explanation_free(plankey_explanation *explanation) {
    if (explanation) {
        pk_buffer_free(&explanation->summary);
        plankey_diff_free(explanation->diff);
        free(explanation);
    }
}

plankey_finding plankey_explanation_finding(const plankey_explanation *explanation) {
    return explanation->finding;
}

const char *plankey_explanation_summary(const plankey_explanation *explanation) {
    return (const char *)explanation->summary.data;
}

const plankey_key *plankey_explanation_nearest(const plankey_explanation *explanation) {
    return explanation->diff ? &explanation->nearest : NULL;
}

const plankey_diff *plankey_explanation_diff(const plankey_explanation *explanation) {
    return explanation->diff;
}
