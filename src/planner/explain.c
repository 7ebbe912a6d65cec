/* Why a context misses: what its own slots hold, or else how the nearest stored context differs. */
#include "planner/explain.h"

#include "base/system.h"
#include "cache/slots.h"
#include "context/state.h"
#include "diff/diff.h"
#include "planner/planner.h"
#include "planner/sketch.h"
#include "planner/stored.h"

#include <stdlib.h>

struct plankey_explanation {
    plankey_finding finding;
    pk_buffer summary;
    plankey_key nearest;
    plankey_diff *diff;
};

typedef struct candidate {
    plankey_key key;
    unsigned distance;
    size_t age; /* 0 for the most recently used */
} candidate;

typedef struct search {
    plankey_cache *cache;
    const pk_job *job;
    const pk_progress *progress;
    pk_error unreadable;  /* counts only if no other entry will do */
    pk_buffer listed;     /* pk_listed */
    pk_buffer candidates; /* candidate */
    size_t examined;
} search;

static int nearest_first(const void *a, const void *b) {
    const candidate *left = a;
    const candidate *right = b;
    if (left->distance != right->distance) {
        return left->distance < right->distance ? -1 : 1;
    }
    return (left->age > right->age) - (left->age < right->age);
}

static plankey_status consider(search *self, const pk_listed *listed, const pk_sketch *wanted) {
    pk_object object;
    pk_sketch stored;
    if (!(listed->slots & listed->attachments)) {
        return PLANKEY_OK;
    }
    plankey_status status = pk_cache_peek(self->cache, listed, &object);
    if (status == PLANKEY_OK && object.entry.parts.size >= sizeof stored) {
        memcpy(&stored, object.entry.parts.data, sizeof stored);
        candidate next = {listed->key, pk_sketch_distance(wanted, &stored), self->examined};
        pk_buffer_append(&self->candidates, &next, sizeof next);
        status = pk_buffer_status(&self->candidates);
    }
    plankey_bytes_free(object.bytes);
    if (status == PLANKEY_STORE) {
        pk_error_keep(&self->unreadable, status);
        return PLANKEY_OK;
    }
    return status == PLANKEY_MISS || status == PLANKEY_UNFIT ? PLANKEY_OK : status;
}

static plankey_status rank_candidates(search *self) {
    const plankey_call_options *options = &self->job->call.options;
    double start = pk_clock();
    pk_sketch wanted;
    PK_TRY(pk_sketch_of(self->job->context, &wanted));
    PK_TRY(pk_cache_scan(self->cache, NULL, self->progress, &self->listed));
    pk_buffer_sort(&self->listed, sizeof(pk_listed), pk_listed_newest_first);
    for (; self->examined < PK_LENGTH(&self->listed, pk_listed); self->examined++) {
        if (options->interrupted && options->interrupted(options->user)) {
            return pk_fail(PLANKEY_INTERRUPTED,
                           "interrupted while looking for the nearest context");
        }
        if (options->wait_seconds != 0 && (self->candidates.size || self->unreadable.status) &&
            pk_clock() - start > options->wait_seconds) {
            break;
        }
        PK_TRY(consider(self, &PK_ITEMS(&self->listed, pk_listed)[self->examined], &wanted));
        pk_progress_report(self->progress, self->examined + 1, PK_LENGTH(&self->listed, pk_listed));
    }
    pk_buffer_sort(&self->candidates, sizeof(candidate), nearest_first);
    return self->candidates.size ? PLANKEY_OK : pk_error_raise(&self->unreadable);
}

static plankey_status diff_with_nearest(const search *self, plankey_explanation *out) {
    for (size_t i = 0; i < PK_LENGTH(&self->candidates, candidate); i++) {
        plankey_context *stored = NULL;
        out->nearest = PK_ITEMS(&self->candidates, candidate)[i].key;
        /* Its own key is here only if it was stored a moment ago, or lies behind an empty slot. */
        plankey_status status = memcmp(&out->nearest, &self->job->key, sizeof out->nearest) == 0
                                    ? PLANKEY_MISS
                                    : pk_key_context(self->cache, &out->nearest, &stored);
        if (status == PLANKEY_OK) {
            status = plankey_diff_contexts(stored, self->job->context, &out->diff);
        }
        plankey_context_free(stored);
        if (status != PLANKEY_MISS) {
            return status;
        }
    }
    return PLANKEY_OK;
}

static void summarise(const search *self, plankey_explanation *out) {
    enum { NAMED = 2 };
    size_t listed = PK_LENGTH(&self->listed, pk_listed);
    char hex[PLANKEY_HEX_SIZE];
    if (!out->diff) {
        const char *why =
            listed ? "the cache holds no context to compare with" : "the cache is empty";
        out->finding = PLANKEY_FINDING_EMPTY;
        pk_buffer_puts(&out->summary,
                       self->cache->mode == PLANKEY_MODE_OFF ? "the cache is off" : why);
        return;
    }
    size_t count = plankey_diff_count(out->diff);
    out->finding = PLANKEY_FINDING_DIFFERS;
    plankey_key_to_hex(&out->nearest, hex);
    pk_buffer_printf(&out->summary, "differs from stored %.12s in ", hex);
    for (size_t i = 0; i < count && i < NAMED; i++) {
        pk_buffer_puts(&out->summary, i ? "; " : "");
        pk_diff_line(&out->summary, out->diff, i);
    }
    if (count > NAMED) {
        pk_buffer_printf(&out->summary, "; and %zu more", count - NAMED);
    }
    if (self->examined < listed) {
        pk_buffer_printf(&out->summary, " (nearest of the newest %zu of %zu entries)",
                         self->examined, listed);
    }
}

static plankey_status find_nearest(plankey_cache *cache, const pk_job *job,
                                   const pk_progress *progress, plankey_explanation *out) {
    search self = {.cache = cache, .job = job, .progress = progress};
    plankey_status status = rank_candidates(&self);
    if (status == PLANKEY_OK) {
        status = diff_with_nearest(&self, out);
    }
    if (status == PLANKEY_OK) {
        summarise(&self, out);
    }
    pk_buffer_free(&self.listed);
    pk_buffer_free(&self.candidates);
    return status;
}

static plankey_status explain(plankey_cache *cache, pk_job *job, const pk_progress *progress,
                              plankey_explanation *out) {
    pk_walk walk;
    plankey_result *result = NULL;
    job->call.inspecting = true;
    if (!job->context->exact) {
        job->call.check = NULL;
    }
    pk_walk_init(&walk, cache, &job->key, &job->call);
    plankey_status status = pk_walk_find(&walk, PLANKEY_HIT, &result);
    plankey_result_free(result);
    if (status == PLANKEY_OK) {
        out->finding = PLANKEY_FINDING_HIT;
        pk_buffer_puts(&out->summary,
                       job->context->exact
                           ? "a plan that fits is stored"
                           : "a plan is stored; canonical bytes cannot tell whether it fits");
        return PLANKEY_OK;
    }
    if (status == PLANKEY_MISS && (walk.refused || walk.damaged)) {
        out->finding = walk.refused ? PLANKEY_FINDING_UNFIT : PLANKEY_FINDING_DAMAGED;
        pk_buffer_puts(&out->summary, walk.reason);
        return PLANKEY_OK;
    }
    return status == PLANKEY_MISS ? find_nearest(cache, job, progress, out) : status;
}

plankey_status pk_explain(plankey_cache *cache, plankey_context *context,
                          const plankey_call_options *options, const pk_progress *progress,
                          plankey_explanation **out) {
    pk_job job;
    *out = NULL;
    PK_TRY(pk_job_init(&job, context, options));
    plankey_explanation *explanation = calloc(1, sizeof *explanation);
    plankey_status status =
        explanation ? explain(cache, &job, progress, explanation) : pk_no_memory();
    if (status == PLANKEY_OK) {
        pk_buffer_string(&explanation->summary);
        status = pk_buffer_status(&explanation->summary);
    }
    if (status == PLANKEY_OK) {
        *out = explanation;
    } else {
        plankey_explanation_free(explanation);
    }
    plankey_plan_free(job.checked);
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
