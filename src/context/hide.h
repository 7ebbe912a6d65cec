/* A context without its secrets. */
#ifndef PK_CONTEXT_HIDE_H
#define PK_CONTEXT_HIDE_H

#include "key/hide.h"

#include <plankey/context.h>

/* Learns the secrets in the caller's own values: its planner, inputs, constraints and params. The
 * context's key must have been taken. */
void pk_context_learn(const plankey_context *context, pk_hider *hider);

/* Those that it holds. Its key must have been taken. A failure marks their text. */
pk_secrets pk_context_secrets(const plankey_context *context);

/* Masks its secrets in a label or a message, in place. `context` may be NULL. A failure marks
 * `text`. */
void pk_context_mask(plankey_context *context, pk_buffer *text);

/* Sets *out to a copy in which its secrets are hidden, or to NULL if it has none. The copy gives
 * the original's key, which must have been taken. Free it even on failure. */
plankey_status pk_context_hidden(plankey_context *context, plankey_context **out);

/* The same for two that are to be compared, with the secrets of both. Free them even on failure. */
plankey_status pk_contexts_hidden(plankey_context *a, plankey_context *b, plankey_context *out[2]);

/* Replaces a context by such a copy, with its own secrets hidden. It frees it on failure. */
plankey_status pk_context_hide(plankey_context **context);

#endif
