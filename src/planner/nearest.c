#include "planner/nearest.h"

#include "base/system.h"
#include "context/context.h"
#include "planner/sketch.h"
#include "planner/stored.h"

/* Sketches only estimate a distance, so this many of the nearest are read and compared in full. */
enum { COMPARED = 4 };

typedef struct candidate {
    plankey_key key;
    plankey_key plan; /* the same, or the key that a request leads to */
    unsigned distance;
    size_t age; /* 0 for the most recently used */
} candidate;

typedef struct search {
    pk_nearest *nearest;
    const pk_job *job;
    double start;
    const pk_buffer *listed; /* pk_listed, newest first */
    pk_sketch wanted;
    pk_error unreadable;  /* counts only if no other entry will do */
    pk_buffer candidates; /* candidate */
} search;

static bool same_key(const plankey_key *a, const plankey_key *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

static bool out_of_time(const search *self) {
    return self->nearest->seconds != 0 && pk_clock() - self->start > self->nearest->seconds;
}

static int nearest_first(const void *a, const void *b) {
    const candidate *left = a;
    const candidate *right = b;
    if (left->distance != right->distance) {
        return left->distance < right->distance ? -1 : 1;
    }
    return (left->age > right->age) - (left->age < right->age);
}

static plankey_status consider(search *self, const pk_listed *listed, size_t age) {
    pk_object object;
    pk_sketch stored;
    if (!listed->attachments || same_key(&listed->key, &self->job->key) ||
        pk_is_request_key(&listed->key) != pk_is_request_key(&self->job->key)) {
        return PLANKEY_OK;
    }
    plankey_status status = pk_cache_peek(self->job->cache, listed, &object);
    if (status == PLANKEY_OK && pk_sketch_read(object.entry.parts, &self->wanted, &stored)) {
        bool general = pk_context_is_general(self->job->context);
        candidate next = {listed->key, listed->key,
                          pk_sketch_distance(&self->wanted, &stored, general), age};
        pk_entry_source(&object.entry, &next.plan);
        /* A request for the caller's own context differs in nothing that caused the miss. */
        pk_buffer_append(&self->candidates, &next,
                         same_key(&next.plan, self->nearest->own) ? 0 : sizeof next);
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
    size_t count = PK_LENGTH(self->listed, pk_listed);
    PK_TRY(pk_sketch_of(self->job->context, &self->wanted));
    self->nearest->examined = 0;
    for (size_t i = 0; i < count; i++) {
        const pk_listed *listed = &PK_ITEMS(self->listed, pk_listed)[i];
        if (options->interrupted && options->interrupted(options->user)) {
            return pk_fail(PLANKEY_INTERRUPTED,
                           "interrupted while looking for the nearest context");
        }
        if ((self->candidates.size || self->unreadable.status) && out_of_time(self)) {
            break;
        }
        PK_TRY(consider(self, listed, i));
        self->nearest->examined +=
            pk_listed_counts(listed) && !same_key(&listed->key, self->nearest->own);
        pk_progress_report(self->nearest->progress, i + 1, count);
    }
    pk_buffer_sort(&self->candidates, sizeof(candidate), nearest_first);
    return self->candidates.size ? PLANKEY_OK : pk_error_raise(&self->unreadable);
}

static bool comparable(const plankey_context *a, const plankey_context *b) {
    return pk_context_is_general(a) == pk_context_is_general(b) &&
           pk_span_equal(pk_context_planner(a, "name"), pk_context_planner(b, "name"));
}

/* PLANKEY_MISS if the candidate turns out to be of no use. */
static plankey_status compare(const search *self, const candidate *next) {
    pk_nearest *nearest = self->nearest;
    plankey_context *stored = NULL;
    plankey_diff *diff = NULL;
    PK_TRY(pk_key_context(self->job->cache, &next->key, &stored));
    plankey_status status = comparable(stored, self->job->context)
                                ? plankey_diff_contexts(stored, self->job->context, &diff)
                                : PLANKEY_MISS;
    if (diff && (!nearest->diff || plankey_diff_count(diff) < plankey_diff_count(nearest->diff))) {
        plankey_diff *farther = nearest->diff;
        nearest->diff = diff;
        nearest->key = next->plan;
        diff = farther;
    }
    plankey_diff_free(diff);
    plankey_context_free(stored);
    return status;
}

static plankey_status compare_nearest(const search *self) {
    const pk_nearest *nearest = self->nearest;
    size_t compared = 0;
    for (size_t i = 0; i < PK_LENGTH(&self->candidates, candidate) && compared < COMPARED; i++) {
        if (nearest->diff && (plankey_diff_count(nearest->diff) <= 1 || out_of_time(self))) {
            break;
        }
        plankey_status status = compare(self, &PK_ITEMS(&self->candidates, candidate)[i]);
        compared += status == PLANKEY_OK;
        PK_TRY(status == PLANKEY_MISS ? PLANKEY_OK : status);
    }
    return PLANKEY_OK;
}

static plankey_status search_among(const pk_job *job, const pk_buffer *listed,
                                   pk_nearest *nearest) {
    search self = {.nearest = nearest, .job = job, .start = pk_clock(), .listed = listed};
    plankey_status status = rank_candidates(&self);
    if (status == PLANKEY_OK) {
        status = compare_nearest(&self);
    }
    pk_buffer_free(&self.candidates);
    return status;
}

plankey_status pk_find_nearest(const pk_job *request, const pk_job *real, pk_nearest *nearest) {
    pk_buffer listed = {0};
    plankey_status status = pk_cache_scan(real->cache, NULL, nearest->progress, &listed);
    pk_buffer_sort(&listed, sizeof(pk_listed), pk_listed_newest_first);
    for (size_t i = 0; i < PK_LENGTH(&listed, pk_listed); i++) {
        const pk_listed *item = &PK_ITEMS(&listed, pk_listed)[i];
        nearest->others += pk_listed_counts(item) && !same_key(&item->key, nearest->own);
    }
    if (status == PLANKEY_OK && request) {
        status = search_among(request, &listed, nearest);
    }
    if (status == PLANKEY_OK && !nearest->diff) {
        status = search_among(real, &listed, nearest);
    }
    pk_buffer_free(&listed);
    return status;
}
