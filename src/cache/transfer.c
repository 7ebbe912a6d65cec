#include "cache/transfer.h"

#include "cache/slots.h"

/* One slot, read and verified. An object that is absent or damaged has no bytes. */
typedef struct slot_contents {
    pk_object entry;
    pk_object attachment;
    bool entry_damaged;
    bool attachment_damaged;
} slot_contents;

typedef struct pass {
    plankey_cache *from;
    plankey_cache *to; /* NULL unless copying */
    bool repair;
    pk_survey *survey;
    const pk_listed *listed;
    bool empty_before; /* an earlier slot of this key read as empty */
    bool gap; /* an earlier slot of this key has been reported as empty, or has been emptied */
    pk_buffer arrivals; /* arrival, in the order of the keys */
} pass;

/* An entry that the target of a copy has taken, or had already. */
typedef struct arrival {
    pk_place place;
    bool copied;
} arrival;

static void report(pk_survey *survey, const pk_place *place, const char *why) {
    survey->problems++;
    survey->problem(survey->user, place, why);
}

static plankey_status read_object(const pass *self, pk_place place, pk_object *out, bool *damaged) {
    if (!(place.attachment ? self->listed->attachments : self->listed->entries)) {
        return PLANKEY_OK;
    }
    plankey_status status = pk_cache_read(self->from, &place, PK_READ_WHOLE, out);
    *damaged = status == PLANKEY_UNFIT;
    if (*damaged) {
        report(self->survey, &place, plankey_error_message());
    }
    return *damaged || status == PLANKEY_MISS ? PLANKEY_OK : status;
}

static plankey_status same_contents(void *self, pk_span payload, const pk_entry *stored) {
    const pk_entry *entry = self;
    bool same = pk_span_equal(payload, entry->payload) &&
                pk_span_equal(stored->source, entry->source) &&
                pk_span_equal(stored->limits, entry->limits);
    return same ? PLANKEY_OK : pk_fail(PLANKEY_UNFIT, "it holds other bytes");
}

/* Publishes the slot's entry in `to`, unless a slot there has the same contents. */
static plankey_status republish(plankey_cache *to, slot_contents *contents,
                                plankey_outcome *outcome, unsigned *slot) {
    pk_entry *entry = &contents->entry.entry;
    pk_call call = {.inspecting = true, .check = same_contents, .self = entry};
    pk_walk walk;
    plankey_result *result = NULL;
    pk_walk_init(&walk, to, &entry->place.key, &call);
    PK_TRY(pk_walk_publish(
        &walk, entry, contents->attachment.bytes ? &contents->attachment.entry : NULL, &result));
    *outcome = result->outcome;
    *slot = walk.place.slot;
    plankey_result_free(result);
    return PLANKEY_OK;
}

static plankey_status copy_slot(pass *self, slot_contents *contents) {
    plankey_outcome outcome = PLANKEY_FOUND;
    unsigned slot = 0;
    if (!contents->entry.bytes) {
        return PLANKEY_OK;
    }
    PK_TRY(republish(self->to, contents, &outcome, &slot));
    arrival next = {contents->entry.entry.place, outcome == PLANKEY_STORED};
    if (outcome == PLANKEY_UNCACHED) {
        report(self->survey, &next.place, "the target's slots are all taken");
        return PLANKEY_OK;
    }
    next.copied = next.copied && pk_listed_counts(self->listed);
    self->survey->copied += next.copied;
    pk_buffer_append(&self->arrivals, &next, sizeof next);
    return pk_buffer_status(&self->arrivals);
}

/* A target with a size limit makes room for later entries by evicting earlier ones. */
static plankey_status report_evicted(const pass *self) {
    pk_buffer list = {0};
    plankey_status status = pk_cache_scan(self->to, NULL, self->survey->progress, &list);
    const pk_listed *kept = PK_ITEMS(&list, pk_listed);
    size_t at = 0;
    for (size_t i = 0; status == PLANKEY_OK && i < PK_LENGTH(&self->arrivals, arrival); i++) {
        const arrival *next = &PK_ITEMS(&self->arrivals, arrival)[i];
        int order = 1;
        while (at < PK_LENGTH(&list, pk_listed) &&
               (order = memcmp(&kept[at].key, &next->place.key, sizeof(plankey_key))) < 0) {
            at++;
        }
        if (order != 0) {
            self->survey->copied -= next->copied;
            report(self->survey, &next->place,
                   "the target evicted it to stay under its size limit; raise PLANKEY_MAX_SIZE");
        }
    }
    pk_buffer_free(&list);
    return status;
}

static plankey_status repair_slot(pass *self, slot_contents *contents, unsigned slot) {
    bool remove = contents->entry_damaged;
    if (contents->entry.bytes && self->gap) {
        plankey_outcome outcome = PLANKEY_FOUND;
        unsigned moved_to = slot;
        PK_TRY(republish(self->from, contents, &outcome, &moved_to));
        remove = outcome != PLANKEY_UNCACHED && moved_to < slot;
    }
    self->gap = self->gap || remove;
    if (remove || contents->attachment_damaged) {
        PK_TRY(pk_cache_remove_object(self->from, &(pk_place){self->listed->key, slot, true}));
    }
    return remove ? pk_cache_remove_object(self->from, &(pk_place){self->listed->key, slot, false})
                  : PLANKEY_OK;
}

static plankey_status visit_slot(pass *self, unsigned slot, slot_contents *contents) {
    pk_place place = {self->listed->key, slot, false};
    PK_TRY(read_object(self, place, &contents->entry, &contents->entry_damaged));
    PK_TRY(read_object(self, (pk_place){place.key, slot, true}, &contents->attachment,
                       &contents->attachment_damaged));
    self->survey->whole += contents->entry.bytes && pk_listed_counts(self->listed);
    if (self->to) {
        return copy_slot(self, contents);
    }
    if (contents->entry.bytes && self->empty_before && !self->gap) {
        self->gap = true;
        report(self->survey, &place, "it lies behind an empty slot, where readers stop");
    }
    self->empty_before = self->empty_before || !(contents->entry.bytes || contents->entry_damaged);
    return self->repair ? repair_slot(self, contents, slot) : PLANKEY_OK;
}

static plankey_status visit_all(pass *self) {
    pk_buffer list = {0};
    plankey_status status = pk_cache_scan(self->from, NULL, self->survey->progress, &list);
    size_t count = PK_LENGTH(&list, pk_listed);
    for (size_t i = 0; i < count && status == PLANKEY_OK; i++) {
        self->listed = &PK_ITEMS(&list, pk_listed)[i];
        self->gap = self->empty_before = false;
        for (unsigned slot = 0; slot < self->listed->end && status == PLANKEY_OK; slot++) {
            slot_contents contents = {0};
            status = visit_slot(self, slot, &contents);
            plankey_bytes_free(contents.entry.bytes);
            plankey_bytes_free(contents.attachment.bytes);
        }
        pk_progress_report(self->survey->progress, i + 1, count);
    }
    pk_buffer_free(&list);
    return status;
}

plankey_status pk_cache_verify(plankey_cache *cache, bool repair, pk_survey *survey) {
    PK_TRY(repair ? pk_cache_require_writable(cache) : PLANKEY_OK);
    return visit_all(&(pass){.from = cache, .repair = repair, .survey = survey});
}

plankey_status pk_cache_copy(plankey_cache *from, plankey_cache *to, pk_survey *survey) {
    PK_TRY(pk_cache_require_writable(to));
    pass self = {.from = from, .to = to, .survey = survey};
    plankey_status status = visit_all(&self);
    if (status == PLANKEY_OK && to->max_size != UINT64_MAX) {
        status = report_evicted(&self);
    }
    pk_buffer_free(&self.arrivals);
    return status;
}
