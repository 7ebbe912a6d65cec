/* The names of objects: "plankey-v1/ab/ab…64 hex….0", with ".context" added for an attachment. */
#ifndef PK_CACHE_NAMING_H
#define PK_CACHE_NAMING_H

#include <plankey/key.h>

#define PK_KIND_CONTEXT "context"

enum { PK_ENTRY_VERSION = 1, PK_REALM_SIZE = 32, PK_NAME_SIZE = 128 };

/* Bounds the reads of one look-up. A writer that finds this many slots of no use empties the key.
 */
enum { PK_SLOTS = 1024 };

/* The key that a request is stored under, given its own key as a context. It ends in a fixed mark,
 * so that a listing can tell requests from plans without reading them. */
plankey_status pk_request_key(const plankey_key *context, plankey_key *out);
bool pk_is_request_key(const plankey_key *key);

/* Which object. An attachment is what its slot's entry was computed from; hits never read it. */
typedef struct pk_place {
    plankey_key key;
    unsigned slot;
    bool attachment;
} pk_place;

typedef struct pk_name {
    char text[PK_NAME_SIZE];
} pk_name;

/* The first part of every name. It sets format versions and secrets apart, so that they can share
 * a store. `secret_id` may be NULL. */
void pk_name_realm(const char *secret_id, char out[PK_REALM_SIZE]);

pk_name pk_name_object(const char *realm, const pk_place *place);

/* What the names of keys that start with `hex`, of up to 64 lower-case digits, start with. With all
 * 64 it is also the name of the key's lease. */
pk_name pk_name_prefix(const char *realm, const char *hex);

/* False for any name that pk_name_object does not give. */
bool pk_name_parse(const char *realm, const char *name, pk_place *out);

#endif
