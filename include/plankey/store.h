/* The interface between a cache and the place where its objects live. */
#ifndef PLANKEY_STORE_H
#define PLANKEY_STORE_H

#include <plankey/base.h>

/* Receives one object of a listing. `used` is when it was last written or used, in seconds since
 * 1970, or 0 if the store cannot tell. The store stops at, and returns, any status but OK. */
typedef plankey_status (*plankey_store_visit_fn)(void *user, const char *name, uint64_t size,
                                                 int64_t used);

/* A store holds immutable objects under names of at most 200 characters from [a-z0-9./-]. It need
 * not be trusted: the cache verifies what it returns.
 *
 * Calls may come from several threads at once, and from a child after fork. A failure is
 * plankey_error_set(PLANKEY_STORE, why), and is never reported as a miss. The bytes that a function
 * gives through `out` or `next` come from plankey_bytes_new, and the cache frees them. */
typedef struct plankey_store_vtable {
    size_t size; /* sizeof(plankey_store_vtable) */

    /* The object, or its first `limit` bytes if it is longer; PLANKEY_MISS if there is none.
     * `reserved` is false. */
    plankey_status (*get)(void *self, const char *name, size_t limit, bool reserved,
                          plankey_bytes **out);

    /* Publishes the object, whole or not at all, unless the name is taken: PLANKEY_EXISTS. */
    plankey_status (*put)(void *self, const char *name, const void *data, size_t size);

    /* Removes the object. If there is none, it may return either PLANKEY_MISS or PLANKEY_OK. */
    plankey_status (*remove)(void *self, const char *name);

    /* Visits one page of the objects whose names start with `prefix`, in any order; repeats do no
     * harm. `cursor` is NULL for the first page. Sets *next to the cursor of the next page, or
     * leaves it NULL after the last. If it fails but sets *next, the listing goes on there. */
    plankey_status (*list)(void *self, const char *prefix, const plankey_bytes *cursor,
                           plankey_store_visit_fn visit, void *user, plankey_bytes **next);

    /* All that follows is optional. */

    /* Takes the lease on `name` without waiting; PLANKEY_EXISTS if another holds it. It lasts until
     * `unlock`, and must lapse if its holder dies. Leases only save work. Whatever it puts in
     * *lease is passed to `unlock`. */
    plankey_status (*lock)(void *self, const char *name, void **lease);
    void (*unlock)(void *self, void *lease);

    /* Adds `deltas` to the `count` counters called `name`, each atomically, which start at 0, and
     * gives their new values. With `deltas` NULL it only reads. Counters are not listed. */
    plankey_status (*count)(void *self, const char *name, const int64_t *deltas, int64_t *totals,
                            size_t count);

    /* Removes what dead processes left behind, and says how many things that was. */
    plankey_status (*sweep)(void *self, uint64_t *removed);

    /* Called once, when the cache opens, with the time that one operation may take. */
    void (*set_timeout)(void *self, double seconds);

    /* Called once, when the cache closes, to free `self`. */
    void (*close)(void *self);

    /* The shortest pause between a waiter's polls, in milliseconds. Default 2. */
    uint64_t poll_ms;

    /* Says for people who holds the lease on `name`; PLANKEY_MISS if that is not known. */
    plankey_status (*holder)(void *self, const char *name, plankey_bytes **out);

    /* Records a use of the object, for `list` to give. Without it, nothing is removed for its age.
     * A store whose objects expire also renews the name with ".context" added, if there is one. */
    void (*touch)(void *self, const char *name);

    /* Forgets what this host remembers of the name, such as that there was no such object. */
    void (*refresh)(void *self, const char *name);

    /* Overwrites a damaged object, if a `get` with this `limit` would still give the bytes `old`;
     * else PLANKEY_MISS. The name is never free meanwhile. Only a repair calls it. */
    plankey_status (*replace)(void *self, const char *name, size_t limit, const plankey_bytes *old,
                              const void *data, size_t size);
} plankey_store_vtable;

#endif
