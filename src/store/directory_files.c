#include "store/directory_files.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ATTEMPTS = 5 };

bool pk_directory_retry(int code, int attempt) {
    if ((code != ESTALE && code != EBUSY && code != EINTR) || attempt + 1 == ATTEMPTS) {
        return false;
    }
    pk_sleep(0.002 * attempt * attempt);
    return true;
}

plankey_status pk_directory_path(const pk_file_path *root, const char *folder, const char *name,
                                 const char *ending, pk_file_path *out) {
    if (strlen(name) > PK_MAX_NAME || strstr(name, "..")) {
        return pk_fail(PLANKEY_STORE, "not an object's name: %.200s", name);
    }
    out->allowed = root->allowed;
    char *start = stpcpy(stpcpy(out->text, root->text), "/");
    if (folder) {
        start = stpcpy(stpcpy(start, folder), "/");
    }
    stpcpy(stpcpy(start, name), ending);
    while (folder && (start = strchr(start, '/'))) {
        *start = '.';
    }
    return PLANKEY_OK;
}

void pk_directory_sync_name(pk_file_path path) {
    *strrchr(path.text, '/') = '\0';
    int fd = open(path.text[0] ? path.text : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

/* Returns 0 or an errno value. */
static int make_folders_for(const pk_file_path *path) {
    pk_file_path folder = *path;
    for (char *slash = folder.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        struct stat info;
        *slash = '\0';
        if (stat(folder.text, &info) == 0) {
            continue;
        }
        if (mkdir(folder.text, path->allowed) == 0) {
            pk_directory_sync_name(folder);
        } else if (errno != EEXIST) {
            return errno;
        }
    }
    return 0;
}

int pk_directory_create(const pk_file_path *path, int flags) {
    flags |= O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK;
    mode_t mode = path->allowed & 0666;
    int fd = open(path->text, flags, mode);
    /* More than once, since a sweep may remove the new folder while it is still empty. */
    for (int attempt = 0; fd < 0 && errno == ENOENT && attempt < ATTEMPTS; attempt++) {
        errno = make_folders_for(path);
        fd = errno ? -1 : open(path->text, flags, mode);
    }
    return fd;
}
