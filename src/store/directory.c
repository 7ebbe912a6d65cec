/* Reading, publishing and removing the directory store's objects. */
#include "store/directory.h"

#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TOUCH_SECONDS = 3600, ATTEMPTS = 3 };

plankey_status pk_directory_path(const void *self, const char *folder, const char *name,
                                 const char *ending, pk_file_path *out) {
    if (strlen(name) > PK_MAX_NAME || strstr(name, "..")) {
        return pk_fail(PLANKEY_STORE, "not an object's name: %.200s", name);
    }
    char *start = stpcpy(stpcpy(out->text, self), "/");
    if (folder) {
        start = stpcpy(stpcpy(start, folder), "/");
    }
    stpcpy(stpcpy(start, name), ending);
    while (folder && (start = strchr(start, '/'))) {
        *start = '.';
    }
    return PLANKEY_OK;
}

/* Makes a new name survive a crash. Some file systems cannot, and that only risks a miss. */
static void sync_folder_of(pk_file_path path) {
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
        if (mkdir(folder.text, 0777) == 0) {
            sync_folder_of(folder);
        } else if (errno != EEXIST) {
            return errno;
        }
    }
    return 0;
}

int pk_directory_create(const pk_file_path *path, int flags) {
    flags |= O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK;
    int fd = open(path->text, flags, 0666);
    if (fd < 0 && errno == ENOENT) {
        errno = make_folders_for(path);
        fd = errno ? -1 : open(path->text, flags, 0666);
    }
    return fd;
}

/* What is no regular file reads as an empty object: damage, which the cache steps over. */
static int read_object(const char *path, size_t limit, bool use, plankey_bytes **out) {
    struct stat info;
    size_t got = 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    int code = fd < 0 || fstat(fd, &info) != 0 ? errno : 0;
    if (fd < 0 && lstat(path, &info) == 0 && !S_ISREG(info.st_mode) &&
        (code == ENOENT || code == ELOOP || code == ENXIO)) {
        return plankey_bytes_new(NULL, 0, out) == PLANKEY_OK ? 0 : ENOMEM;
    }
    if (fd < 0) {
        return code;
    }
    if (code == 0) {
        size_t size = S_ISREG(info.st_mode) ? (size_t)info.st_size : 0;
        size = size < limit ? size : limit;
        code = plankey_bytes_new(NULL, size, out) == PLANKEY_OK
                   ? pk_read_fully(fd, plankey_bytes_data(*out), size, &got)
                   : ENOMEM;
    }
    if (code == 0) {
        pk_bytes_narrow(*out, 0, got);
        if (use && pk_wall_clock() - info.st_mtime >= TOUCH_SECONDS) {
            futimens(fd, NULL); /* fails on a read-only cache, which nobody evicts from */
        }
    } else {
        plankey_bytes_free(*out);
        *out = NULL;
    }
    close(fd);
    return code;
}

static plankey_status get(void *self, const char *name, size_t limit, bool use,
                          plankey_bytes **out) {
    pk_file_path path;
    int code = ESTALE;
    *out = NULL;
    PK_TRY(pk_directory_path(self, NULL, name, "", &path));
    for (int attempt = 0; attempt < ATTEMPTS && (code == ESTALE || code == EINTR); attempt++) {
        code = read_object(path.text, limit, use, out);
    }
    if (code == ENOENT) {
        return PLANKEY_MISS;
    }
    if (code == ENOMEM) {
        return pk_no_memory();
    }
    return code ? pk_fail_errno(PLANKEY_STORE, code, "cannot read %s", path.text) : PLANKEY_OK;
}

/* Where there is no fsync, a crash may leave a torn entry, which its checksum gives away. */
static int sync_file(int fd) {
    while (fsync(fd) != 0) {
        if (errno != EINTR) {
            return errno == EINVAL || errno == ENOSYS || errno == ENOTSUP ? 0 : errno;
        }
    }
    return 0;
}

/* A full disk may first show at fsync or close. */
static int write_and_close(int fd, const void *data, size_t size, struct stat *info) {
    int code = pk_write_fully(fd, data, size);
    if (code == 0) {
        code = sync_file(fd);
    }
    if (code == 0 && fstat(fd, info) != 0) {
        code = errno;
    }
    if (close(fd) != 0 && code == 0 && errno != EINTR) {
        code = errno;
    }
    return code;
}

static int publish(const pk_file_path *from, const pk_file_path *to, const struct stat *written) {
    struct stat found;
    int code = link(from->text, to->text) == 0 ? 0 : errno;
    if (code == ENOENT) {
        code = make_folders_for(to);
        if (code == 0 && link(from->text, to->text) != 0) {
            code = errno;
        }
    }
    /* Over NFS, link() may report a failure after it succeeded. */
    if (code && lstat(to->text, &found) == 0 && found.st_ino == written->st_ino &&
        found.st_dev == written->st_dev) {
        return 0;
    }
    /* A file system without hard links may still rename without replacing. */
    if ((code == EPERM || code == ENOTSUP || code == ENOSYS) && make_folders_for(to) == 0) {
        if (renameat2(AT_FDCWD, from->text, AT_FDCWD, to->text, RENAME_NOREPLACE) == 0) {
            return 0;
        }
        return errno == EEXIST ? EEXIST : code;
    }
    return code;
}

static plankey_status put(void *self, const char *name, const void *data, size_t size) {
    pk_file_path path;
    pk_file_path temporary;
    struct stat written;
    char random[33];
    (void)snprintf(random, sizeof random, "%016" PRIx64 "%016" PRIx64, pk_random(), pk_random());
    PK_TRY(pk_directory_path(self, NULL, name, "", &path));
    PK_TRY(pk_directory_path(self, PK_TEMPORARY_FOLDER, random, ".tmp", &temporary));

    int fd = pk_directory_create(&temporary, O_WRONLY | O_EXCL);
    if (fd < 0) {
        return pk_fail_errno(PLANKEY_STORE, errno, "cannot write in %s", (const char *)self);
    }
    int code = write_and_close(fd, data, size, &written);
    if (code == 0) {
        code = publish(&temporary, &path, &written);
    }
    unlink(temporary.text);
    if (code == 0) {
        sync_folder_of(path);
        return PLANKEY_OK;
    }
    return code == EEXIST ? PLANKEY_EXISTS
                          : pk_fail_errno(PLANKEY_STORE, code, "cannot write %s", path.text);
}

static plankey_status remove_object(void *self, const char *name) {
    pk_file_path path;
    PK_TRY(pk_directory_path(self, NULL, name, "", &path));
    if (unlink(path.text) == 0) {
        return PLANKEY_OK;
    }
    return errno == ENOENT || errno == ESTALE
               ? PLANKEY_MISS
               : pk_fail_errno(PLANKEY_STORE, errno, "cannot remove %s", path.text);
}

const plankey_store_vtable pk_directory_vtable = {
    .size = sizeof pk_directory_vtable,
    .get = get,
    .put = put,
    .remove = remove_object,
    .list = pk_directory_list,
    .lock = pk_directory_lock,
    .unlock = pk_directory_unlock,
    .count = pk_directory_count,
    .sweep = pk_directory_sweep,
    .close = free,
    .holder = pk_directory_holder,
};

plankey_status pk_directory_open(const char *path, pk_store *out) {
    if (strlen(path) > PATH_MAX - PK_MAX_NAME - NAME_MAX - 64) {
        return pk_invalid(NULL, "the cache's path is too long: %.100s...", path);
    }
    *out = (pk_store){&pk_directory_vtable, strdup(path)};
    return out->self ? PLANKEY_OK : pk_no_memory();
}
