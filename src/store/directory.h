/* The directory store. Below its root:
 *
 *   NAME                      an object; the slashes in its name make folders
 *   FOLDER/.HEX.tmp           an object that is being written, beside its name
 *   plankey-tmp/HEX.tmp       the same, as release 1.0 has it
 *   plankey-locks/NAME.lock   a lease
 *   plankey-counters/NAME     counters
 *
 * Files and folders get the permissions that the umask leaves. It needs no more than NFS and Lustre
 * offer: link() to publish, and flock() only to save work.
 */
#ifndef PK_STORE_DIRECTORY_H
#define PK_STORE_DIRECTORY_H

#include "base/error.h"
#include "store/store.h"

#include <limits.h>

#define PK_TEMPORARY_FOLDER "plankey-tmp"
#define PK_LOCK_FOLDER "plankey-locks"
#define PK_COUNTER_FOLDER "plankey-counters"

enum { PK_MAX_NAME = 200 };

extern const plankey_store_vtable pk_directory_vtable;

/* `path` is absolute. Touches nothing. */
plankey_status pk_directory_open(const char *path, pk_store *out);

/* The rest is shared by the store's own files. `self` is the root's path. */

typedef struct pk_file_path {
    char text[PATH_MAX];
} pk_file_path;

/* ROOT/FOLDER/NAME+ENDING, with NAME's slashes as dots; or ROOT/NAME if `folder` is NULL. */
plankey_status pk_directory_path(const void *self, const char *folder, const char *name,
                                 const char *ending, pk_file_path *out);

/* Whether to try again after this errno value, which network file systems give in passing. It
 * pauses before it says so. `attempt` counts from 0. */
bool pk_directory_retry(int code, int attempt);

/* open() with O_CREAT that makes missing folders. Returns -1 and sets errno if it fails. */
int pk_directory_create(const pk_file_path *path, int flags);

plankey_status pk_directory_list(void *self, const char *prefix, const plankey_bytes *cursor,
                                 plankey_store_visit_fn visit, void *user, plankey_bytes **next);
plankey_status pk_directory_sweep(void *self, uint64_t *removed);
plankey_status pk_directory_lock(void *self, const char *name, void **lease);
void pk_directory_unlock(void *self, void *lease);
plankey_status pk_directory_holder(void *self, const char *name, plankey_bytes **out);
plankey_status pk_directory_count(void *self, const char *name, const int64_t *deltas,
                                  int64_t *totals, size_t count);

/* Takes the lock file at `path`, for pk_directory_unlock to release and remove. */
plankey_status pk_directory_lock_path(const pk_file_path *path, void **lease);

#endif
