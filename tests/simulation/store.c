#include "simulation/store.h"

#include "base/system.h"
#include "simulation/scheduler.h"

#include <math.h>
#include <stdlib.h>

const char *const sim_fault_names[SIM_FAULTS] = {
    "crashes",        "damaged objects", "outages",       "lost replies",
    "repeated calls", "stale listings",  "cached misses", "broken leases"};

uint64_t sim_fault_counts[SIM_FAULTS];

static size_t object_count(const sim_store *store) {
    return PK_LENGTH(&store->objects, sim_object *);
}

static sim_object *object_at(const sim_store *store, size_t index) {
    return PK_ITEMS(&store->objects, sim_object *)[index];
}

sim_object *sim_store_object(sim_store *store, const char *name) {
    for (size_t i = 0; i < object_count(store); i++) {
        if (strcmp(object_at(store, i)->name.text, name) == 0) {
            return object_at(store, i);
        }
    }
    sim_object *object = calloc(1, sizeof *object);
    if (!object ||
        !pk_buffer_append(&store->objects, (const void *)&object, sizeof(sim_object *))) {
        abort();
    }
    stpcpy(object->name.text, name);
    object->changed_at = -INFINITY;
    return object;
}

void sim_store_free(sim_store *store) {
    for (size_t i = 0; i < object_count(store); i++) {
        pk_buffer_free(&object_at(store, i)->data);
        free(object_at(store, i));
    }
    pk_buffer_free(&store->objects);
}

static bool strikes(const sim_store *store, sim_fault fault, unsigned one_in) {
    bool struck = store->faults >> fault & 1 && sim_one_in(one_in);
    sim_fault_counts[fault] += struck;
    return struck;
}

void sim_store_damage(sim_store *store, sim_object *object) {
    if (object->present && object->data.size) {
        unsigned at = sim_pick((unsigned)object->data.size);
        store->disturbed(object->name.text, NULL);
        object->data.data[at] ^= 1;
        object->data.size = sim_one_in(2) ? at : object->data.size;
    }
}

/* Mostly a few milliseconds, and sometimes long enough for others to do a whole job. */
static void travel(void) {
    sim_pause((sim_one_in(24) ? 1e-3 : 1e-5) * (1 + sim_pick(400)));
}

static plankey_status failure(void) {
    return plankey_error_set(PLANKEY_STORE, "a simulated failure");
}

/* What precedes each call. */
static plankey_status arrive(sim_connection *self) {
    sim_store *store = self->store;
    travel();
    if (object_count(store) && strikes(store, SIM_DAMAGE, 50)) {
        sim_store_damage(store, object_at(store, sim_pick((unsigned)object_count(store))));
    }
    if (!self->dead && strikes(store, SIM_CRASH, 50)) {
        self->dead = true;
        for (size_t i = 0; i < object_count(store); i++) {
            if (object_at(store, i)->holder == self->number + 1) {
                object_at(store, i)->lapses_at = sim_now() + sim_pick(10);
            }
        }
    }
    return self->dead || strikes(store, SIM_OUTAGE, 30) ? failure() : PLANKEY_OK;
}

/* A call that changes an object. */
typedef struct change {
    plankey_status (*act)(const struct change *self, sim_connection *connection,
                          sim_object *object);
    pk_span data;
    size_t limit;
    const plankey_bytes *old;
} change;

static plankey_status send_change(sim_connection *self, const char *name, change call) {
    plankey_status status = arrive(self);
    if (status != PLANKEY_OK) {
        return status;
    }
    sim_object *object = sim_store_object(self->store, name);
    status = call.act(&call, self, object);
    if (strikes(self->store, SIM_REPEAT, 4)) {
        travel();
        status = call.act(&call, self, object);
    }
    return strikes(self->store, SIM_LOST_REPLY, 8) ? failure() : status;
}

static plankey_status write_data(const change *call, sim_connection *self, sim_object *object) {
    pk_buffer_clear(&object->data);
    pk_buffer_append(&object->data, call->data.data, call->data.size);
    object->present = true;
    object->changed_at = sim_now();
    object->missed_by &= ~(1U << self->number);
    return PLANKEY_OK;
}

static plankey_status create(const change *call, sim_connection *self, sim_object *object) {
    return object->present ? PLANKEY_EXISTS : write_data(call, self, object);
}

static pk_span start_of(const sim_object *object, size_t limit) {
    return (pk_span){pk_buffer_span(&object->data).data,
                     object->data.size < limit ? object->data.size : limit};
}

static plankey_status overwrite(const change *call, sim_connection *self, sim_object *object) {
    bool same =
        object->present && pk_span_equal(start_of(object, call->limit), pk_bytes_span(call->old));
    return same ? write_data(call, self, object) : PLANKEY_MISS;
}

static plankey_status erase(const change *call, sim_connection *self, sim_object *object) {
    (void)call;
    if (!object->present) {
        return PLANKEY_MISS;
    }
    self->store->disturbed(object->name.text, self->client);
    object->present = false;
    object->changed_at = sim_now();
    return PLANKEY_OK;
}

static plankey_status put(void *self, const char *name, const void *data, size_t size) {
    return send_change(self, name, (change){.act = create, .data = {data, size}});
}

static plankey_status replace(void *self, const char *name, size_t limit, const plankey_bytes *old,
                              const void *data, size_t size) {
    return send_change(self, name, (change){overwrite, {data, size}, limit, old});
}

static plankey_status remove_object(void *self, const char *name) {
    return send_change(self, name, (change){.act = erase});
}

static plankey_status get(void *user, const char *name, size_t limit, bool use,
                          plankey_bytes **out) {
    sim_connection *self = user;
    (void)use;
    if (arrive(self) != PLANKEY_OK) {
        return PLANKEY_STORE;
    }
    sim_object *object = sim_store_object(self->store, name);
    object->missed_by = sim_now() - object->missed_at < 60 ? object->missed_by : 0;
    if (!object->present) {
        object->missed_at = object->missed_by ? object->missed_at : sim_now();
        object->missed_by |= 1U << self->number;
        return PLANKEY_MISS;
    }
    if (object->missed_by >> self->number & 1 && strikes(self->store, SIM_CACHED_MISS, 1)) {
        return PLANKEY_MISS;
    }
    pk_span data = start_of(object, limit);
    return plankey_bytes_new(data.data, data.size, out);
}

static void refresh(void *user, const char *name) {
    const sim_connection *self = user;
    travel();
    sim_store_object(self->store, name)->missed_by &= ~(1U << self->number);
}

/* A page has a few objects, so that others get their turns in the middle of a listing. */
static plankey_status list(void *user, const char *prefix, const plankey_bytes *cursor,
                           plankey_store_visit_fn visit, void *visitor, plankey_bytes **next) {
    sim_connection *self = user;
    size_t at = 0;
    plankey_status status = arrive(self);
    bool stale = strikes(self->store, SIM_STALE_LISTING, 2);
    if (cursor) {
        memcpy(&at, plankey_bytes_data(cursor), sizeof at);
    }
    for (size_t end = at + 8; status == PLANKEY_OK && at < end && at < object_count(self->store);
         at++) {
        const sim_object *object = object_at(self->store, at);
        bool shown = object->present != (stale && sim_now() - object->changed_at < 5);
        if (shown && strncmp(object->name.text, prefix, strlen(prefix)) == 0) {
            status = visit(visitor, object->name.text, object->data.size,
                           pk_wall_clock() + (int64_t)(object->changed_at - sim_now()));
        }
    }
    return status == PLANKEY_OK && at < object_count(self->store)
               ? plankey_bytes_new(&at, sizeof at, next)
               : status;
}

static plankey_status lock(void *user, const char *name, void **lease) {
    sim_connection *self = user;
    if (arrive(self) != PLANKEY_OK) {
        return PLANKEY_STORE;
    }
    sim_object *object = sim_store_object(self->store, name);
    if (object->holder && sim_now() < object->lapses_at &&
        !strikes(self->store, SIM_BROKEN_LEASE, 4)) {
        return PLANKEY_EXISTS;
    }
    bool lost = strikes(self->store, SIM_LOST_REPLY, 8);
    object->holder = self->number + 1;
    object->lapses_at = lost ? sim_now() + 10 : INFINITY;
    *lease = object;
    return lost ? failure() : PLANKEY_OK;
}

static void unlock(void *user, void *lease) {
    sim_connection *self = user;
    sim_object *object = lease;
    bool arrived = arrive(self) == PLANKEY_OK;
    if (object->holder == self->number + 1) {
        object->lapses_at = fmin(object->lapses_at, sim_now() + (arrived ? 0 : 10));
    }
}

static plankey_status count(void *user, const char *name, const int64_t *deltas, int64_t *totals,
                            size_t size) {
    sim_connection *self = user;
    (void)name;
    if (arrive(self) != PLANKEY_OK || !self->store->counts) {
        return failure();
    }
    for (size_t i = 0; i < size; i++) {
        totals[i] = self->store->counters[i] += deltas ? deltas[i] : 0;
    }
    return strikes(self->store, SIM_LOST_REPLY, 8) ? failure() : PLANKEY_OK;
}

const plankey_store_vtable sim_store_vtable = {.size = sizeof sim_store_vtable,
                                               .get = get,
                                               .put = put,
                                               .remove = remove_object,
                                               .list = list,
                                               .lock = lock,
                                               .unlock = unlock,
                                               .count = count,
                                               .poll_ms = 100,
                                               .refresh = refresh,
                                               .replace = replace};
