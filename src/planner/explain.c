/* Why a context misses: what its own slots hold, or else how the nearest stored context differs. */
#include "planner/explain.h"

#include "cache/lookup.h"
#include "cache/variants.h"
#include "context/state.h"
#include "diff/diff.h"
#include "planner/nearest.h"
#include "planner/stored.h"

#include <math.h>
#include <stdlib.h>

struct plankey_explanation {
    plankey_finding finding;
    pk_buffer summary;
    plankey_key nearest;
    plankey_diff *diff;
};

static const char *nothing_found(const plankey_cache *cache, const pk_nearest *nearest) {
    if (cache->mode == PLANKEY_MODE_OFF) {
        return "the cache is off";
    }
    if (nearest->partial) {
        return "nothing like it is in the part of the cache that was searched";
    }
    if (nearest->compared) {
        return "it is new: nothing that is stored for this planner resembles it";
    }
    return nearest->others ? "it is new: the cache holds no context of this planner"
                           : "the cache is empty";
}

static void summarise(const plankey_cache *cache, const pk_nearest *nearest,
                      plankey_explanation *out) {
    enum { NAMED = 2 };
    char hex[PLANKEY_HEX_SIZE];
    plankey_key_to_hex(&nearest->key, hex);
    out->finding =
        nearest->diff && !nearest->partial ? PLANKEY_FINDING_DIFFERS : PLANKEY_FINDING_EMPTY;
    if (out->finding == PLANKEY_FINDING_DIFFERS) {
        out->diff = nearest->diff;
        out->nearest = nearest->key;
        pk_diff_summary(&out->summary, out->diff, NAMED);
        pk_buffer_printf(&out->summary, " (against stored %.12s)", hex);
    } else if (nearest->diff) {
        pk_buffer_printf(&out->summary,
                         "the cause is not known: the nearest in the part of the cache that was "
                         "searched, %.12s, differs in %zu places",
                         hex, plankey_diff_count(nearest->diff));
        plankey_diff_free(nearest->diff);
    } else {
        pk_buffer_puts(&out->summary, nothing_found(cache, nearest));
    }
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
        pk_lookup_narrow_changes(&lookup);
        pk_buffer_puts(&out->summary, lookup.reason);
        status = PLANKEY_OK;
    }
    return status;
}

static plankey_status explain_by_nearest(const pk_job *request, const pk_job *real,
                                         pk_nearest nearest, plankey_explanation *out) {
    /* Without a progress callback, an unreadable entry is an error only if none is usable. */
    pk_error unreadable = {0};
    pk_progress quiet = pk_progress_keeping(&unreadable);
    nearest.progress = nearest.progress ? nearest.progress : &quiet;
    nearest.own = &real->key;
    plankey_status status = pk_find_nearest(request, real, &nearest);
    status = status == PLANKEY_OK && !nearest.diff ? pk_error_raise(&unreadable) : status;
    summarise(real->cache, &nearest, out);
    return status;
}

static plankey_status begin(plankey_explanation **out) {
    *out = calloc(1, sizeof **out);
    return *out ? PLANKEY_OK : pk_no_memory();
}

static plankey_status finish(plankey_status status, plankey_explanation **out) {
    pk_buffer_string(&(*out)->summary);
    status = status == PLANKEY_OK ? pk_buffer_status(&(*out)->summary) : status;
    if (status != PLANKEY_OK) {
        plankey_explanation_free(*out);
        *out = NULL;
    }
    return status;
}

plankey_status pk_explain_run(const pk_job *request, pk_job *real, plankey_outcome outcome,
                              plankey_explanation **out) {
    double seconds = real->call.options.explain_seconds;
    pk_nearest nearest = {.seconds = seconds > 0 ? seconds : INFINITY, .effort = PK_EFFORT_CALL};
    PK_TRY(begin(out));
    /* After any other outcome, the key's slots are known to have been empty. */
    plankey_status status = outcome == PLANKEY_UNCACHED ? explain_slots(real, *out) : PLANKEY_MISS;
    return finish(
        status == PLANKEY_MISS ? explain_by_nearest(request, real, nearest, *out) : status, out);
}

static pk_nearest asked_for(const pk_job *job, const pk_progress *progress) {
    double seconds = job->call.options.explain_seconds;
    return (pk_nearest){.progress = progress,
                        .seconds = seconds > 0 ? seconds : INFINITY,
                        .effort = seconds > 0 ? PK_EFFORT_THOROUGH : PK_EFFORT_ASKED};
}

plankey_status pk_explain(plankey_cache *cache, plankey_context *context,
                          const plankey_call_options *options, const pk_progress *progress,
                          plankey_explanation **out) {
    pk_job job;
    PK_TRY(begin(out));
    plankey_status status = pk_job_init(&job, cache, context, options);
    status = status == PLANKEY_OK ? explain_slots(&job, *out) : status;
    if (status == PLANKEY_MISS) {
        status = explain_by_nearest(NULL, &job, asked_for(&job, progress), *out);
    }
    pk_job_free(&job);
    return finish(status, out);
}

plankey_status plankey_explain(plankey_cache *cache, plankey_context *context,
                               const plankey_call_options *options, plankey_explanation **out) {
    PK_NEED_OUT(out, cache);
    return pk_explain(cache, context, options, NULL, out);
}

/* If the key's last entry is a variant, its writer's conditions say why that missed. PLANKEY_MISS
 * if it is none. */
static plankey_status explain_variant(plankey_cache *cache, const pk_entry *first,
                                      plankey_explanation *out) {
    pk_place last = {0};
    PK_TRY(pk_variants_newest(cache, first, &last.key));
    if (pk_same_key(&last.key, &first->place.key)) {
        return PLANKEY_MISS;
    }
    plankey_conditions known = {0};
    pk_call call = {.known = &known, .inspecting = true};
    pk_object object;
    pk_lookup lookup;
    plankey_result *result = NULL;
    pk_lookup_init(&lookup, cache, &first->place.key, &call);
    plankey_status status = pk_cache_read(cache, &last, PK_READ_HEADER, &object);
    if (status == PLANKEY_OK && object.state == PK_WHOLE) {
        status = pk_conditions_learn(&known, object.entry.conditions);
    }
    status = status == PLANKEY_OK ? pk_lookup_find(&lookup, PLANKEY_HIT, &result) : status;
    if (status == PLANKEY_OK) {
        pk_lookup_narrow_changes(&lookup);
        out->finding = PLANKEY_FINDING_UNFIT;
        pk_buffer_puts(&out->summary, lookup.reason);
        status = lookup.passed ? PLANKEY_OK : PLANKEY_MISS;
    }
    plankey_result_free(result);
    plankey_bytes_free(object.bytes);
    pk_conditions_free(&known);
    return status;
}

/* A job for the context that is stored under `key`, which the caller frees too. */
static plankey_status stored_job(plankey_cache *cache, const plankey_key *key,
                                 const plankey_call_options *options, pk_job *out) {
    plankey_context *context = NULL;
    PK_TRY(pk_key_context(cache, key, &context));
    plankey_status status = pk_job_init(out, cache, context, options);
    out->key = *key;
    return status;
}

static plankey_status explain_stored(plankey_cache *cache, const pk_object *first,
                                     const plankey_key *key, const plankey_call_options *options,
                                     const pk_progress *progress, plankey_explanation *out) {
    pk_job real = {0};
    pk_job request = {0};
    plankey_status status = stored_job(cache, key, options, &real);
    if (status == PLANKEY_OK && first->state == PK_WHOLE &&
        first->entry.request.size == sizeof *key) {
        plankey_key asked;
        memcpy(&asked, first->entry.request.data, sizeof asked);
        status = stored_job(cache, &asked, options, &request);
        status = status == PLANKEY_MISS ? PLANKEY_OK : status;
    }
    if (status == PLANKEY_OK) {
        status = explain_by_nearest(request.context ? &request : NULL, &real,
                                    asked_for(&real, progress), out);
    }
    pk_job_free(&request);
    pk_job_free(&real);
    plankey_context_free(request.context);
    plankey_context_free(real.context);
    return status;
}

plankey_status pk_explain_key(plankey_cache *cache, const plankey_key *key,
                              const plankey_call_options *options, const pk_progress *progress,
                              plankey_explanation **out) {
    pk_object first;
    PK_TRY(begin(out));
    plankey_status status = pk_cache_read(cache, &(pk_place){.key = *key}, PK_READ_HEADER, &first);
    if (status == PLANKEY_OK) {
        status =
            first.state == PK_WHOLE ? explain_variant(cache, &first.entry, *out) : PLANKEY_MISS;
    }
    if (status == PLANKEY_MISS) {
        status = explain_stored(cache, &first, key, options, progress, *out);
    }
    plankey_bytes_free(first.bytes);
    return finish(status, out);
}

plankey_status plankey_explain_key(plankey_cache *cache, const plankey_key *key,
                                   const plankey_call_options *options, plankey_explanation **out) {
    PK_NEED_OUT(out, cache, key);
    return pk_explain_key(cache, key, options, NULL, out);
}

void plankey_explanation_free(plankey_explanation *explanation) {
    if (explanation) {
        pk_buffer_free(&explanation->summary);
        plankey_diff_free(explanation->diff);
        free(explanation);
    }
}

plankey_finding plankey_explanation_finding(const plankey_explanation *explanation) {
    return explanation ? explanation->finding : PLANKEY_FINDING_EMPTY;
}

const char *pk_finding_name(const plankey_explanation *explanation) {
    static const char *const names[] = {"hit", "empty", "differs", "damaged", "unfit"};
    return names[explanation->finding];
}

const char *plankey_explanation_summary(const plankey_explanation *explanation) {
    return explanation ? (const char *)explanation->summary.data : "";
}

const plankey_key *plankey_explanation_nearest(const plankey_explanation *explanation) {
    return explanation && explanation->diff ? &explanation->nearest : NULL;
}

const plankey_diff *plankey_explanation_diff(const plankey_explanation *explanation) {
    return explanation ? explanation->diff : NULL;
}
