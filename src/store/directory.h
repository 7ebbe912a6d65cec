/* The directory store. Below its root:
 *
 *   NAME                      an object; the slashes in its name make folders
 *   FOLDER/.HEX.tmp           an object that is being written, beside its name
 *   plankey-locks/NAME.lock   a lease
 *   plankey-counters/NAME     counters
 *
 * It needs no more than NFS and Lustre offer: link() to publish, and flock() only to save work.
 */
#ifndef PK_STORE_DIRECTORY_H
#define PK_STORE_DIRECTORY_H

#include "store/directory_files.h"
#include "store/store.h"

extern const plankey_store_vtable pk_directory_vtable;

/* `path` is absolute. Files and folders get the permissions that the umask leaves, and in a
 * `personal` store only the owner's. Touches nothing. */
plankey_status pk_directory_open(const char *path, bool personal, pk_store *out);

#endif
