/* Reading, writing and removing one stored object. */
#ifndef PK_CACHE_OBJECTS_H
#define PK_CACHE_OBJECTS_H

#include "cache/cache.h"
#include "cache/call.h"

/* What a repair leaves in place of a damaged object. If it freed the name, a writer could put
 * another plan in front of the one that a later slot serves. No entry is this short. */
#define PK_CLEARED_TEXT "plankey cleared"

typedef enum pk_object_state {
    PK_EMPTY,
    PK_WHOLE,
    PK_DAMAGED, /* this thread's error says how */
    PK_CLEARED
} pk_object_state;

typedef struct pk_object {
    pk_object_state state;
    pk_entry entry;       /* only if it is whole; its spans point into `bytes` */
    plankey_bytes *bytes; /* what was read */
} pk_object;

typedef enum pk_reading {
    PK_READ_HEADER, /* the state PK_WHOLE then says only that the header could be read */
    PK_READ_WHOLE
} pk_reading;

/* Fails only if the store does, or memory is short. Free `bytes` either way. */
plankey_status pk_cache_read(plankey_cache *cache, const pk_place *place, pk_reading reading,
                             pk_object *out);

/* Reads a whole object for a call, which calls pk_cache_touch if it then serves it. */
plankey_status pk_cache_read_for(plankey_cache *cache, const pk_place *place, const pk_call *call,
                                 pk_object *out);

/* Tests whether the store works, by asking for an object that cannot exist. */
plankey_status pk_cache_probe(plankey_cache *cache);

/* Records a use of the object, against eviction. */
void pk_cache_touch(plankey_cache *cache, const pk_place *place);

/* Has the next read ask the store itself, and not what this host remembers. */
void pk_cache_refresh(plankey_cache *cache, const pk_place *place);

/* Publishes the entry at entry->place; PLANKEY_EXISTS if that is taken. On success it gives the
 * object's bytes, unless `out` is NULL. */
plankey_status pk_cache_write(plankey_cache *cache, const pk_entry *entry, plankey_bytes **out);

/* Clears an empty slot, or a damaged object that is still as it was read. It is no error if the
 * object has changed meanwhile. */
plankey_status pk_cache_clear(plankey_cache *cache, const pk_place *place, const pk_object *found);

/* It is no error if there is no such object. */
plankey_status pk_cache_remove_object(plankey_cache *cache, const pk_place *place);

#endif
