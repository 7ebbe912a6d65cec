/* simulation COUNT [FIRST_SEED]: runs the real cache code on COUNT seeded schedules.
 *
 * In each, a few clients plan, remove, evict, repair and copy, taking turns at every store call,
 * under a random choice of faults. A broken rule prints its seed, which repeats it. */
#include "cache/survey.h"
#include "simulation/scheduler.h"
#include "simulation/store.h"

#include <plankey/plankey.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { KEYS = 2, SIZES = 4, VARIANTS = 4, MOST_CLIENTS = 16, MOST_PLANS = 256 };

/* All in one memory step. The last has too much room for the plans of the others. */
static const int64_t budgets[SIZES] = {INT64_C(80) << 30, (INT64_C(80) << 30) - 1,
                                       (INT64_C(80) << 30) - 2, INT64_C(81) << 30};

/* The files "a" and "b" in each variant. The planner reads "b" only where "a" is 1. */
static const uint8_t files[VARIANTS][2] = {{0, 0}, {1, 0}, {1, 1}, {2, 1}};

typedef enum rule {
    RIGHT_PLAN,
    STABLE_PLAN,
    ONE_PLANNER,
    OWN_WRITE,
    CALLS_END,
    RECOVERY,
    RULES
} rule;

static const char *const rule_texts[RULES] = {
    "a wrong or unfit plan was served",
    "a stored plan was lost or changed, and not by rm, eviction or damage",
    "more clients planned than had to, though leases worked",
    "a writer did not recognise its own entry, or left out its context",
    "a call failed or did not end",
    "a key missed after the faults had stopped"};

typedef enum action { PLAN, REQUEST, REPAIR, COPY, REMOVE, EVICT, ACTIONS } action;

typedef struct client {
    sim_connection connection;
    plankey_cache *cache;
    action action;
    unsigned key;
    unsigned size;
    unsigned variant;
    int64_t own_plan; /* the number of the plan that it made in this call, or 0 */
    plankey_context *built;
} client;

/* What a plan was made for. */
typedef struct origin {
    unsigned key;
    unsigned variant;
    int64_t least;
    int64_t most;
} origin;

/* The plan that clients of one key, variant and size agree on, while the key is not disturbed. */
typedef struct agreement {
    int64_t plan;
    unsigned disturbances;
    unsigned planners;
} agreement;

static struct world {
    sim_store store;
    sim_store other;  /* what is copied from */
    unsigned actions; /* a bit for each that clients may take */
    unsigned faults;
    unsigned sizes;
    unsigned variants; /* with 1, there are no conditions */
    bool offloading;   /* contexts have a table, which plans keep partly in host memory */
    bool steady; /* the planner gives one small plan whatever the size, and not a new, full one */
    origin origins[MOST_PLANS];
    uint64_t max_size;
    int64_t plans_made;
    plankey_key keys[KEYS];
    unsigned disturbances[KEYS];
    unsigned plans_removed[KEYS]; /* by a client, and not counting saved contexts */
    agreement agreed[KEYS][VARIANTS][SIZES];
    unsigned broken; /* a bit for each rule */
} world;

static void require(bool holds, rule which) {
    world.broken |= (unsigned)!holds << which;
}

/* Only damage, `rm` and eviction excuse a change of plan. With a size limit, any writer may evict.
 */
static void note_disturbance(const char *name, const void *by) {
    const client *culprit = by;
    pk_place place;
    bool excused = !culprit || culprit->action == REMOVE || culprit->action == EVICT ||
                   (world.max_size != UINT64_MAX && culprit->action != REPAIR);
    if (excused && pk_name_parse("plankey-v1", name, &place)) {
        for (size_t i = 0; i < KEYS; i++) {
            bool same = memcmp(&place.key, &world.keys[i], PK_VARIANT_PREFIX) == 0;
            world.disturbances[i] += same;
            world.plans_removed[i] += same && culprit && !place.saved_context;
        }
    }
}

static plankey_context *make_context(int64_t inputs, unsigned size) {
    plankey_context *context = NULL;
    plankey_writer *writer = NULL;
    if (plankey_context_new(&context) != PLANKEY_OK || plankey_writer_new(&writer) != PLANKEY_OK) {
        abort();
    }
    plankey_write_int(writer, inputs);
    plankey_context_set_planner(context, "simulated", "1", NULL);
    if (world.offloading) {
        const plankey_memory memory = {budgets[size], 1 << 30, 0};
        plankey_context_set_topology(context, 1, 1, 1, "cuda", &memory, NULL);
        plankey_context_set_batch_size(context, inputs + 1);
        plankey_context_reserve_heuristical(context, 0, 6, PLANKEY_UNSET);
        plankey_context_set_available(context, &memory, 1);
        plankey_context_add_table(context, "t", (const int64_t[]){8}, 1);
        plankey_context_begin_search_space(context, NULL, 0);
    } else {
        plankey_context_set_inputs(context, writer);
        plankey_context_set_budget(context, "gpu", budgets[size]);
    }
    plankey_writer_free(writer);
    return context;
}

static plankey_status build(void *user, plankey_context **context) {
    client *self = user;
    *context = self->built = make_context(self->key, self->size);
    return PLANKEY_OK;
}

static plankey_status condition(void *user, const char *name, plankey_key *digest) {
    *digest = (plankey_key){{files[((const client *)user)->variant][name[0] - 'a']}};
    return PLANKEY_OK;
}

static plankey_status record(void *user, plankey_conditions *out) {
    plankey_key digest;
    condition(user, "a", &digest);
    PK_TRY(plankey_conditions_add(out, "a", &digest));
    if (digest.bytes[0] != 1) {
        return PLANKEY_OK;
    }
    condition(user, "b", &digest);
    return plankey_conditions_add(out, "b", &digest);
}

/* A plan has its number as its producer. */
static plankey_status make_plan(void *user, plankey_plan *plan) {
    client *self = user;
    int64_t size = budgets[self->size];
    plankey_writer *writer = NULL;
    char number[32];
    PK_TRY(plankey_writer_new(&writer));
    self->own_plan = world.steady ? 1 + (self->key * VARIANTS) + self->variant : ++world.plans_made;
    origin *made = &world.origins[self->own_plan];
    *made =
        (origin){self->key, self->variant, made->most && made->least < size ? made->least : size,
                 made->most > size ? made->most : size};
    world.agreed[self->key][self->variant][self->size].planners +=
        self->connection.store == &world.store;
    sim_pause(0.01 * sim_pick(100));
    (void)snprintf(number, sizeof number, "%" PRId64, self->own_plan);
    plankey_plan_set_producer(plan, number);
    if (world.offloading) {
        plankey_plan_add_table(plan, "t", 1, "whole", "cached", NULL);
        plankey_plan_add_shard(plan, 0,
                               &(plankey_shard){{8}, {0}, {world.steady ? 1 : size, 1, 0}});
    } else {
        plankey_write_nil(writer);
        plankey_plan_set_value(plan, writer);
    }
    if (!world.offloading && !world.steady) {
        plankey_plan_set_usage(plan, "gpu", size);
    }
    plankey_writer_free(writer);
    return PLANKEY_OK;
}

/* Of all these plans, only a steady table plan shows that it fits less than it was made for. */
static int64_t check_plan(const client *self, const plankey_plan *plan) {
    int64_t number = strtol(plankey_plan_producer(plan), NULL, 10) % MOST_PLANS;
    const origin *made = &world.origins[number];
    int64_t size = budgets[self->size];
    require(made->key == self->key && made->variant == self->variant &&
                (size >= made->least || (world.steady && world.offloading)) &&
                size <= made->most + (world.offloading ? 0 : 1 << 20),
            RIGHT_PLAN);
    return number;
}

static plankey_outcome plan_once(client *self) {
    plankey_call_options options = {
        .size = sizeof options, .explain_seconds = sim_one_in(4), .user = self};
    options.condition = world.variants > 1 ? condition : NULL;
    options.record = world.variants > 1 ? record : NULL;
    plankey_context *request =
        self->action == REQUEST ? make_context(self->key + 100, self->size) : NULL;
    plankey_plan *plan = NULL;
    plankey_result *result = NULL;
    agreement *agreed = &world.agreed[self->key][self->variant][self->size];
    unsigned disturbances = world.disturbances[self->key];
    self->own_plan = 0;
    self->built = NULL;
    plankey_status status = plankey_planner_run_request(self->cache, request, build, make_plan,
                                                        self, &options, &plan, &result);
    require(status == PLANKEY_OK, CALLS_END);
    plankey_outcome outcome = result ? plankey_result_outcome(result) : PLANKEY_UNCACHED;
    int64_t served = plan ? check_plan(self, plan) : 0;
    if (outcome != PLANKEY_UNCACHED && self->connection.store == &world.store &&
        disturbances == world.disturbances[self->key]) {
        require(!agreed->plan || agreed->disturbances != disturbances || agreed->plan == served,
                STABLE_PLAN);
        require(world.steady || (served == self->own_plan) == (outcome == PLANKEY_STORED),
                OWN_WRITE);
        agreed->plan = served;
        agreed->disturbances = disturbances;
    }
    plankey_result_free(result);
    plankey_plan_free(plan);
    plankey_context_free(self->built);
    plankey_context_free(request);
    return outcome;
}

static void connect_to(client *self, sim_store *store, unsigned number, uint64_t max_size) {
    *self = (client){.connection = {store, number, self, false}};
    plankey_cache_options options = {.size = sizeof options,
                                     .mode = PLANKEY_MODE_READ_WRITE,
                                     .max_size = max_size,
                                     .store = &sim_store_vtable,
                                     .store_self = &self->connection};
    if (plankey_cache_open(NULL, &options, &self->cache) != PLANKEY_OK) {
        abort();
    }
}

static void ignore_problem(void *user, const pk_place *place, const char *why) {
    (void)user, (void)place, (void)why;
}

static void act(client *self) {
    pk_survey survey = {.problem = ignore_problem};
    plankey_gc gc = {.size = sizeof gc, .max_size = 1 + sim_pick(4000)};
    plankey_status status = PLANKEY_OK;
    client source;
    switch (self->action) {
    case REPAIR:
        status = pk_cache_verify(self->cache, true, &survey);
        break;
    case COPY:
        connect_to(&source, &world.other, self->connection.number, UINT64_MAX);
        status = pk_cache_copy(source.cache, self->cache, NULL, 0, &survey);
        plankey_cache_close(source.cache);
        break;
    case REMOVE:
        status = plankey_cache_remove(self->cache, &world.keys[self->key]);
        break;
    case EVICT:
        status = plankey_cache_gc(self->cache, &gc);
        break;
    default:
        plan_once(self);
    }
    bool no_cache = status == PLANKEY_INVALID && strstr(plankey_error_message(), "no cache at");
    require(status == PLANKEY_OK || status == PLANKEY_MISS || status == PLANKEY_STORE || no_cache,
            CALLS_END);
}

static void live(void *user) {
    client *self = user;
    for (unsigned left = 1 + sim_pick(2); left > 0 && !self->connection.dead; left--) {
        sim_pause((sim_one_in(4) ? 0.1 : 0.002) * sim_pick(10));
        do {
            self->action = (action)sim_pick(ACTIONS);
        } while (!(world.actions >> self->action & 1));
        self->key = sim_one_in(4);
        self->size = sim_pick(world.sizes);
        self->variant = sim_pick(world.variants);
        act(self);
    }
    plankey_cache_close(self->cache);
}

static sim_object *object_of(sim_store *store, unsigned key, unsigned slot, bool saved_context) {
    return sim_store_object(
        store,
        pk_name_object("plankey-v1", &(pk_place){world.keys[key], slot, saved_context}).text);
}

/* Stores a few plans, and damages some, so that later ones lie behind damage. */
static void fill(sim_store *store, bool damage) {
    client self;
    unsigned slot = 0;
    connect_to(&self, store, MOST_CLIENTS, UINT64_MAX);
    for (unsigned left = sim_pick(4); left > 0; left--) {
        self.action = sim_one_in(2) ? PLAN : REQUEST;
        self.size = sim_pick(world.sizes);
        self.variant = sim_pick(world.variants);
        slot += plan_once(&self) == PLANKEY_STORED;
        if (damage && object_of(store, 0, slot - 1, false)->present && sim_one_in(2)) {
            sim_store_damage(store, object_of(store, 0, slot - 1, sim_one_in(8)));
        }
    }
    plankey_cache_close(self.cache);
}

/* Each schedule has only some of the faults and actions, so that the stricter rules often apply. */
static void choose_world(uint64_t seed) {
    sim_begin(seed);
    world = (struct world){.store = {.counts = !sim_one_in(4), .disturbed = note_disturbance},
                           .actions = (1U << sim_pick(2)) |
                                      sim_pick(1U << (sim_one_in(2) ? REMOVE : ACTIONS)),
                           .sizes = sim_one_in(2) ? 1 : SIZES,
                           .max_size = sim_one_in(8) ? 1000 + sim_pick(6000) : UINT64_MAX};
    world.variants = sim_one_in(2) ? 1 : VARIANTS;
    world.offloading = sim_one_in(4);
    world.steady = sim_one_in(4);
    world.other = world.store;
    for (unsigned key = 0; key < KEYS; key++) {
        plankey_context *context = make_context(key, 0);
        plankey_context_key(context, &world.keys[key]);
        plankey_context_free(context);
    }
    if (world.actions >> COPY & 1) {
        fill(&world.other, false);
    }
    fill(&world.store, true);
    for (unsigned count = sim_pick(5); count > 0; count--) {
        world.store.faults = world.faults |= 1U << sim_pick(SIM_FAULTS);
    }
    for (unsigned i = 0; i < KEYS * VARIANTS * SIZES; i++) {
        world.agreed[i % KEYS][i / KEYS % VARIANTS][i / KEYS / VARIANTS].planners = 0;
    }
}

/* The rules that hold unless a client, a lease or an entry was lost. */
static void check_work_was_shared(const unsigned *disturbances, bool had_plan) {
    unsigned harmless = 1U << SIM_REPEAT | 1U << SIM_STALE_LISTING | 1U << SIM_CACHED_MISS;
    for (unsigned key = 0; !(world.store.faults & ~harmless) && key < KEYS; key++) {
        /* Each object that is removed may cost one more plan. But if the plans of both lease
         * holders are removed, all waiters plan, as they do when nothing can be stored. */
        unsigned removed = world.disturbances[key] - disturbances[key];
        /* With variants, whatever changes a key's first entry moves callers to other leases. */
        bool moved = world.variants > 1 && (removed || world.actions >> COPY & 1);
        for (unsigned variant = 0; world.sizes == 1 && !moved && variant < VARIANTS; variant++) {
            unsigned planners = world.agreed[key][variant][0].planners;
            require(world.plans_removed[key] >= 2 || planners <= 1 + removed, ONE_PLANNER);
            require(removed || planners <= (key || variant || !had_plan), ONE_PLANNER);
        }
        if (removed) {
            continue;
        }
        for (unsigned slot = 0;
             !disturbances[key] && object_of(&world.store, key, slot, false)->present; slot++) {
            require(object_of(&world.store, key, slot, true)->present, OWN_WRITE);
        }
    }
}

static void check_recovery(void) {
    client self;
    world.store.faults = 0;
    sim_pause(61);
    connect_to(&self, &world.store, MOST_CLIENTS, UINT64_MAX);
    self.action = sim_one_in(2) ? PLAN : REQUEST;
    for (self.key = 0; self.key < KEYS; self.key++) {
        for (self.size = 0; self.size < world.sizes; self.size++) {
            self.variant = sim_pick(world.variants);
            require(plan_once(&self) != PLANKEY_UNCACHED, RECOVERY);
            require(plan_once(&self) == PLANKEY_HIT, RECOVERY);
        }
    }
    plankey_cache_close(self.cache);
}

static void run_schedule(uint64_t seed) {
    static client clients[MOST_CLIENTS];
    unsigned disturbances[KEYS];
    choose_world(seed);
    memcpy(disturbances, world.disturbances, sizeof disturbances);
    bool had_plan =
        world.agreed[0][0][0].plan && world.agreed[0][0][0].disturbances == disturbances[0];
    unsigned count = sim_one_in(32) ? MOST_CLIENTS : 2 + sim_pick(5);
    for (unsigned i = 0; i < count; i++) {
        connect_to(&clients[i], &world.store, i, world.max_size);
        sim_start(live, &clients[i]);
    }
    /* A client that waited out the default half hour would have waited for nobody. */
    require(sim_run() && sim_now() < 600, CALLS_END);
    if (!(world.broken >> CALLS_END & 1)) {
        check_work_was_shared(disturbances, had_plan);
        check_recovery();
    }
    sim_store_free(&world.store);
    sim_store_free(&world.other);
}

int main(int argc, char **argv) {
    uint64_t count = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    uint64_t first = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    uint64_t broken[RULES] = {0};
    uint64_t failures = 0;
    for (uint64_t seed = first; seed < first + count; seed++) {
        run_schedule(seed);
        failures += world.broken != 0;
        for (size_t i = 0; i < RULES; i++) {
            if (world.broken >> i & 1 && ++broken[i] <= 3) {
                printf("seed %" PRIu64 " (faults %#x, actions %#x): %s\n", seed, world.faults,
                       world.actions, rule_texts[i]);
            }
        }
    }
    printf("%" PRIu64 " schedules, %" PRIu64 " failed\n", count, failures);
    for (size_t i = 0; i < RULES; i++) {
        printf("%10" PRIu64 " in which %s\n", broken[i], rule_texts[i]);
    }
    for (size_t i = 0; i < SIM_FAULTS; i++) {
        printf("%10" PRIu64 " %s\n", sim_fault_counts[i], sim_fault_names[i]);
    }
    return failures || !count;
}
