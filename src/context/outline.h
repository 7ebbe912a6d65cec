/* The outline of a context is all of it but its search space, and takes only a few kilobytes. */
#ifndef PK_CONTEXT_OUTLINE_H
#define PK_CONTEXT_OUTLINE_H

#include "context/state.h"

/* pk_context_export, with no options. The context's key must have been taken. */
plankey_status pk_context_export_outline(const plankey_context *context, plankey_bytes **out);

/* Copies the outline, without its tables, into a context of its own. */
plankey_status pk_context_settings(const plankey_context *context, plankey_context **out);

#endif
