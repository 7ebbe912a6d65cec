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

/* A list of canonical values. */
typedef struct pk_values {
    pk_buffer data;
    pk_buffer ends; /* size_t: where each ends in `data` */
} pk_values;

/* Appends one value, whose bytes are the `count` pieces joined. */
plankey_status pk_values_add(pk_values *values, const pk_span *pieces, size_t count);
pk_span pk_values_get(const pk_values *values, size_t index);

/* One of the cost estimates, or "perf", that a C caller gives with each shard. */
typedef struct pk_perf_field {
    pk_span name; /* encoded; points into `perf_names` */
    size_t index; /* its place in the caller's array of doubles */
} pk_perf_field;

typedef struct pk_search_space {
    bool begun;
    pk_buffer perf_fields; /* pk_perf_field, in canonical order */
    pk_buffer perf_names;  /* the encoded map from each name to its index */
    pk_values options;     /* the finished ones, in order of arrival */
    pk_buffer tables;      /* size_t: the table of each option, the open one included */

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

/* A pk_buffer here holds canonical bytes unless its comment says otherwise, and is empty while its
 * field is unset. */
struct plankey_context {
    pk_error error;
    plankey_writer scratch;

    /* False when read from canonical bytes, whose memory sizes are rounded. */
    bool exact;

    pk_buffer planner;

    /* The fields of a general context. */
    pk_buffer inputs;
    pk_amounts budgets;

    /* A value with the text that `inputs` holds only as digests, so that its secrets are known. It
     * is in no key, and is never saved. */
    pk_buffer withheld;

    /* The fields of a table context. */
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

    /* The canonical bytes and the key are kept until the next change. A context whose secrets are
     * hidden has the key of the original. A change leaves the bytes allocated, since one of its
     * arguments may point into them. */
    plankey_bytes *canonical;
    bool has_canonical;
    bool has_key;
    plankey_key key;
};

/* Call this before any change. It forgets the key and the canonical bytes, and returns false if the
 * context has an error, in which case the change is to be skipped. */
bool pk_context_edit(plankey_context *context);

/* Resets and returns the context's scratch writer, for a value that `depth` containers will
 * surround. */
plankey_writer *pk_context_scratch(plankey_context *context, size_t depth, pk_numbers numbers);

/* Write and read a saved context, hiding nothing. `with_key` keeps the context's key in it. */
plankey_status pk_context_pack(plankey_context *context, bool with_key, plankey_bytes **out);
plankey_status pk_context_unpack(pk_span saved, plankey_context **out);

/* Checks that a general context has all that it needs, and no field of a table context. */
plankey_status pk_general_check_complete(const plankey_context *context);

/* Sets the fields of a general context from its source form or its canonical form. */
plankey_status pk_general_read(plankey_context *context, const msgpack_object *source);

/* Writes a whole general context: its source form, or with `canonical` its canonical form. That has
 * null in place of the inputs, which may be large. Returns the offset of the inputs in the
 * bytes. */
size_t pk_general_write(plankey_writer *writer, const plankey_context *context, bool canonical);

/* Replaces the rounded budgets with the exact ones that were saved in the map `exact`. */
plankey_status pk_general_restore(plankey_context *context, const msgpack_object *exact);

/* Adds what differs between two complete contexts, of which one or both are general. */
void pk_general_diff(plankey_diff *diff, const plankey_context *a, const plankey_context *b);

/* Checks that the available memory is set, and for as many ranks as the topology has, if that is
 * set. */
plankey_status pk_context_check_available(const plankey_context *context);

/* Checks that this many canonical bytes are within the limit. */
plankey_status pk_context_check_size(size_t size);

/* Whether this field of a constraint counts as a set. */
bool pk_constraint_is_set(pk_span field);

/* Writes `map`, or the empty map for NULL. */
void pk_write_map_or_empty(plankey_writer *writer, const msgpack_object *map);

/* The setters below serve both the public calls and plankey_context_decode. They return their
 * error, and leave it to the caller to keep it in the context. */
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
plankey_status pk_set_inputs(plankey_context *context, pk_span value);
plankey_status pk_set_planner(plankey_context *context, const msgpack_object *planner);
plankey_status pk_add_constraint(plankey_context *context, pk_span table,
                                 const msgpack_object *fields);
plankey_status pk_add_table(plankey_context *context, pk_span fqn, const int64_t *shape,
                            size_t dims);

/* Adds the shards of `run` to the open option, in constant time. If it has more than one, it must
 * have passed pk_run_in_range. `perf` is the map of their estimates, or NULL. */
plankey_status pk_add_run(plankey_context *context, const pk_run *run, const msgpack_object *perf);

/* Ends the open option, if there is one. The context keeps any error. */
void pk_context_end_option(plankey_context *context);

#endif
