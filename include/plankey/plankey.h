/* plankey: stable keys for a sharding planner's inputs, and a cache for its plans.
 *
 * Rules for the whole interface; a declaration states only where it departs from them.
 *
 * Ownership  An object returned through a `**out` argument is the caller's, to be released by the
 *            matching _free or _close, which accept NULL. On failure *out is NULL. A returned
 *            `const` pointer is borrowed from its object. Arguments are copied, never kept.
 *
 * NULL       No NULL argument crashes. Unless a declaration gives it a meaning, it is the error
 *            PLANKEY_INVALID, which the call returns or its object keeps. A call that can do
 *            neither does nothing, and reads a NULL object as an empty one: 0, NULL or "". Data
 *            may be NULL if its size is 0.
 *
 * Threads    A plankey_cache may be used by many threads at once. Any other object may be used by
 *            one thread at a time, or by many through `const` pointers.
 *
 * Fork       Every object stays usable in a child. A child does not inherit locks or connections.
 *
 * Text       Strings are UTF-8 and end with NUL unless a size is passed.
 *
 * Structs    An options struct or vtable starts with its own size. Zero means the default.
 *
 * The library never prints, exits or installs a signal handler.
 */
#ifndef PLANKEY_PLANKEY_H
#define PLANKEY_PLANKEY_H

#include <plankey/base.h>
#include <plankey/cache.h>
#include <plankey/conditions.h>
#include <plankey/context.h>
#include <plankey/diff.h>
#include <plankey/explain.h>
#include <plankey/file.h>
#include <plankey/key.h>
#include <plankey/manage.h>
#include <plankey/pin.h>
#include <plankey/plan.h>
#include <plankey/planner.h>
#include <plankey/reader.h>
#include <plankey/store.h>
#include <plankey/tensor.h>
#include <plankey/value.h>

#endif
