/* Short digests of the pieces of a context. They stand in each entry's header, so that the nearest
 * stored context can be found without reading any. They only guide that search, and never decide a
 * hit. */
#ifndef PK_PLANNER_DIGESTS_H
#define PK_PLANNER_DIGESTS_H

#include "cache/index.h"

#include <plankey/context.h>

/* Their order is part of the stored format. Tables, constraints and options are each spread over 16
 * groups by the table's name, with a digest for each group, so that one changed table leaves most
 * digests alone. A general context spreads the fields of its inputs over all 48 groups, and has its
 * budgets in place of the available memory. */
enum { PK_DIGEST_GROUPS = 16 };
typedef enum pk_digest_index {
    PK_DIGEST_TOPOLOGY = 0,
    PK_DIGEST_BATCH_SIZE = 1,
    PK_DIGEST_POLICY = 2,
    PK_DIGEST_AVAILABLE = 3,
    PK_DIGEST_PLANNER = 4,
    PK_DIGEST_TABLES = 5,
    PK_DIGEST_CONSTRAINTS = PK_DIGEST_TABLES + PK_DIGEST_GROUPS,
    PK_DIGEST_OPTIONS = PK_DIGEST_CONSTRAINTS + PK_DIGEST_GROUPS,
    PK_DIGESTS = PK_DIGEST_OPTIONS + PK_DIGEST_GROUPS
} pk_digest_index;

typedef struct pk_digests {
    uint8_t of[PK_DIGESTS][4];
    uint8_t planner[4]; /* the planner's name, and the kind of context */
} pk_digests;

/* Reads the digests in a header. False if they are of another planner than `wanted`. Those of
 * release 1.0 do not tell their planner, and are taken to be of the same. */
bool pk_digests_read(pk_span stored, const pk_digests *wanted, pk_digests *out);

plankey_status pk_digests_of(plankey_context *context, pk_digests *out);

/* The index lists that a context's entry goes on. Two have the entries that share one half of its
 * tables or inputs, so that one of them survives any one change. The last has the entries of its
 * planner. Requests have lists of their own. */
enum { PK_DIGEST_LISTS = 3 };
typedef struct pk_digests_lists {
    uint8_t ids[PK_DIGEST_LISTS][PK_LIST_ID_SIZE];
} pk_digests_lists;

pk_digests_lists pk_digests_lists_of(const pk_digests *digests, bool general, pk_key_role role);

/* A bit for each digest that differs. */
uint64_t pk_digests_differences(const pk_digests *a, const pk_digests *b);

/* An estimate of how far apart two contexts are. In table contexts a changed table weighs most, and
 * what usually follows from other changes (options, available memory) weighs least. */
unsigned pk_digests_distance(uint64_t differences, bool general);

#endif
