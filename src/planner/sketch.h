/* Short digests of a context's parts. They stand in each entry's header, so that the nearest stored
 * context can be found without reading any. They only ever guide that search. */
#ifndef PK_PLANNER_SKETCH_H
#define PK_PLANNER_SKETCH_H

#include "cache/index.h"

#include <plankey/context.h>

/* Their order is part of the stored format. The last three are lists, dealt into groups by name, so
 * that one changed table leaves most of their digests alone. A general context deals the fields of
 * its inputs over the groups of all three, and has its budgets in place of the available memory. */
enum { PK_SKETCH_GROUPS = 16 };
typedef enum pk_sketch_part {
    PK_SKETCH_TOPOLOGY = 0,
    PK_SKETCH_BATCH_SIZE = 1,
    PK_SKETCH_POLICY = 2,
    PK_SKETCH_AVAILABLE = 3,
    PK_SKETCH_PLANNER = 4,
    PK_SKETCH_TABLES = 5,
    PK_SKETCH_CONSTRAINTS = PK_SKETCH_TABLES + PK_SKETCH_GROUPS,
    PK_SKETCH_OPTIONS = PK_SKETCH_CONSTRAINTS + PK_SKETCH_GROUPS,
    PK_SKETCH_DIGESTS = PK_SKETCH_OPTIONS + PK_SKETCH_GROUPS
} pk_sketch_part;

typedef struct pk_sketch {
    uint8_t digests[PK_SKETCH_DIGESTS][4];
    uint8_t planner[4]; /* the planner's name, and the kind of context */
} pk_sketch;

/* Reads the sketch in a header, and says whether it may be of a context that is comparable with
 * that of `wanted`. A sketch from release 1.0 does not tell its planner, and so may. */
bool pk_sketch_read(pk_span parts, const pk_sketch *wanted, pk_sketch *out);

plankey_status pk_sketch_of(plankey_context *context, pk_sketch *out);

/* The index lists that a context's entry goes on. Two have the entries that share one half of its
 * tables or inputs, so that one of them survives any one change. The last has the entries of its
 * planner. Requests have lists of their own. */
enum { PK_SKETCH_LISTS = 3 };
typedef struct pk_sketch_lists {
    uint8_t ids[PK_SKETCH_LISTS][PK_LIST_ID_SIZE];
} pk_sketch_lists;

pk_sketch_lists pk_sketch_lists_of(const pk_sketch *sketch, bool general, pk_key_role role);

/* A bit for each digest that differs. */
uint64_t pk_sketch_differences(const pk_sketch *a, const pk_sketch *b);

/* 0 for equal sketches. In table contexts causes weigh more than their effects, and other tables
 * most of all. */
unsigned pk_sketch_distance(uint64_t differences, bool general);

#endif
