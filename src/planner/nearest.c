/* One listing gives the cards of a planner's contexts, and those with the nearest sketches are read
 * and compared. Releases before 1.2 wrote no cards, so where the cards give nothing, the newest
 * contexts in the first part of the whole cache are compared too. */
#include "planner/nearest.h"

#include "base/system.h"
#include "context/hide.h"
#include "planner/sketch.h"
#include "planner/stored.h"

typedef struct bounds {
    size_t cards;    /* listed */
    size_t objects;  /* listed, of the whole cache */
    size_t pages;    /* of each listing */
    size_t compared; /* contexts that were found by their cards */
    size_t tried;    /* from each source, since a context may be gone or of another planner */
} bounds;

static const bounds bounds_by_effort[] = {
    [PK_EFFORT_CALL] = {8000, 1000, 64, 3, 6},
    [PK_EFFORT_ASKED] = {100000, 1000, 256, 32, 128},
    [PK_EFFORT_THOROUGH] = {SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX}};

typedef struct candidate {
    plankey_key key;
    unsigned distance;
    int64_t written;
    pk_card card;
} candidate;

typedef struct search {
    pk_nearest *nearest;
    const bounds *most;
    double deadline;
    const pk_job *job; /* whose like is being looked for */
    pk_card wanted;
    pk_buffer candidates; /* candidate */
    pk_names tried;       /* keys, and those that are known to be other planners' */
    bool any_cards;       /* besides the caller's own */
} search;

static bool is_settled(const pk_nearest *nearest) {
    return nearest->diff && plankey_diff_count(nearest->diff) <= 1;
}

/* The stored context's secrets are hidden, and would look like differences. */
static plankey_status diff_if_alike(plankey_context *stored, plankey_context *own,
                                    plankey_diff **out) {
    plankey_context *hidden[2];
    plankey_status status = pk_contexts_hidden(stored, own, hidden);
    stored = hidden[0] ? hidden[0] : stored;
    own = hidden[1] ? hidden[1] : own;
    if (status == PLANKEY_OK && pk_contexts_resemble(stored, own)) {
        status = plankey_diff_contexts(stored, own, out);
    }
    plankey_context_free(hidden[0]);
    plankey_context_free(hidden[1]);
    return status;
}

static plankey_status keep_if_nearer(const search *self, plankey_context *stored,
                                     const plankey_key *plan) {
    pk_nearest *nearest = self->nearest;
    plankey_diff *diff = NULL;
    /* A request that leads to the caller's own context cannot explain why that missed. */
    if (pk_same_key(plan, nearest->own) || !pk_contexts_comparable(stored, self->job->context)) {
        return PLANKEY_UNFIT;
    }
    nearest->compared = true;
    PK_TRY(diff_if_alike(stored, self->job->context, &diff));
    if (diff && (!nearest->diff || plankey_diff_count(diff) < plankey_diff_count(nearest->diff))) {
        plankey_diff *farther = nearest->diff;
        nearest->diff = diff;
        nearest->key = *plan;
        diff = farther;
    }
    plankey_diff_free(diff);
    return PLANKEY_OK;
}

/* PLANKEY_MISS if the key has no context, and PLANKEY_UNFIT if that is of no use. */
static plankey_status compare(search *self, const plankey_key *key) {
    const plankey_call_options *options = &self->job->call.options;
    plankey_context *stored = NULL;
    plankey_key plan;
    if (options->interrupted && options->interrupted(options->user)) {
        return pk_fail(PLANKEY_INTERRUPTED, "interrupted while looking for the nearest context");
    }
    plankey_status status = pk_names_add(&self->tried, (pk_span){(const char *)key, sizeof *key});
    PK_TRY(status == PLANKEY_EXISTS ? PLANKEY_UNFIT : status);
    status = pk_key_context_and_plan(self->job->cache, key, &stored, &plan);
    status = status == PLANKEY_OK ? keep_if_nearer(self, stored, &plan) : status;
    plankey_context_free(stored);
    return status;
}

static plankey_status go_on_after(const search *self, plankey_status compared) {
    bool useless = compared == PLANKEY_MISS || compared == PLANKEY_UNFIT;
    return pk_step_over(self->job->cache, self->nearest->progress, useless ? PLANKEY_OK : compared);
}

static plankey_status note_card(void *user, const plankey_key *key, const pk_card *card,
                                int64_t written) {
    search *self = user;
    if (!pk_same_key(key, &self->job->key)) {
        candidate next = {*key, pk_sketch_distance(card, &self->wanted), written, *card};
        pk_buffer_append(&self->candidates, &next, sizeof next);
        self->any_cards = true;
    }
    return pk_buffer_status(&self->candidates);
}

static int nearest_first(const void *a, const void *b) {
    const candidate *left = a;
    const candidate *right = b;
    if (left->distance != right->distance) {
        return left->distance < right->distance ? -1 : 1;
    }
    return (left->written < right->written) - (left->written > right->written);
}

static plankey_status search_cards(search *self, const pk_job *job) {
    pk_nearest *nearest = self->nearest;
    plankey_cache *cache = job->cache;
    pk_scan_limits limits = {self->most->cards, self->most->pages, self->deadline, false};
    self->job = job;
    self->wanted = pk_sketch_of(job->context, pk_is_request_key(&job->key));
    pk_buffer_clear(&self->candidates);
    PK_TRY(pk_step_over(
        cache, nearest->progress,
        pk_cards_visit(cache, &self->wanted, &limits, nearest->progress, note_card, self)));
    pk_buffer_sort(&self->candidates, sizeof(candidate), nearest_first);
    nearest->partial |= limits.reached;
    size_t count = PK_LENGTH(&self->candidates, candidate);
    for (size_t i = 0, compared = 0; i < count && compared < self->most->compared; i++) {
        const candidate *next = &PK_ITEMS(&self->candidates, candidate)[i];
        if (is_settled(nearest) || i == self->most->tried ||
            (compared && pk_clock() > self->deadline)) {
            nearest->partial |= !compared || nearest->effort == PK_EFFORT_THOROUGH;
            break;
        }
        plankey_status status = compare(self, &next->key);
        compared += status == PLANKEY_OK;
        /* A card outlives an entry that expired, or was damaged when it was removed. */
        if (status == PLANKEY_MISS && nearest->effort == PK_EFFORT_CALL &&
            cache->mode == PLANKEY_MODE_READ_WRITE) {
            pk_card_remove(cache, &next->key, &next->card);
        }
        PK_TRY(go_on_after(self, status));
        pk_progress_report(nearest->progress, i + 1, count);
    }
    return PLANKEY_OK;
}

static plankey_status compare_listed(search *self, const pk_job *job, const pk_buffer *list,
                                     bool *cut_short) {
    size_t count = PK_LENGTH(list, pk_listed);
    self->job = job;
    for (size_t i = 0, tried = 0; i < count && !is_settled(self->nearest); i++) {
        const pk_listed *listed = &PK_ITEMS(list, pk_listed)[i];
        self->nearest->others |=
            pk_listed_counts(listed) && !pk_same_key(&listed->key, self->nearest->own);
        if (!listed->saved_contexts || pk_role_of(&listed->key) != pk_role_of(&job->key) ||
            pk_same_key(&listed->key, &job->key) ||
            pk_names_find(&self->tried, (pk_span){(const char *)&listed->key,
                                                  sizeof listed->key}) != PK_NOT_FOUND) {
            continue;
        }
        if (tried == self->most->tried || (tried && pk_clock() > self->deadline)) {
            *cut_short = true;
            break;
        }
        PK_TRY(go_on_after(self, compare(self, &listed->key)));
        pk_progress_report(self->nearest->progress, i + 1, count);
        tried++;
    }
    return PLANKEY_OK;
}

static plankey_status search_without_cards(search *self, const pk_job *request,
                                           const pk_job *real) {
    pk_nearest *nearest = self->nearest;
    bool thorough = nearest->effort == PK_EFFORT_THOROUGH;
    pk_scan_limits limits = {self->most->objects, thorough ? SIZE_MAX : 16, self->deadline, false};
    pk_buffer list = {0};
    /* If this planner has no cards, a key that has one is not worth a read. */
    plankey_status status =
        pk_cache_sample(real->cache, "", &limits, nearest->progress, &list,
                        self->any_cards || nearest->partial ? NULL : &self->tried);
    pk_buffer_sort(&list, sizeof(pk_listed), pk_listed_newest_first);
    if (status == PLANKEY_OK && request) {
        status = compare_listed(self, request, &list, &limits.reached);
    }
    if (status == PLANKEY_OK && (!request || !nearest->diff)) {
        status = compare_listed(self, real, &list, &limits.reached);
    }
    nearest->partial |= limits.reached && (thorough || !self->any_cards || nearest->diff);
    pk_buffer_free(&list);
    return status;
}

static plankey_status search_all(search *self, const pk_job *request, const pk_job *real) {
    pk_nearest *nearest = self->nearest;
    PK_TRY(request ? search_cards(self, request) : PLANKEY_OK);
    PK_TRY(nearest->compared ? PLANKEY_OK : search_cards(self, real));
    const bool enough[] = {[PK_EFFORT_CALL] = nearest->compared,
                           [PK_EFFORT_ASKED] = nearest->diff != NULL,
                           [PK_EFFORT_THOROUGH] = is_settled(nearest)};
    return enough[nearest->effort] ? PLANKEY_OK : search_without_cards(self, request, real);
}

plankey_status pk_find_nearest(const pk_job *request, const pk_job *real, pk_nearest *nearest) {
    search self = {.nearest = nearest,
                   .most = &bounds_by_effort[nearest->effort],
                   .deadline = pk_clock() + nearest->seconds};
    plankey_status status = search_all(&self, request, real);
    nearest->partial = nearest->partial && !is_settled(nearest);
    pk_names_free(&self.tried);
    pk_buffer_free(&self.candidates);
    return status;
}
