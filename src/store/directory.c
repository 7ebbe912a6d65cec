/* Reading, publishing and removing the directory store's objects. */
#include "store/directory.h"

#include "base/system.h"
#include "store/directory_counters.h"
#include "store/directory_list.h"
#include "store/directory_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TOUCH_SECONDS = 3600, BLOCK = 4096 };

/* Anything but a regular file reads as an empty object, which the cache takes for damage. */
static int read_object(const char *path, size_t limit, plankey_bytes **out) {
    struct stat info = {0};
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
        pk_bytes_point_at(*out, (pk_span){pk_bytes_span(*out).data, got});
    } else {
        plankey_bytes_free(*out);
        *out = NULL;
    }
    close(fd);
    return code;
}

static plankey_status get(void *self, const char *name, size_t limit, bool reserved,
                          plankey_bytes **out) {
    pk_file_path path;
    int code = 0;
    int attempt = 0;
    (void)reserved;
    *out = NULL;
    PK_TRY(pk_directory_path(self, NULL, name, "", &path));
    do {
        code = read_object(path.text, limit, out);
    } while (pk_directory_retry(code, attempt++));
    if (code == ENOENT) {
        return PLANKEY_MISS;
    }
    if (code == ENOMEM) {
        return pk_no_memory();
    }
    return code ? pk_fail_errno(PLANKEY_STORE, code, "cannot read %s", path.text) : PLANKEY_OK;
}

static void touch(void *self, const char *name) {
    pk_file_path path;
    struct stat info;
    if (pk_directory_path(self, NULL, name, "", &path) == PLANKEY_OK &&
        (stat(path.text, &info) != 0 || pk_wall_clock() - info.st_mtime >= TOUCH_SECONDS)) {
        /* This fails on a read-only cache, where nothing is evicted either. */
        utimensat(AT_FDCWD, path.text, NULL, 0);
    }
}

/* Makes this host forget that the object, or a folder above it, was missing. On NFS, opening the
 * parent folder does that. On FUSE, trying to create the name does, so this tries to make it a hard
 * link to a folder, which always fails. */
static void refresh(void *self, const char *name) {
    const pk_file_path *root = self;
    pk_file_path path;
    if (pk_directory_path(root, NULL, name, "", &path) != PLANKEY_OK) {
        return;
    }
    for (char *slash = path.text + strlen(root->text); slash;) {
        *slash = '\0';
        int fd = open(path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd >= 0) {
            close(fd);
        }
        *slash = '/';
        slash = strchr(slash + 1, '/');
        pk_file_path child = path;
        child.text[slash ? (size_t)(slash - path.text) : strlen(path.text)] = '\0';
        if (fd < 0 || linkat(AT_FDCWD, root->text, AT_FDCWD, child.text, 0) == 0) {
            return;
        }
    }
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
    /* Over NFS, link() may report a failure after it succeeded. */
    if (code && lstat(to->text, &found) == 0 && pk_same_file(&found, written)) {
        return 0;
    }
    /* A file system without hard links may still rename without replacing. */
    if (code == EPERM || code == ENOTSUP || code == ENOSYS) {
        if (renameat2(AT_FDCWD, from->text, AT_FDCWD, to->text, RENAME_NOREPLACE) == 0) {
            return 0;
        }
        return errno == EEXIST ? EEXIST : code;
    }
    return code;
}

/* Writes a temporary file beside `path`, since some file systems link only within a folder, and has
 * `finish` give it that name. Returns 0 or an errno value. */
static int write_beside(const pk_file_path *path, pk_span data,
                        int (*finish)(const pk_file_path *, const pk_file_path *,
                                      const struct stat *)) {
    pk_file_path temporary = *path;
    struct stat written;
    (void)snprintf(strrchr(temporary.text, '/'), 40, "/.%016" PRIx64 "%016" PRIx64 ".tmp",
                   pk_random(), pk_random());
    int fd = pk_directory_create(&temporary, O_WRONLY | O_EXCL);
    if (fd < 0) {
        return errno;
    }
    int code = write_and_close(fd, data.data, data.size, &written);
    if (code == 0) {
        code = finish(&temporary, path, &written);
    }
    unlink(temporary.text);
    return code;
}

static plankey_status put(void *self, const char *name, const void *data, size_t size) {
    pk_file_path path;
    int code = 0;
    int attempt = 0;
    PK_TRY(pk_directory_path(self, NULL, name, "", &path));
    do {
        code = write_beside(&path, (pk_span){data, size}, publish);
    } while (pk_directory_retry(code, attempt++));
    if (code == 0) {
        pk_directory_sync_name(path);
        return PLANKEY_OK;
    }
    return code == EEXIST ? PLANKEY_EXISTS
                          : pk_fail_errno(PLANKEY_STORE, code, "cannot write %s", path.text);
}

/* An empty folder may have taken an object's name. */
static int remove_path(const char *path) {
    int code = unlink(path) == 0 ? 0 : errno;
    if (code == EISDIR) {
        code = rmdir(path) == 0 ? 0 : errno;
    }
    return code;
}

static plankey_status remove_object(void *self, const char *name) {
    pk_file_path path;
    int code = 0;
    int attempt = 0;
    PK_TRY(pk_directory_path(self, NULL, name, "", &path));
    do {
        code = remove_path(path.text);
    } while (pk_directory_retry(code, attempt++));
    if (code == ENOENT || code == ESTALE) {
        return PLANKEY_MISS;
    }
    return code ? pk_fail_errno(PLANKEY_STORE, code, "cannot remove %s", path.text) : PLANKEY_OK;
}

static int rename_over(const pk_file_path *from, const pk_file_path *to,
                       const struct stat *written) {
    int code = rename(from->text, to->text) == 0 ? 0 : errno;
    if (code == EISDIR) {
        code = rmdir(to->text) == 0 ? publish(from, to, written) : errno;
    }
    return code;
}

/* It writes into the open file that it compared, so if a new entry takes the name meanwhile, that
 * entry is unharmed. Only what cannot be written into, such as a link or another user's file, is
 * replaced by a rename. */
static plankey_status replace(void *self, const char *name, size_t limit, const plankey_bytes *old,
                              const void *data, size_t size) {
    pk_file_path path;
    struct stat opened;
    struct stat named;
    plankey_bytes *now = NULL;
    PK_TRY(pk_directory_path(self, NULL, name, "", &path));
    bool regular = lstat(path.text, &named) == 0 && S_ISREG(named.st_mode) && named.st_nlink == 1;
    int fd =
        regular ? open(path.text, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK) : -1;
    plankey_status status = get(self, name, limit, false, &now);
    bool same = status == PLANKEY_OK && pk_span_equal(pk_bytes_span(now), pk_bytes_span(old)) &&
                (fd < 0 || (fstat(fd, &opened) == 0 && lstat(path.text, &named) == 0 &&
                            opened.st_ino == named.st_ino));
    int code = 0;
    plankey_bytes_free(now);
    if (same && fd >= 0) {
        code = ftruncate(fd, (off_t)size) == 0 ? pk_write_fully(fd, data, size) : errno;
    } else if (same) {
        code = write_beside(&path, (pk_span){data, size}, rename_over);
    }
    if (fd >= 0 && close(fd) != 0 && code == 0) {
        code = errno;
    }
    PK_TRY(status);
    PK_TRY(code && code != EEXIST
               ? pk_fail_errno(PLANKEY_STORE, code, "cannot overwrite %s", path.text)
               : PLANKEY_OK);
    return same ? PLANKEY_OK : PLANKEY_MISS;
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
    .touch = touch,
    .refresh = refresh,
    .replace = replace,
};

plankey_status pk_directory_open(const char *path, bool personal, pk_store *out) {
    if (strlen(path) > PATH_MAX - PK_MAX_NAME - NAME_MAX - 64) {
        return pk_invalid(NULL, "the cache's path is too long: %.100s...", path);
    }
    pk_file_path *root = malloc(sizeof *root);
    if (!root) {
        return pk_no_memory();
    }
    stpcpy(root->text, path);
    root->allowed = personal ? 0700 : 0777;
    *out =
        (pk_store){&pk_directory_vtable,
                   root,
                   {.default_size = UINT64_C(5) << 30, .block = BLOCK, .use_lag = TOUCH_SECONDS}};
    return PLANKEY_OK;
}
