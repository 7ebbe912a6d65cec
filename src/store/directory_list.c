#include "store/directory_list.h"

#include "base/system.h"
#include "store/directory_lock.h"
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
    bool leftovers;   /* whether to visit nothing but regular files */
    bool only_hidden; /* whether to look for hidden files and empty folders instead of objects */
    pk_error failure; /* the first folder or file that could not be listed */
    size_t failures;
    size_t deep_failures; /* those below the folder that all the names start with */
} listing;

static bool gone(int code) {
    return code == ENOENT || code == ESTALE;
}

/* Records that self->path cannot be listed, and lets the listing go on. */
static plankey_status skip(listing *self, int code) {
    if (code == ENOMEM) {
        return pk_no_memory();
    }
    if (code && !gone(code)) {
        pk_error_keep(&self->failure,
                      pk_fail_errno(PLANKEY_STORE, code, "cannot list %s", self->path.text));
        const char *slash = strchr(self->path.text + self->root_size, '/');
        self->failures++;
        self->deep_failures += slash && slash[1];
    }
    return PLANKEY_OK;
}

static plankey_status list_folder(listing *self);

/* Describes what is not a regular file as a reader would see it: a link as the file that it leads
 * to, and anything else as an empty object. */
static void describe_other(int folder, const char *child, struct stat *info) {
    struct stat target;
    info->st_size = 0;
    if (fstatat(folder, child, &target, 0) == 0 && S_ISREG(target.st_mode)) {
        *info = target;
    }
}

/* Such as "plankey-v1/ab/", or a folder of cards. */
static bool is_key_folder(const char *name) {
    const char *last = strchr(name, '/') + 1;
    return (strspn(last, "0123456789abcdef") == 2 && strcmp(last + 2, "/") == 0) ||
           strncmp(last, "near-", 5) == 0;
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
    int code = 0;
    int attempt = 0;
    do {
        code = fstatat(folder, child, &info, AT_SYMLINK_NOFOLLOW) == 0 ? 0 : errno;
    } while (pk_directory_retry(code, attempt++));
    if (code) {
        return skip(self, code);
    }
    /* The cache's own folders have no dot in their names. A folder with one stands where an object
     * should be, and is listed as that object. */
    if (S_ISDIR(info.st_mode) && !strchr(child, '.')) {
        bool wanted = size >= prefix_size || self->prefix[size] == '/';
        memcpy(name + size, "/", 2);
        PK_TRY(wanted ? list_folder(self) : PLANKEY_OK);
        if (wanted && self->only_hidden && is_key_folder(name)) {
            unlinkat(folder, child, AT_REMOVEDIR); /* even an empty one takes up disk */
        }
        return PLANKEY_OK;
    }
    if (size < prefix_size || (self->leftovers && !S_ISREG(info.st_mode))) {
        return PLANKEY_OK;
    }
    if (!S_ISREG(info.st_mode)) {
        describe_other(folder, child, &info);
    }
    return self->visit(self->user, name, (uint64_t)info.st_size, info.st_mtime);
}

static bool is_private(const char *name) {
    return strcmp(name, PK_LOCK_FOLDER) == 0 || strcmp(name, PK_COUNTER_FOLDER) == 0;
}

/* Hidden files are temporary ones, or the .nfs files that stand in for removed ones. Of the others,
 * those without a dot may be folders. */
static bool is_wanted(const listing *self, const struct dirent *child) {
    const char *dot = strchr(child->d_name, '.');
    if (dot == child->d_name) {
        return self->only_hidden && strlen(child->d_name) > 2;
    }
    return !is_private(child->d_name) && !(self->only_hidden && dot);
}

/* self->path ends with a slash. */
static plankey_status list_folder(listing *self) {
    size_t size = strlen(self->path.text);
    plankey_status status = PLANKEY_OK;
    DIR *folder = NULL;
    int code = 0;
    int attempt = 0;
    do {
        folder = opendir(self->path.text);
        code = folder ? 0 : errno;
    } while (pk_directory_retry(code, attempt++));
    int fd = folder ? dirfd(folder) : -1;
    while (fd >= 0 && status == PLANKEY_OK) {
        errno = 0;
        const struct dirent *child = readdir(folder);
        if (!child) {
            code = errno;
            break;
        }
        if (is_wanted(self, child)) {
            stpcpy(self->path.text + size, child->d_name);
            status = list_child(self, fd, child->d_name);
            self->path.text[size] = '\0';
        }
    }
    if (folder) {
        closedir(folder);
    }
    return status == PLANKEY_OK ? skip(self, code) : status;
}

/* The whole listing is one page, since each object is passed on as it is read. If only some folders
 * could be listed, the call fails and sets a cursor, which tells the cache that it may go on. That
 * cursor's page is empty. */
plankey_status pk_directory_list(void *self, const char *prefix, const plankey_bytes *cursor,
                                 plankey_store_visit_fn visit, void *user, plankey_bytes **next) {
    listing state = {.prefix = prefix, .visit = visit, .user = user};
    *next = NULL;
    if (cursor) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_directory_path(self, NULL, "", "", &state.path));
    state.root_size = strlen(state.path.text);
    PK_TRY(list_folder(&state));
    if (state.failures == 0) {
        return PLANKEY_OK;
    }
    PK_TRY(state.deep_failures == state.failures ? plankey_bytes_new(NULL, 0, next) : PLANKEY_OK);
    return state.failures == 1 ? pk_error_raise(&state.failure)
                               : pk_fail(PLANKEY_STORE, "%s; nor %zu more", state.failure.message,
                                         state.failures - 1);
}

typedef struct sweep {
    listing listing;
    uint64_t removed;
} sweep;

static plankey_status sweep_temporary(void *user, const char *name, uint64_t size, int64_t used) {
    sweep *self = user;
    const char *slash = strrchr(name, '/');
    if (!slash || slash[1] != '.') {
        return PLANKEY_OK;
    }
    const char *file = slash + 2;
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
    sweep state = {
        .listing = {.prefix = "", .visit = sweep_lock, .user = &state, .leftovers = true}};
    listing *walk = &state.listing;
    struct stat info;
    *removed = 0;
    PK_TRY(pk_directory_path(self, NULL, PK_LOCK_FOLDER, "", &walk->path));
    walk->root_size = strlen(walk->path.text) - strlen(PK_LOCK_FOLDER);
    if (lstat(walk->path.text, &info) == 0 && S_ISDIR(info.st_mode)) {
        PK_TRY(pk_directory_path(self, NULL, PK_LOCK_FOLDER, "/", &walk->path));
        PK_TRY(list_folder(walk));
    }
    walk->path.text[walk->root_size] = '\0';
    walk->prefix = "plankey-v1";
    walk->visit = sweep_temporary;
    walk->only_hidden = true;
    plankey_status status = list_folder(walk);
    *removed = state.removed;
    return status == PLANKEY_OK ? pk_error_raise(&walk->failure) : status;
}
