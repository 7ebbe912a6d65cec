/* What a context holds. Only this folder changes it. */
#ifndef PK_CONTEXT_STATE_H
#define PK_CONTEXT_STATE_H

#include "context/amounts.h"
#include "context/context.h"
#include "context/runs.h"

#include <plankey/diff.h>

typedef struct pk_shape {
    size_t dims;
    int64_t size[PLANKEY_MAX_DIMS];
} pk_shape;

/* Canonical values, one after another. */
typedef struct pk_values {
    pk_buffer data;
    pk_buffer ends; /* size_t */
} pk_values;

/* Appends one value, whose bytes are the `count` pieces joined. */
plankey_status pk_values_add(pk_values *values, const pk_span *pieces, size_t count);
pk_span pk_values_get(const pk_values *values, size_t index);

/* One of the estimates that a C caller gives with each shard. */
typedef struct pk_perf_field {
    pk_span name; /* encoded */
    size_t index; /* into the caller's numbers */
} pk_perf_field;

typedef struct pk_search_space {
    bool begun;
    pk_buffer perf_fields; /* pk_perf_field, in canonical order */
    pk_buffer perf_names;  /* encoded */
    pk_values options;
    pk_buffer tables; /* size_t: the table of each option, the open one included */

    /* The open option: the one that is taking shards. */
    bool open;
    size_t dims;      /* of its table */
    pk_buffer fields; /* the canonical names and values of all its fields but "runs" */
    pk_buffer runs;   /* the canonical forms of its finished runs */
    size_t run_count;
    int64_t shards_in_runs;

    /* Its open run, which the next shard may continue. The count is 0 if there is none. */
    pk_run run;
    pk_buffer run_perf; /* the canonical map of the run's estimates */
    pk_buffer new_perf; /* the same for the shards that are being added */

    /* The doubles that `run_perf` was made from, if it was. Most shards repeat them. */
    bool has_perf_numbers;
    pk_buffer perf_numbers;
} pk_search_space;

/* A part that is a pk_buffer holds canonical bytes, and is empty while it is unset. */
struct plankey_context {
    pk_error error;
    plankey_writer scratch;

    /* False when read from canonical bytes, whose memory sizes are only steps. */
    bool exact;

    pk_buffer planner;

    /* The parts of a general context. */
    pk_buffer inputs;
    pk_amounts budgets;

    /* The parts of a table context. */
    int64_t world_size; /* 0 while the topology is unset */
    int64_t local_world_size;
    int64_t intra_group_size;
    pk_buffer compute_device; /* text */
    pk_buffer devices;        /* plankey_memory */
    pk_buffer topology_params;

    int64_t batch_size;

    pk_buffer policy; /* text */
    pk_buffer policy_params;
    pk_buffer available; /* plankey_memory */

    bool options_are_sets;

    pk_names constraint_names;
    pk_values constraints;

    pk_names table_names;
    pk_buffer shapes; /* pk_shape */

    pk_search_space space;

    /* Remembered until the next change. The bytes are freed only when they are replaced, since an
     * argument of that change may point into them. */
    plankey_bytes *canonical;
    bool has_canonical;
    bool has_key;
    plankey_key key;
};

/* Call before a change: forgets the key, and says whether the context is free of errors. */
bool pk_context_edit(plankey_context *context);

/* The context's scratch writer, ready for a value that `depth` levels will surround. */
plankey_writer *pk_context_scratch(plankey_context *context, size_t depth, pk_numbers numbers);

/* That a general context has all that it needs, and no part of a table context. */
plankey_status pk_general_check_complete(const plankey_context *context);

/* Adds the parts of a general context from its source form or its canonical form. */
plankey_status pk_general_read(plankey_context *context, const msgpack_object *source);

/* Writes a whole general context: its source form, or its canonical form with null in place of the
 * inputs, which may be large. Returns the offset of that place. */
size_t pk_general_write(plankey_writer *writer, const plankey_context *context, bool canonical);

/* Replaces the budgets' steps with the exact sizes that a snapshot has in the map `exact`. */
plankey_status pk_general_restore(plankey_context *context, const msgpack_object *exact);

/* Adds what differs between two complete contexts, of which one or both are general. */
void pk_general_diff(plankey_diff *diff, const plankey_context *a, const plankey_context *b);

/* That the available memory is set, for as many ranks as the topology has, if that is set. */
plankey_status pk_context_check_available(const plankey_context *context);

/* That this many canonical bytes are within the limit. */
plankey_status pk_context_check_size(size_t size);

/* Whether this field of a constraint counts as a set. */
bool pk_constraint_is_set(pk_span field);

/* Writes a checked open map; NULL is the empty one. */
void pk_write_open_map(plankey_writer *writer, const msgpack_object *map);

/* What the public setters and the reader share. None of these makes its error stick. */
typedef struct pk_topology {
    int64_t world_size;
    int64_t local_world_size;
    int64_t intra_group_size;
    pk_span compute_device;
    const plankey_memory *devices;
    size_t device_count;
    const msgpack_object *params;
} pk_topology;

plankey_status pk_set_topology(plankey_context *context, const pk_topology *topology);
plankey_status pk_set_available(plankey_context *context, const plankey_memory *available,
                                size_t count);
plankey_status pk_set_policy(plankey_context *context, pk_span policy,
                             const msgpack_object *params);
plankey_status pk_set_planner(plankey_context *context, const msgpack_object *planner);
plankey_status pk_add_constraint(plankey_context *context, pk_span table,
                                 const msgpack_object *fields);
plankey_status pk_add_table(plankey_context *context, pk_span fqn, const int64_t *shape,
                            size_t dims);

/* Adds the shards of `run` to the open option, in constant time. If it has more than one, it must
 * have passed pk_run_in_range. `perf` is the map of their estimates, or NULL. */
plankey_status pk_add_run(plankey_context *context, const pk_run *run, const msgpack_object *perf);

/* Ends the open option, if there is one. The error sticks. */
void pk_context_end_option(plankey_context *context);

void pk_search_space_free(pk_search_space *space);

#endif
