/* The outline of a context is all of it but its search space, and takes only a few kilobytes. */
#ifndef PK_CONTEXT_OUTLINE_H
#define PK_CONTEXT_OUTLINE_H

#include "context/amounts.h"
#include "context/context.h"

/* What a report says of a context. It borrows from the context. */
typedef struct pk_outline {
    /* Of a general context. */
    pk_span inputs;
    const pk_amounts *budgets;

    /* Of a table context. */
    size_t ranks;
    const plankey_memory *devices; /* one for each rank, as is `available` */
    const plankey_memory *available;
    pk_span compute_device;
    int64_t batch_size;
    size_t tables;
} pk_outline;

pk_outline pk_outline_of(const plankey_context *context);

/* pk_context_export, with no options. The context's key must have been taken. */
plankey_status pk_context_export_outline(const plankey_context *context, plankey_bytes **out);

/* Copies the outline, without its tables, into a context of its own. */
plankey_status pk_context_settings(const plankey_context *context, plankey_context **out);

#endif
