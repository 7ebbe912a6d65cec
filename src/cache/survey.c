/* Verifying and repairing a cache. */
#include "cache/survey.h"

void pk_survey_report(pk_survey *survey, const pk_place *place, const char *why) {
    survey->problems++;
    survey->problem(survey->user, place, why);
}

plankey_status pk_survey_read(pk_survey *survey, plankey_cache *cache, const pk_listed *listed,
                              const pk_place *place, pk_object *out) {
    *out = (pk_object){.state = PK_EMPTY};
    if (place->saved_context && !listed->saved_contexts && !listed->cleared) {
        return PLANKEY_OK;
    }
    plankey_status status = pk_cache_read(cache, place, PK_READ_WHOLE, out);
    PK_TRY(pk_step_over(cache, NULL, status));
    if (status != PLANKEY_OK || out->state == PK_DAMAGED) {
        pk_survey_report(survey, place, plankey_error_message());
    }
    out->state = status == PLANKEY_OK ? out->state : PK_CLEARED;
    survey->whole += out->state == PK_WHOLE && !place->saved_context && pk_listed_counts(listed);
    return PLANKEY_OK;
}

typedef struct check {
    plankey_cache *cache;
    bool repair;
    pk_survey *survey;
    const pk_listed *listed;
    unsigned reachable; /* readers get past the slots below this, or would after a repair */
} check;

/* Clears the empty slots from `first` to before `end`, or else the damaged object at `first`. */
static plankey_status mend(const check *self, pk_place first, unsigned end,
                           const pk_object *found) {
    plankey_status status = PLANKEY_OK;
    for (; self->repair && status == PLANKEY_OK && first.slot < end; first.slot++) {
        status = pk_cache_clear(self->cache, &first, found);
    }
    self->survey->repaired += self->repair && status == PLANKEY_OK;
    return pk_step_over(self->cache, self->survey->progress, status);
}

static plankey_status check_object(check *self, pk_place place) {
    pk_object object;
    plankey_status status =
        pk_survey_read(self->survey, self->cache, self->listed, &place, &object);
    if (status == PLANKEY_OK && object.state == PK_DAMAGED) {
        status = mend(self, place, place.slot + 1, &object);
    }
    plankey_bytes_free(object.bytes);
    if (status != PLANKEY_OK || place.saved_context || object.state == PK_EMPTY) {
        return status;
    }
    if (object.state == PK_WHOLE && self->reachable < place.slot) {
        pk_survey_report(self->survey, &place, "it lies behind an empty slot, where readers stop");
        status = mend(self, (pk_place){place.key, self->reachable, false}, place.slot,
                      &(pk_object){.state = PK_EMPTY});
        self->reachable = place.slot;
    }
    self->reachable += self->reachable == place.slot;
    return status;
}

static plankey_status stop_at_any(void *user, const char *name, uint64_t size, int64_t used) {
    (void)user, (void)name, (void)size, (void)used;
    return PLANKEY_EXISTS;
}

/* Whether a cache with no entries is there all the same, as after `gc` has emptied it. */
static bool left_a_trace(plankey_cache *cache) {
    int64_t totals[PK_COUNTERS];
    plankey_bytes *next = NULL;
    plankey_status status = cache->store.list(
        cache->self, pk_name_prefix(cache->top_folder, "").text, NULL, stop_at_any, NULL, &next);
    plankey_bytes_free(next);
    return status == PLANKEY_EXISTS || (pk_counters_read(&cache->counters, totals) == PLANKEY_OK &&
                                        (totals[PK_BYTES] || totals[PK_MEASURES]));
}

/* Finding nothing is no proof of health: the name may be mistyped, or the secret wrong. */
plankey_status pk_survey_scan(pk_survey *survey, plankey_cache *cache, pk_buffer *list) {
    PK_TRY(cache->mode == PLANKEY_MODE_OFF ? pk_invalid(NULL, "the cache is off") : PLANKEY_OK);
    PK_TRY(pk_cache_scan(cache, NULL, survey->progress, list));
    if (list->size || left_a_trace(cache)) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_cache_probe(cache));
    return pk_invalid(NULL, "there is no cache at %s%s; check the name, and the signing secret",
                      plankey_cache_location(cache), cache->secret.size ? " for this secret" : "");
}

plankey_status pk_cache_verify(plankey_cache *cache, bool repair, pk_survey *survey) {
    pk_buffer list = {0};
    PK_TRY(repair ? pk_cache_require_writable(cache) : PLANKEY_OK);
    plankey_status status = pk_survey_scan(survey, cache, &list);
    size_t count = PK_LENGTH(&list, pk_listed);
    for (size_t i = 0; i < count && status == PLANKEY_OK; i++) {
        check self = {cache, repair, survey, &PK_ITEMS(&list, pk_listed)[i], 0};
        for (unsigned at = 0; at < 2 * self.listed->end && status == PLANKEY_OK; at++) {
            status = check_object(&self, (pk_place){self.listed->key, at / 2, at % 2});
        }
        pk_progress_report(survey->progress, i + 1, count);
    }
    pk_buffer_free(&list);
    return status;
}
