/* The digests of files and folders, which every front end uses for its conditions. */
#include <plankey/conditions.h>

#include "base/error.h"
#include "base/system.h"
#include "key/hash.h"
#include "key/names.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The byte that fills the digest of a path with no content. No content is known to hash to one. */
enum { NOTHING = 0, OTHER_KIND = 1 };

static plankey_status constant(int byte, plankey_key *out) {
    memset(out->bytes, byte, sizeof out->bytes);
    return PLANKEY_OK;
}

static plankey_status unreadable(int code, const char *path) {
    return code == ENOMEM ? pk_no_memory()
                          : pk_fail_errno(PLANKEY_UNFIT, code, "cannot read %s", path);
}

static plankey_status absent_or_unreadable(int code, const char *path, plankey_key *out) {
    return code == ENOENT || code == ENOTDIR ? constant(NOTHING, out) : unreadable(code, path);
}

static plankey_status too_large(const char *path) {
    return pk_fail(PLANKEY_UNFIT, "%s is over the %zu MiB that a condition may check", path,
                   PLANKEY_MAX_DIGESTED_FILE >> 20);
}

/* It counts as it reads, since a file may grow, and those of /proc all claim to be empty. */
static plankey_status hash_contents(int fd, const char *path, plankey_key *out) {
    char piece[32 << 10];
    size_t total = 0;
    int code = 0;
    pk_sha256 hash;
    pk_sha256_begin(&hash);
    for (size_t got = sizeof piece;
         got == sizeof piece && !code && total <= PLANKEY_MAX_DIGESTED_FILE; total += got) {
        code = pk_read_fully(fd, piece, sizeof piece, &got);
        pk_sha256_add(&hash, piece, got);
    }
    PK_TRY(pk_sha256_finish(&hash, out->bytes));
    PK_TRY(code ? unreadable(code, path) : PLANKEY_OK);
    return total > PLANKEY_MAX_DIGESTED_FILE ? too_large(path) : PLANKEY_OK;
}

plankey_status plankey_digest_file(const char *path, plankey_key *out) {
    PK_NEED(path, out);
    struct stat info;
    if (stat(path, &info) != 0) {
        return absent_or_unreadable(errno, path, out);
    }
    if (S_ISDIR(info.st_mode)) {
        return constant(OTHER_KIND, out);
    }
    if (!S_ISREG(info.st_mode)) {
        return pk_fail(PLANKEY_UNFIT, "%s is not a regular file", path);
    }
    if ((uint64_t)info.st_size > PLANKEY_MAX_DIGESTED_FILE) {
        return too_large(path);
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0) {
        return absent_or_unreadable(errno, path, out);
    }
    plankey_status status = hash_contents(fd, path, out);
    close(fd);
    return status;
}

/* Adds each name to `names`, with a slash if it is a folder. */
static plankey_status read_names(DIR *folder, const char *path, pk_names *names) {
    int fd = dirfd(folder);
    for (;;) {
        struct stat info;
        errno = 0;
        const struct dirent *item = readdir(folder);
        if (!item) {
            return errno ? unreadable(errno, path) : PLANKEY_OK;
        }
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0) {
            continue;
        }
        if (pk_names_count(names) == PLANKEY_MAX_DIGESTED_NAMES) {
            return pk_fail(PLANKEY_UNFIT, "%s has over the %zu names that a condition may check",
                           path, PLANKEY_MAX_DIGESTED_NAMES);
        }
        bool is_folder = item->d_type == DT_DIR;
        if (item->d_type == DT_LNK || item->d_type == DT_UNKNOWN) {
            is_folder =
                fd >= 0 && fstatat(fd, item->d_name, &info, 0) == 0 && S_ISDIR(info.st_mode);
        }
        pk_buffer name = {0};
        pk_buffer_printf(&name, "%s%s", item->d_name, is_folder ? "/" : "");
        plankey_status status = pk_buffer_status(&name);
        status = status == PLANKEY_OK ? pk_names_add(names, pk_buffer_span(&name)) : status;
        pk_buffer_free(&name);
        PK_TRY(status == PLANKEY_EXISTS ? PLANKEY_OK : status);
    }
}

static plankey_status hash_names(const pk_names *names, plankey_key *out) {
    pk_buffer sorted = {0};
    pk_sha256 hash;
    pk_names_sorted(names, &sorted);
    pk_sha256_begin(&hash);
    for (size_t i = 0; i < PK_LENGTH(&sorted, pk_span); i++) {
        pk_span name = PK_ITEMS(&sorted, pk_span)[i];
        pk_sha256_add(&hash, name.data, name.size + 1); /* with its NUL */
    }
    plankey_status status = pk_sha256_finish(&hash, out->bytes);
    status = status == PLANKEY_OK ? pk_buffer_status(&sorted) : status;
    pk_buffer_free(&sorted);
    return status;
}

plankey_status plankey_digest_folder(const char *path, plankey_key *out) {
    PK_NEED(path, out);
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISDIR(info.st_mode)) {
        return constant(OTHER_KIND, out);
    }
    DIR *folder = opendir(path);
    if (!folder) {
        return absent_or_unreadable(errno, path, out);
    }
    pk_names names = {0};
    plankey_status status = read_names(folder, path, &names);
    closedir(folder);
    status = status == PLANKEY_OK ? hash_names(&names, out) : status;
    pk_names_free(&names);
    return status;
}
