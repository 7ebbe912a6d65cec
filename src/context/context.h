/* The context, as code that reads or builds one from dynamic data sees it. */
#ifndef PK_CONTEXT_CONTEXT_H
#define PK_CONTEXT_CONTEXT_H

#include "canon/reader.h"

#include <plankey/context.h>

#define PK_CONTEXT_FORMAT "context/1"
#define PK_GENERAL_CONTEXT_FORMAT "general-context/1"

/* Whether it has inputs or a budget. */
bool pk_context_is_general(const plankey_context *context);

/* plankey_context_decode of a writer's value. That is canonical already, so large inputs are copied
 * and not written again. */
plankey_status pk_context_of_writer(const plankey_writer *writer, plankey_context **out);

/* The text under `field`, which is "name" or "version", in the context's planner. */
pk_span pk_context_planner(const plankey_context *context, const char *field);

/* plankey_context_add_option, with `params` NULL or a map. */
void pk_context_add_option(plankey_context *context, pk_span fqn, pk_span sharding_type,
                           pk_span compute_kernel, const msgpack_object *params);

/* The error that has stuck, if any. */
plankey_status pk_context_status(const plankey_context *context);

/* An error if the context was read from canonical bytes. */
plankey_status pk_context_require_exact(const plankey_context *context);

/* The source form, as canonical msgpack that holds nothing but what JSON has, unless an open map
 * or `inputs` does. It has exact memory sizes, one entry for each shard, and the same key. */
plankey_status pk_context_export(plankey_context *context, plankey_bytes **out);

/* The canonical bytes and then the exact memory sizes: what a cache keeps to explain misses. */
plankey_status pk_context_snapshot(plankey_context *context, plankey_bytes **out);
plankey_status pk_context_restore(pk_span snapshot, plankey_context **out);

#endif
