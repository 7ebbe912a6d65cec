/* Listing the directory store, and sweeping up after dead processes. */
#include "base/system.h"
#include "store/directory.h"
#include "store/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* A younger temporary file may belong to a live writer on another host. */
enum { ABANDONED_SECONDS = 3600 };

typedef struct listing {
    const char *prefix;
    plankey_store_visit_fn visit;
    void *user;
    pk_file_path path;
    size_t root_size; /* with the slash */
    bool links;       /* whether symbolic links count as objects */
} listing;

static bool gone(int code) {
    return code == ENOENT || code == ESTALE;
}

static plankey_status list_folder(listing *self);

/* Readers take a link for the file that it leads to, as in a tree that a build system has staged,
 * and a link to anything else for an empty object. */
static void describe_link(int folder, const char *child, struct stat *info) {
    struct stat target;
    info->st_size = 0;
    if (fstatat(folder, child, &target, 0) == 0 && S_ISREG(target.st_mode)) {
        *info = target;
    }
}

/* self->path is the child's, and has room for a slash. Links to folders are never entered, so
 * nothing outside the cache is ever removed for having been listed. */
static plankey_status list_child(listing *self, int folder, const char *child) {
    char *name = self->path.text + self->root_size;
    size_t size = strlen(name);
    size_t prefix_size = strlen(self->prefix);
    struct stat info;
    if (size > PK_MAX_NAME ||
        strncmp(name, self->prefix, size < prefix_size ? size : prefix_size) != 0) {
        return PLANKEY_OK;
    }
    if (fstatat(folder, child, &info, AT_SYMLINK_NOFOLLOW) != 0) {
        return gone(errno) ? PLANKEY_OK
                           : pk_fail_errno(PLANKEY_STORE, errno, "cannot list %s", self->path.text);
    }
    if (S_ISDIR(info.st_mode) && (size >= prefix_size || self->prefix[size] == '/')) {
        memcpy(name + size, "/", 2);
        return list_folder(self);
    }
    bool link = self->links && S_ISLNK(info.st_mode);
    if (link) {
        describe_link(folder, child, &info);
    }
    if ((link || S_ISREG(info.st_mode)) && size >= prefix_size) {
        return self->visit(self->user, name, (uint64_t)info.st_size, info.st_mtime);
    }
    return PLANKEY_OK;
}

static bool is_private(const char *name) {
    return strcmp(name, PK_TEMPORARY_FOLDER) == 0 || strcmp(name, PK_LOCK_FOLDER) == 0 ||
           strcmp(name, PK_COUNTER_FOLDER) == 0;
}

/* self->path ends with a slash. */
static plankey_status list_folder(listing *self) {
    size_t size = strlen(self->path.text);
    plankey_status status = PLANKEY_OK;
    DIR *folder = opendir(self->path.text);
    int fd = folder ? dirfd(folder) : -1;
    int code = fd >= 0 ? 0 : errno;
    while (fd >= 0 && status == PLANKEY_OK) {
        errno = 0;
        const struct dirent *child = readdir(folder);
        if (!child) {
            code = errno;
            break;
        }
        /* The dot also skips the .nfs files that stand in for removed ones. */
        if (child->d_name[0] != '.' && !is_private(child->d_name)) {
            stpcpy(self->path.text + size, child->d_name);
            status = list_child(self, fd, child->d_name);
            self->path.text[size] = '\0';
        }
    }
    if (folder) {
        closedir(folder);
    }
    if (code && !gone(code)) {
        return pk_fail_errno(PLANKEY_STORE, code, "cannot list %s", self->path.text);
    }
    return status;
}

/* One page holds everything, since objects are handed over as they are read. */
plankey_status pk_directory_list(void *self, const char *prefix, const plankey_bytes *cursor,
                                 plankey_store_visit_fn visit, void *user, plankey_bytes **next) {
    listing state = {.prefix = prefix, .visit = visit, .user = user, .links = true};
    (void)cursor;
    *next = NULL;
    PK_TRY(pk_directory_path(self, NULL, "", "", &state.path));
    state.root_size = strlen(state.path.text);
    return list_folder(&state);
}

typedef struct sweep {
    listing listing;
    uint64_t removed;
} sweep;

static plankey_status sweep_temporary(void *user, const char *name, uint64_t size, int64_t used) {
    sweep *self = user;
    const char *file = name + strlen(PK_TEMPORARY_FOLDER "/");
    bool ours = strspn(file, "0123456789abcdef") == 32 && strcmp(file + 32, ".tmp") == 0;
    (void)size;
    if (ours && pk_wall_clock() - used >= ABANDONED_SECONDS) {
        self->removed += unlink(self->listing.path.text) == 0;
    }
    return PLANKEY_OK;
}

/* A lock that can be taken has no holder, and releasing it removes its file. */
static plankey_status sweep_lock(void *user, const char *name, uint64_t size, int64_t used) {
    sweep *self = user;
    const char *file = name + strlen(PK_LOCK_FOLDER "/");
    const char *ending = strrchr(file, '.');
    void *lease = NULL;
    /* A lease's file holds the name of its holder, or nothing. */
    bool named = size <= sizeof(pk_process_name) && strncmp(file, "plankey-v1", 10) == 0;
    bool ours = (size == 0 || named) && strncmp(file, "plankey-", 8) == 0 && !strchr(file, '/') &&
                ending && strcmp(ending, ".lock") == 0;
    (void)used;
    if (ours && pk_directory_lock_path(&self->listing.path, &lease) == PLANKEY_OK) {
        pk_directory_unlock(NULL, lease);
        self->removed++;
    }
    return PLANKEY_OK;
}

plankey_status pk_directory_sweep(void *self, uint64_t *removed) {
    static const char *const folders[] = {PK_TEMPORARY_FOLDER, PK_LOCK_FOLDER};
    static const plankey_store_visit_fn visits[] = {sweep_temporary, sweep_lock};
    sweep state = {.listing = {.prefix = "", .user = &state, .root_size = strlen(self) + 1}};
    *removed = 0;
    for (size_t i = 0; i < PK_COUNT(folders); i++) {
        struct stat info;
        pk_file_path *path = &state.listing.path;
        state.listing.visit = visits[i];
        PK_TRY(pk_directory_path(self, NULL, folders[i], "", path));
        if (lstat(path->text, &info) == 0 && S_ISDIR(info.st_mode)) {
            PK_TRY(pk_directory_path(self, NULL, folders[i], "/", path));
            PK_TRY(list_folder(&state.listing));
        }
        *removed = state.removed;
    }
    return PLANKEY_OK;
}
