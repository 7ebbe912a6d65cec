/* The directory store's paths, and making its files and folders. */
#ifndef PK_STORE_DIRECTORY_FILES_H
#define PK_STORE_DIRECTORY_FILES_H

#include "base/error.h"

#include <limits.h>
#include <sys/types.h>

#define PK_LOCK_FOLDER "plankey-locks"
#define PK_COUNTER_FOLDER "plankey-counters"

enum { PK_MAX_NAME = 200 };

typedef struct pk_file_path {
    char text[PATH_MAX];
    mode_t allowed; /* the most permissions that it, or a folder above it, is made with */
} pk_file_path;

/* ROOT/FOLDER/NAME+ENDING, with NAME's slashes as dots; or ROOT/NAME if `folder` is NULL. The
 * store's `self` is its root. */
plankey_status pk_directory_path(const pk_file_path *root, const char *folder, const char *name,
                                 const char *ending, pk_file_path *out);

/* Whether to try again after this errno value, which network file systems give in passing. It
 * pauses before it says so. `attempt` counts from 0. */
bool pk_directory_retry(int code, int attempt);

/* open() with O_CREAT that makes missing folders. Returns -1 and sets errno if it fails. */
int pk_directory_create(const pk_file_path *path, int flags);

/* Makes a new name survive a crash. Some file systems cannot, and that only risks a miss. */
void pk_directory_sync_name(pk_file_path path);

#endif
