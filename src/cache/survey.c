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

plankey_status pk_cache_verify(plankey_cache *cache, bool repair, pk_survey *survey) {
    pk_buffer list = {0};
    PK_TRY(repair ? pk_cache_require_writable(cache) : PLANKEY_OK);
    plankey_status status = pk_cache_scan(cache, NULL, survey->progress, &list);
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
