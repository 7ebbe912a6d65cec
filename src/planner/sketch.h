/* How near two contexts are. This only guides the explanation of a miss, and never decides a hit.
 */
#ifndef PK_PLANNER_SKETCH_H
#define PK_PLANNER_SKETCH_H

#include "cache/cards.h"

#include <plankey/context.h>

/* The card of a complete context. Its group stands for the planner's name, the kind of context, and
 * whether it is a request. */
pk_card pk_sketch_of(const plankey_context *context, bool request);

/* Grows with the number of fields in which the two cards' contexts differ. */
unsigned pk_sketch_distance(const pk_card *a, const pk_card *b);

/* Whether two contexts are of one planner and kind, and have enough in common to be taken for two
 * runs of one job. */
bool pk_contexts_comparable(const plankey_context *a, const plankey_context *b);
bool pk_contexts_resemble(const plankey_context *a, const plankey_context *b);

#endif
