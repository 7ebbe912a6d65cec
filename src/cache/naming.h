/* The names of objects: "plankey-v1/ab/ab…64 hex….0", with ".context" added for a saved context. */
#ifndef PK_CACHE_NAMING_H
#define PK_CACHE_NAMING_H

#include <plankey/key.h>

#include <string.h>

#define PK_KIND_CONTEXT "context"

enum { PK_ENTRY_VERSION = 1, PK_TOP_FOLDER_SIZE = 32, PK_NAME_SIZE = 201 };

/* The most slots that a key can have. */
enum { PK_SLOTS = 1024 };

/* The cache keeps three things of its own beside users' entries. Their keys end in a fixed mark, so
 * that a listing can tell them apart without reading them. Only release 1.1 wrote index lists. */
typedef enum pk_key_role { PK_KEY_PLAIN, PK_KEY_REQUEST, PK_KEY_INDEX, PK_KEY_VARIANT } pk_key_role;

/* The key for a request, from its own key as a context. */
plankey_status pk_marked_key(pk_key_role role, const void *data, size_t size, plankey_key *out);

/* Where a caller goes on from an entry under `from` whose conditions it does not meet. `own` is a
 * hash of the caller's digests. All variants of a key share its first PK_VARIANT_PREFIX bytes. */
enum { PK_VARIANT_PREFIX = 16 };
plankey_status pk_variant_key(const plankey_key *from, const plankey_key *own, plankey_key *out);

pk_key_role pk_role_of(const plankey_key *key);

static inline bool pk_is_request_key(const plankey_key *key) {
    return pk_role_of(key) == PK_KEY_REQUEST;
}

static inline bool pk_same_key(const plankey_key *a, const plankey_key *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

/* Which object. A saved context is what its slot's entry was planned for; hits never read it. */
typedef struct pk_place {
    plankey_key key;
    unsigned slot;
    bool saved_context;
} pk_place;

typedef struct pk_name {
    char text[PK_NAME_SIZE];
} pk_name;

/* The first part of every name. It sets format versions and secrets apart, so that they can share
 * a store. `secret_id` may be NULL. */
void pk_name_top_folder(const char *secret_id, char out[PK_TOP_FOLDER_SIZE]);

pk_name pk_name_object(const char *top_folder, const pk_place *place);

/* What the names of keys that start with `hex`, of up to 64 lower-case digits, start with. With all
 * 64 it is also the name of the key's lease. */
pk_name pk_name_prefix(const char *top_folder, const char *hex);

/* False for any name that pk_name_object does not give. */
bool pk_name_parse(const char *top_folder, const char *name, pk_place *out);

#endif
