#include "store/directory_lock.h"

#include "base/system.h"
#include "store/process.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct lock_file {
    struct lock_file *next;
    int fd; /* -1 in a forked child */
    pk_file_path path;
} lock_file;

/* A forked child would keep its parent's locks alive after the parent died, as a planner's worker
 * processes would. So every open lock file is on this list, and a child closes them all. */
static pthread_mutex_t leases_mutex = PTHREAD_MUTEX_INITIALIZER;
static lock_file *leases;

static void enter(void) {
    pthread_mutex_lock(&leases_mutex);
}

static void leave(void) {
    pthread_mutex_unlock(&leases_mutex);
}

static void disown_all(void) {
    for (lock_file *held = leases; held; held = held->next) {
        close(held->fd);
        held->fd = -1;
    }
    leases = NULL;
    leave();
}

static void watch_forks(void) {
    pthread_atfork(enter, leave, disown_all);
}

/* Returns 0 or an errno value. */
static int open_listed(lock_file *self) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    enter();
    self->fd = pk_directory_create(&self->path, O_RDWR); /* NFS locks only writable files */
    int code = self->fd < 0 ? errno : 0;
    if (self->fd >= 0) {
        self->next = leases;
        leases = self;
    }
    leave();
    return code;
}

static void close_listed(lock_file *self) {
    enter();
    for (lock_file **link = &leases; *link; link = &(*link)->next) {
        if (*link == self) {
            *link = self->next;
            close(self->fd);
            break;
        }
    }
    leave();
}

static bool still_named(const lock_file *self) {
    struct stat held;
    struct stat named;
    return self->fd >= 0 && fstat(self->fd, &held) == 0 && lstat(self->path.text, &named) == 0 &&
           pk_same_file(&held, &named);
}

plankey_status pk_directory_lock_path(const pk_file_path *path, void **lease) {
    lock_file *self = malloc(sizeof *self);
    *lease = NULL;
    if (!self) {
        return pk_no_memory();
    }
    self->path = *path;
    /* A lock on a file that its last holder has just removed excludes nobody: try the new file. */
    int code = ESTALE;
    for (int attempt = 0; attempt < 16 && code == ESTALE; attempt++) {
        code = open_listed(self);
        if (code == 0 && flock(self->fd, LOCK_EX | LOCK_NB) != 0) {
            code = errno;
        } else if (code == 0 && !still_named(self)) {
            code = ESTALE;
        }
        if (code == ENOSYS || code == ENOLCK || code == ENOTSUP) {
            unlink(path->text); /* locks do not work here, so a sweep could never remove the file */
        }
        if (code) {
            close_listed(self);
        }
    }
    if (code == 0) {
        *lease = self;
        return PLANKEY_OK;
    }
    free(self);
    return code == EWOULDBLOCK ? PLANKEY_EXISTS
                               : pk_fail_errno(PLANKEY_STORE, code, "cannot lock %s", path->text);
}

plankey_status pk_directory_lock(void *self, const char *name, void **lease) {
    pk_file_path path;
    PK_TRY(pk_directory_path(self, PK_LOCK_FOLDER, name, ".lock", &path));
    PK_TRY(pk_directory_lock_path(&path, lease));
    /* With its NUL, since a longer name of a holder that died may follow it. */
    pk_process_name holder = pk_this_process();
    (void)pk_write_fully(((lock_file *)*lease)->fd, holder.text, strlen(holder.text) + 1);
    return PLANKEY_OK;
}

plankey_status pk_directory_holder(void *self, const char *name, plankey_bytes **out) {
    pk_file_path path;
    pk_process_name holder = {""};
    size_t size = 0;
    PK_TRY(pk_directory_path(self, PK_LOCK_FOLDER, name, ".lock", &path));
    int fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK);
    if (fd < 0) {
        return PLANKEY_MISS;
    }
    (void)pk_read_fully(fd, holder.text, sizeof holder.text - 1, &size);
    close(fd);
    return plankey_bytes_new(holder.text, strlen(holder.text), out);
}

void pk_directory_unlock(void *self, void *lease) {
    lock_file *own = lease;
    (void)self;
    if (still_named(own)) {
        unlink(own->path.text);
    }
    close_listed(own);
    free(own);
}
