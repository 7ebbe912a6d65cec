/* Opens what release 1.1 stored. Its adapter copied the attributes of users' own components into a
 * context as plain text, under whatever names they had. */
#ifndef PK_CONTEXT_RELEASE_1_1_H
#define PK_CONTEXT_RELEASE_1_1_H

#include "key/hide.h"

/* Has the hider hide that text, if the encoded `planner` is of such a context. */
void pk_learn_old_attributes(pk_span planner, pk_span policy_params, pk_hider *hider);

#endif
