/* A store in memory that pauses at every call, and misbehaves in the ways that real ones do. */
#ifndef TESTS_SIMULATION_STORE_H
#define TESTS_SIMULATION_STORE_H

#include "base/buffer.h"
#include "cache/naming.h"

#include <plankey/store.h>

typedef enum sim_fault {
    SIM_CRASH,         /* a client dies, and its leases lapse a while later */
    SIM_DAMAGE,        /* an object is cut short or has a bit flipped */
    SIM_OUTAGE,        /* a call fails, and does nothing */
    SIM_LOST_REPLY,    /* a call acts, and then reports a failure */
    SIM_REPEAT,        /* a call acts, its reply is lost, and it is sent again later */
    SIM_STALE_LISTING, /* a listing lacks new objects and has removed ones */
    SIM_CACHED_MISS,   /* a client remembers for a minute that an object was missing */
    SIM_BROKEN_LEASE,  /* a lease is given to a second client */
    SIM_FAULTS
} sim_fault;

extern const char *const sim_fault_names[SIM_FAULTS];

/* How often each has struck, in all schedules. */
extern uint64_t sim_fault_counts[SIM_FAULTS];

typedef struct sim_object {
    pk_name name;
    pk_buffer data;
    bool present;
    double changed_at;
    uint32_t missed_by; /* a bit for each client that remembers it as missing */
    double missed_at;
    unsigned holder; /* of the lease of this name: a client's number plus one, or 0 */
    double lapses_at;
} sim_object;

typedef struct sim_store {
    pk_buffer objects; /* sim_object * */
    unsigned faults;   /* a bit for each kind that may strike */
    bool counts;       /* whether it keeps counters */
    int64_t counters[16];

    /* Told before an object is removed or damaged. `client` is NULL for damage. */
    void (*disturbed)(const char *name, const void *client);
} sim_store;

/* One client's view of a store: the `self` of sim_store_vtable. */
typedef struct sim_connection {
    sim_store *store;
    unsigned number;
    const void *client;
    bool dead;
} sim_connection;

extern const plankey_store_vtable sim_store_vtable;

/* The record for a name, which is made, as absent, if there is none. */
sim_object *sim_store_object(sim_store *store, const char *name);
void sim_store_damage(sim_store *store, sim_object *object);
void sim_store_free(sim_store *store);

#endif
