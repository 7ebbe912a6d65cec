/* The directory store's leases: flock on a file that its holder removes. The kernel releases the
 * lock when the holder dies. */
#ifndef PK_STORE_DIRECTORY_LOCK_H
#define PK_STORE_DIRECTORY_LOCK_H

#include "store/directory_files.h"

#include <plankey/store.h>

plankey_status pk_directory_lock(void *self, const char *name, void **lease);
void pk_directory_unlock(void *self, void *lease);
plankey_status pk_directory_holder(void *self, const char *name, plankey_bytes **out);

/* Takes the lock file at `path`, for pk_directory_unlock to release and remove. */
plankey_status pk_directory_lock_path(const pk_file_path *path, void **lease);

#endif
