/* What other folders need of a context beyond its public calls. */
#ifndef PK_CONTEXT_CONTEXT_H
#define PK_CONTEXT_CONTEXT_H

#include "canon/reader.h"

#include <plankey/context.h>

#define PK_CONTEXT_FORMAT "context/1"
#define PK_GENERAL_CONTEXT_FORMAT "general-context/1"

/* Whether it has inputs or a budget. */
bool pk_context_is_general(const plankey_context *context);

/* plankey_context_decode of the value in a writer. That value is canonical already, so the inputs
 * of a general context, which may be large, are copied and not encoded again. */
plankey_status pk_context_of_writer(const plankey_writer *writer, plankey_context **out);

/* The text under `field`, which is "name" or "version", in the context's planner. */
pk_span pk_context_planner(const plankey_context *context, const char *field);

/* plankey_context_add_option, for text that has a size, and `params` that are NULL or have been
 * read. */
void pk_context_add_option(plankey_context *context, pk_span fqn, pk_span sharding_type,
                           pk_span compute_kernel, const msgpack_object *params);

/* Returns the context's first error, if it has one, and makes it this thread's error. */
plankey_status pk_context_status(const plankey_context *context);

/* Returns an error if the context was read from canonical bytes, and so has only rounded sizes. */
plankey_status pk_context_require_exact(const plankey_context *context);

/* Sets *out to the source form, which has exact memory sizes, an entry for each shard, and the same
 * key. It is canonical msgpack, and JSON can hold it unless the caller's own values, such as params
 * or inputs, have types that JSON lacks. */
plankey_status pk_context_export(plankey_context *context, plankey_bytes **out);

/* A cache keeps a saved context beside each plan, to explain later misses. That is the canonical
 * bytes, with secrets hidden, and then a map of the exact memory sizes. If anything is hidden, that
 * map also has the key, which the bytes no longer give. */
plankey_status pk_context_save(plankey_context *context, plankey_bytes **out);

/* Release 1.1 and earlier saved secrets as they were. This hides them too. */
plankey_status pk_context_restore(pk_span saved, plankey_context **out);

#endif
