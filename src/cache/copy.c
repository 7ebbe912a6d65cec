/* Copying entries from one cache to another. */
#include "cache/lookup.h"
#include "cache/survey.h"
#include "context/context.h"

#include <stdlib.h>

typedef struct transfer {
    plankey_cache *from;
    plankey_cache *to;
    pk_survey *survey;
    pk_buffer chosen;   /* plankey_key, sorted; empty for all */
    pk_buffer arrivals; /* arrival */
} transfer;

/* An entry that the target has taken, or had already. */
typedef struct arrival {
    pk_place place;
    bool copied;
} arrival;

/* Compares keys, or structs whose first field is a key. */
static int compare_keys(const void *a, const void *b) {
    return memcmp(a, b, sizeof(plankey_key));
}

static bool holds_key(const pk_buffer *sorted, size_t item_size, const plankey_key *key) {
    return sorted->size &&
           bsearch(key, sorted->data, sorted->size / item_size, item_size, compare_keys);
}

/* A chosen key brings its variants, and the requests that lead to it. */
static plankey_status is_wanted(const transfer *self, const pk_listed *listed, bool *wanted) {
    pk_key_role role = pk_role_of(&listed->key);
    *wanted = role != PK_KEY_INDEX &&
              (!self->chosen.size || holds_key(&self->chosen, sizeof(plankey_key), &listed->key));
    if (*wanted || (role != PK_KEY_REQUEST && role != PK_KEY_VARIANT)) {
        return PLANKEY_OK;
    }
    plankey_status status = PLANKEY_OK;
    for (unsigned slot = 0; slot < listed->end && status == PLANKEY_OK && !*wanted; slot++) {
        pk_object request;
        status = pk_cache_read(self->from, &(pk_place){listed->key, slot, false}, PK_READ_HEADER,
                               &request);
        plankey_key plan = pk_entry_base(&request.entry);
        pk_entry_source(&request.entry, &plan);
        *wanted = request.state == PK_WHOLE && holds_key(&self->chosen, sizeof plan, &plan);
        plankey_bytes_free(request.bytes);
    }
    return pk_step_over(self->from, self->survey->progress, status);
}

typedef struct comparison {
    const pk_entry *entry;
    bool shadowed; /* the target has other bytes, for the same memory, in an earlier slot */
} comparison;

static plankey_status same_contents(void *user, pk_span payload, const pk_entry *stored) {
    comparison *self = user;
    const pk_entry *entry = self->entry;
    bool same_payload = pk_span_equal(payload, entry->payload);
    bool same_limits = pk_span_equal(stored->limits, entry->limits);
    self->shadowed |= !same_payload && (same_limits || !stored->limits.size || !entry->limits.size);
    return same_payload && same_limits && pk_span_equal(stored->source, entry->source) &&
                   pk_span_equal(stored->ceiling, entry->ceiling)
               ? PLANKEY_OK
               : pk_fail(PLANKEY_UNFIT, "it holds other bytes");
}

/* Publishes an entry in the target, unless a slot there has the same contents. */
static plankey_status publish(transfer *self, pk_entry *entry, const pk_entry *saved_context) {
    comparison compared = {entry, false};
    pk_call call = {.inspecting = true, .check = same_contents, .self = &compared};
    /* A key's own entry goes where its writer would have put it. A variant keeps its place. */
    plankey_conditions known = {0};
    call.known = entry->base.size ? NULL : &known;
    pk_lookup lookup;
    plankey_result *result = NULL;
    pk_lookup_init(&lookup, self->to, &entry->place.key, &call);
    plankey_status status = pk_lookup_publish(&lookup, entry, saved_context, &result);
    pk_conditions_free(&known);
    PK_TRY(status);
    plankey_outcome outcome = plankey_result_outcome(result);
    plankey_result_free(result);
    if (outcome == PLANKEY_UNCACHED) {
        pk_survey_report(self->survey, &entry->place, "the target's slots are all taken");
    } else if (pk_role_of(&entry->place.key) == PK_KEY_PLAIN) {
        arrival next = {entry->place, outcome == PLANKEY_STORED};
        /* For a key that the user named, report if the target still serves another plan. */
        size_t count = PK_LENGTH(&self->arrivals, arrival);
        bool first =
            !count ||
            !pk_same_key(&PK_ITEMS(&self->arrivals, arrival)[count - 1].place.key, &next.place.key);
        if (self->chosen.size && first && compared.shadowed) {
            pk_survey_report(self->survey, &entry->place,
                             "the target has another plan, which it still serves; rm the key "
                             "there, and copy again");
        }
        self->survey->copied += next.copied;
        pk_buffer_append(&self->arrivals, &next, sizeof next);
    }
    return pk_buffer_status(&self->arrivals);
}

/* Release 1.1 and earlier saved secrets as they were, and a copy must not spread them. What cannot
 * be read as a context is left behind. */
static plankey_status hide_secrets(pk_entry *saved_context, plankey_bytes **hidden) {
    plankey_context *context = NULL;
    plankey_status status = pk_context_restore(saved_context->payload, &context);
    status = status == PLANKEY_OK ? pk_context_save(context, hidden) : status;
    plankey_context_free(context);
    if (status == PLANKEY_OK) {
        saved_context->payload = pk_bytes_span(*hidden);
    }
    return status == PLANKEY_INVALID ? PLANKEY_OK : status;
}

static plankey_status copy_slot(transfer *self, const pk_listed *listed, unsigned slot) {
    pk_object entry;
    pk_object saved_context = {0};
    plankey_status status = pk_survey_read(self->survey, self->from, listed,
                                           &(pk_place){listed->key, slot, false}, &entry);
    if (status == PLANKEY_OK) {
        status = pk_survey_read(self->survey, self->from, listed,
                                &(pk_place){listed->key, slot, true}, &saved_context);
    }
    plankey_bytes *hidden = NULL;
    if (status == PLANKEY_OK && saved_context.state == PK_WHOLE) {
        status = hide_secrets(&saved_context.entry, &hidden);
    }
    if (status == PLANKEY_OK && entry.state == PK_WHOLE) {
        status = publish(self, &entry.entry, hidden ? &saved_context.entry : NULL);
    }
    plankey_bytes_free(hidden);
    plankey_bytes_free(entry.bytes);
    plankey_bytes_free(saved_context.bytes);
    return status;
}

static plankey_status copy_keys(transfer *self, const pk_buffer *list) {
    size_t count = PK_LENGTH(list, pk_listed);
    for (size_t i = 0; i < PK_LENGTH(&self->chosen, plankey_key); i++) {
        const plankey_key *key = &PK_ITEMS(&self->chosen, plankey_key)[i];
        if (!holds_key(list, sizeof(pk_listed), key)) {
            pk_survey_report(self->survey, &(pk_place){.key = *key},
                             "nothing is stored for this key");
        }
    }
    for (size_t i = 0; i < count; i++) {
        const pk_listed *listed = &PK_ITEMS(list, pk_listed)[i];
        bool wanted = false;
        PK_TRY(is_wanted(self, listed, &wanted));
        for (unsigned slot = 0; wanted && slot < listed->end; slot++) {
            PK_TRY(copy_slot(self, listed, slot));
        }
        pk_progress_report(self->survey->progress, i + 1, count);
    }
    return PLANKEY_OK;
}

/* A target with a size limit makes room for later entries by evicting earlier ones. */
static plankey_status report_evicted(const transfer *self) {
    pk_buffer kept = {0};
    plankey_status status = pk_cache_scan(self->to, NULL, self->survey->progress, &kept);
    for (size_t i = 0; status == PLANKEY_OK && i < PK_LENGTH(&self->arrivals, arrival); i++) {
        const arrival *next = &PK_ITEMS(&self->arrivals, arrival)[i];
        if (!holds_key(&kept, sizeof(pk_listed), &next->place.key)) {
            self->survey->copied -= next->copied;
            pk_survey_report(
                self->survey, &next->place,
                "the target evicted it to stay under its size limit; raise PLANKEY_MAX_SIZE");
        }
    }
    pk_buffer_free(&kept);
    return status;
}

plankey_status pk_cache_copy(plankey_cache *from, plankey_cache *to, const plankey_key *keys,
                             size_t count, pk_survey *survey) {
    transfer self = {.from = from, .to = to, .survey = survey};
    pk_buffer list = {0};
    PK_TRY(pk_cache_require_writable(to));
    pk_buffer_append(&self.chosen, keys, count * sizeof *keys);
    pk_buffer_sort(&self.chosen, sizeof *keys, compare_keys);
    plankey_status status = pk_buffer_status(&self.chosen);
    status = status == PLANKEY_OK ? pk_survey_scan(survey, from, &list) : status;
    status = status == PLANKEY_OK ? copy_keys(&self, &list) : status;
    if (status == PLANKEY_OK && to->max_size != UINT64_MAX) {
        status = report_evicted(&self);
    }
    pk_buffer_free(&list);
    pk_buffer_free(&self.chosen);
    pk_buffer_free(&self.arrivals);
    return status;
}
