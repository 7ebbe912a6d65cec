/* Candidates come from the index lists. Unless one of those differs in a single thing, more come
 * from the first objects of a listing. That covers a small cache wholly, and the entries of release
 * 1.0, which are on no list. */
#include "planner/nearest.h"

#include "base/system.h"
#include "context/context.h"
#include "key/names.h"
#include "planner/digests.h"
#include "planner/stored.h"

enum {
    MOST_LISTED = 1024, /* objects */
    MOST_PAGES = 16,
    MOST_HEADERS = 128,
    MOST_COMPARED = 32, /* in full, from each of the two sources */
    MOST_TRIED = 64     /* since a candidate may be gone, or of another planner */
};

typedef struct candidate {
    plankey_key key;
    plankey_key plan; /* the same, or the key that a request leads to */
    uint64_t differences;
    unsigned distance;
    size_t age;   /* grows from the newest on */
    size_t twins; /* newer candidates that differ in the same digests */
} candidate;

/* What the searches among requests and among contexts share. */
typedef struct sample {
    double deadline;
    bool taken;
    bool cut_short;
    pk_buffer listed; /* pk_listed, newest first */
} sample;

typedef struct search {
    pk_nearest *nearest;
    const pk_job *job;
    sample *sample;
    pk_digests wanted;
    pk_names seen;        /* the keys of candidates so far */
    pk_buffer candidates; /* candidate, not yet compared */
} search;

static bool out_of_time(const search *self) {
    return pk_clock() > self->sample->deadline;
}

static bool is_settled(const pk_nearest *nearest) {
    return nearest->diff && plankey_diff_count(nearest->diff) <= 1;
}

static plankey_status check_interrupt(const search *self) {
    const plankey_call_options *options = &self->job->call.options;
    return options->interrupted && options->interrupted(options->user)
               ? pk_fail(PLANKEY_INTERRUPTED, "interrupted while looking for the nearest context")
               : PLANKEY_OK;
}

static pk_span key_span(const plankey_key *key) {
    return (pk_span){(const char *)key->bytes, sizeof key->bytes};
}

static plankey_status consider(void *user, const pk_index_item *item) {
    search *self = user;
    pk_digests stored;
    /* A request that leads to the caller's own context cannot explain why that missed. */
    if (pk_same_key(&item->key, &self->job->key) || pk_same_key(&item->plan, self->nearest->own) ||
        !pk_digests_read(item->digests, &self->wanted, &stored)) {
        return PLANKEY_OK;
    }
    plankey_status status = pk_names_add(&self->seen, key_span(&item->key));
    if (status != PLANKEY_OK) {
        return status == PLANKEY_EXISTS ? PLANKEY_OK : status;
    }
    candidate next = {item->key, item->plan, pk_digests_differences(&self->wanted, &stored),
                      .age = pk_names_count(&self->seen)};
    next.distance =
        pk_digests_distance(next.differences, pk_context_is_general(self->job->context));
    pk_buffer_append(&self->candidates, &next, sizeof next);
    return pk_buffer_status(&self->candidates);
}

static plankey_status consider_lists(search *self) {
    pk_digests_lists lists = pk_digests_lists_of(
        &self->wanted, pk_context_is_general(self->job->context), pk_role_of(&self->job->key));
    for (size_t i = 0; i < PK_DIGEST_LISTS; i++) {
        PK_TRY(pk_step_over(self->job->cache, self->nearest->progress,
                            pk_index_visit(self->job->cache, lists.ids[i], consider, self)));
    }
    return PLANKEY_OK;
}

static plankey_status take_sample(search *self) {
    pk_nearest *nearest = self->nearest;
    pk_buffer *listed = &self->sample->listed;
    pk_scan_limits limits = {nearest->thorough ? SIZE_MAX : MOST_LISTED,
                             nearest->thorough ? SIZE_MAX : MOST_PAGES, self->sample->deadline,
                             false};
    self->sample->taken = true;
    PK_TRY(pk_cache_sample(self->job->cache, &limits, nearest->progress, listed));
    pk_buffer_sort(listed, sizeof(pk_listed), pk_listed_newest_first);
    nearest->partial = self->sample->cut_short = limits.reached;
    for (size_t i = 0; i < PK_LENGTH(listed, pk_listed); i++) {
        const pk_listed *item = &PK_ITEMS(listed, pk_listed)[i];
        nearest->others |= pk_listed_counts(item) && !pk_same_key(&item->key, nearest->own);
    }
    return PLANKEY_OK;
}

static plankey_status consider_header(search *self, const pk_listed *listed) {
    pk_object object;
    plankey_status status = pk_cache_peek(self->job->cache, listed, &object);
    if (status == PLANKEY_OK && object.state == PK_WHOLE) {
        pk_index_item item = {listed->key, listed->key, object.entry.digests};
        pk_entry_source(&object.entry, &item.plan);
        status = consider(self, &item);
    }
    plankey_bytes_free(object.bytes);
    return pk_step_over(self->job->cache, self->nearest->progress, status);
}

static plankey_status consider_sample(search *self) {
    pk_nearest *nearest = self->nearest;
    PK_TRY(self->sample->taken ? PLANKEY_OK : take_sample(self));
    size_t count = PK_LENGTH(&self->sample->listed, pk_listed);
    for (size_t i = 0, headers = 0; i < count; i++) {
        const pk_listed *listed = &PK_ITEMS(&self->sample->listed, pk_listed)[i];
        /* A listing that was cut short may have an entry without its saved context. */
        if ((!listed->saved_contexts && !self->sample->cut_short) ||
            pk_role_of(&listed->key) != pk_role_of(&self->job->key) ||
            pk_names_find(&self->seen, key_span(&listed->key)) != PK_NOT_FOUND) {
            continue;
        }
        if ((!nearest->thorough && headers == MOST_HEADERS) || (headers && out_of_time(self))) {
            nearest->partial = true;
            break;
        }
        PK_TRY(check_interrupt(self));
        PK_TRY(consider_header(self, listed));
        pk_progress_report(nearest->progress, i + 1, count);
        headers++;
    }
    return PLANKEY_OK;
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

static int order_of(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static int twins_together(const void *a, const void *b) {
    const candidate *left = a;
    const candidate *right = b;
    int order = order_of(left->differences, right->differences);
    return order ? order : order_of(left->age, right->age);
}

/* Candidates that differ from the caller in the same digests probably have the same differences. So
 * each further one of them is ranked lower, to give the others a turn. */
static int nearest_first(const void *a, const void *b) {
    const candidate *left = a;
    const candidate *right = b;
    int order = order_of(left->distance * (4 + left->twins), right->distance * (4 + right->twins));
    return order ? order : order_of(left->age, right->age);
}

static plankey_status compare_candidates(search *self) {
    candidate *items = PK_ITEMS(&self->candidates, candidate);
    size_t count = PK_LENGTH(&self->candidates, candidate);
    pk_buffer_sort(&self->candidates, sizeof *items, twins_together);
    for (size_t i = 1; i < count; i++) {
        items[i].twins =
            items[i].differences == items[i - 1].differences ? items[i - 1].twins + 1 : 0;
    }
    pk_buffer_sort(&self->candidates, sizeof *items, nearest_first);
    size_t i = 0;
    for (size_t compared = 0; i < count; i++) {
        if (is_settled(self->nearest) || (self->nearest->diff && out_of_time(self)) ||
            (!self->nearest->thorough && (i == MOST_TRIED || compared == MOST_COMPARED))) {
            break;
        }
        PK_TRY(check_interrupt(self));
        plankey_status status = compare(self, &items[i]);
        compared += status == PLANKEY_OK;
        PK_TRY(pk_step_over(self->job->cache, self->nearest->progress,
                            status == PLANKEY_MISS ? PLANKEY_OK : status));
    }
    if (i) { /* the rest stay, to be ranked with the next source's */
        self->candidates.size -= i * sizeof *items;
        memmove(items, items + i, self->candidates.size);
    }
    return PLANKEY_OK;
}

static plankey_status search_both_sources(search *self) {
    PK_TRY(pk_digests_of(self->job->context, &self->wanted));
    PK_TRY(consider_lists(self));
    PK_TRY(compare_candidates(self));
    if (is_settled(self->nearest)) {
        return PLANKEY_OK;
    }
    PK_TRY(consider_sample(self));
    return compare_candidates(self);
}

static plankey_status search_for(const pk_job *job, sample *shared, pk_nearest *nearest) {
    search self = {.nearest = nearest, .job = job, .sample = shared};
    plankey_status status = search_both_sources(&self);
    nearest->partial = nearest->partial || self.candidates.size;
    pk_names_free(&self.seen);
    pk_buffer_free(&self.candidates);
    return status;
}

plankey_status pk_find_nearest(const pk_job *request, const pk_job *real, pk_nearest *nearest) {
    sample shared = {.deadline = pk_clock() + nearest->seconds};
    plankey_status status = request ? search_for(request, &shared, nearest) : PLANKEY_OK;
    if (status == PLANKEY_OK && !nearest->diff) {
        status = search_for(real, &shared, nearest);
    }
    nearest->partial = nearest->partial && !is_settled(nearest);
    pk_buffer_free(&shared.listed);
    return status;
}
