/* A context without its search space, which is all but a few kilobytes of it. */
#ifndef PK_CONTEXT_OUTLINE_H
#define PK_CONTEXT_OUTLINE_H

#include "context/context.h"

/* pk_context_export, with no options. The context's key must have been taken. */
plankey_status pk_context_export_outline(const plankey_context *context, plankey_bytes **out);

#endif
