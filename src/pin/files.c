/* Files of contexts, plans and pins. A file is written under a temporary name and then given its
 * own, so that it is there whole or not at all. */
#include "pin/pin.h"

#include "base/system.h"
#include "json/plan.h"

#include <plankey/file.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

plankey_status pk_context_load(const char *path, pk_file_format format, plankey_context **out) {
    pk_buffer value = {0};
    plankey_status status = pk_file_read(path, format, true, &value);
    if (status == PLANKEY_OK) {
        status = pk_in_file(path, plankey_context_decode(value.data, value.size, out));
    }
    pk_buffer_free(&value);
    return status;
}

plankey_status pk_plan_load(const char *path, pk_file_format format, const plankey_context *context,
                            plankey_plan **out) {
    pk_buffer value = {0};
    PK_TRY(plankey_plan_new(out));
    plankey_status status = pk_file_read(path, format, true, &value);
    if (status == PLANKEY_OK) {
        status = pk_in_file(path, pk_plan_or_pin_read(*out, pk_buffer_span(&value), context));
    }
    if (status != PLANKEY_OK) {
        plankey_plan_free(*out);
        *out = NULL;
    }
    pk_buffer_free(&value);
    return status;
}

plankey_status plankey_context_read(const char *path, plankey_context **out) {
    PK_NEED_OUT(out, path);
    return pk_context_load(path, PK_FILE_ANY, out);
}

plankey_status plankey_plan_read(const char *path, plankey_plan **out) {
    PK_NEED_OUT(out, path);
    return pk_plan_load(path, PK_FILE_ANY, NULL, out);
}

/* The functions that return an int give 0 or an errno value. */

typedef struct path_text {
    char text[PATH_MAX + 40]; /* a path that is cut is still too long for the system */
} path_text;

/* With its last slash, or "./". */
static path_text folder_of(const char *path) {
    path_text folder = {"./"};
    const char *slash = strrchr(path, '/');
    if (slash) {
        (void)snprintf(folder.text, sizeof folder.text, "%.*s", (int)(slash + 1 - path), path);
    }
    return folder;
}

/* Makes the folders of `path`, and checks that the last can be written. */
static int make_folders(const char *path) {
    path_text folder = folder_of(path);
    int code = 0;
    if (strcmp(folder.text, path) == 0) {
        return EISDIR;
    }
    for (char *slash = folder.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        code = mkdir(folder.text, 0777) == 0 || errno == EEXIST ? 0 : code ? code : errno;
    }
    return access(folder.text, W_OK) == 0 ? 0 : code ? code : errno;
}

/* A temporary file beside `path`, with that file's permissions if it exists. */
static int stage(const char *path, pk_span data, path_text *out) {
    struct stat info;
    (void)snprintf(out->text, sizeof out->text, "%.*s.plankey-%016" PRIx64 ".tmp", PATH_MAX,
                   folder_of(path).text, pk_random());
    int code = make_folders(path);
    int fd = code ? -1 : open(out->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) {
        return code ? code : errno;
    }
    if (stat(path, &info) == 0) {
        (void)fchmod(fd, info.st_mode & 0777);
    }
    code = pk_write_fully(fd, data.data, data.size);
    code = !code && fsync(fd) != 0 && errno != EINVAL ? errno : code;
    return close(fd) != 0 && !code ? errno : code;
}

/* Gives a staged file a name; EEXIST if that is taken. */
static int claim(const path_text *staged, const char *path) {
    struct stat info;
    if (link(staged->text, path) == 0) {
        return 0;
    }
    if (errno == EEXIST || lstat(path, &info) == 0) {
        return EEXIST;
    }
    /* This file system has no links, and may lack the flag too. */
    if (renameat2(AT_FDCWD, staged->text, AT_FDCWD, path, RENAME_NOREPLACE) == 0) {
        return 0;
    }
    return errno == EEXIST || rename(staged->text, path) != 0 ? errno : 0;
}

static plankey_status write_status(int code) {
    if (code == EEXIST) {
        return pk_fail(PLANKEY_EXISTS, "another process has written it meanwhile");
    }
    return code ? pk_fail_errno(PLANKEY_INVALID, code, "cannot write it") : PLANKEY_OK;
}

/* The standard stream that `path` stands for, as "-" and /dev/stdout do, or NULL. */
static FILE *stream_named(const char *path) {
    FILE *const streams[] = {stdout, stderr};
    struct stat named;
    struct stat own;
    bool is_link = lstat(path, &named) == 0 && S_ISLNK(named.st_mode) && stat(path, &named) == 0;
    for (size_t i = 0; is_link && i < PK_COUNT(streams); i++) {
        if (fstat(fileno(streams[i]), &own) == 0 && pk_same_file(&own, &named)) {
            return streams[i];
        }
    }
    return strcmp(path, "-") == 0 ? stdout : NULL;
}

static int overwrite(const char *path, pk_span data) {
    struct stat info;
    path_text real;
    path_text staged;
    /* A stream may lead to a job's log, which must keep what the program has printed so far. */
    FILE *stream = stream_named(path);
    if (stream) {
        return fflush(stream) == 0 ? pk_write_fully(fileno(stream), data.data, data.size) : errno;
    }
    /* A device, a pipe or a link that leads nowhere yet must stay what it is. */
    if (stat(path, &info) == 0 ? !S_ISREG(info.st_mode) : lstat(path, &info) == 0) {
        int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
        if (fd < 0) {
            return errno;
        }
        int code = pk_write_fully(fd, data.data, data.size);
        close(fd);
        return code;
    }
    path = realpath(path, real.text) ? real.text : path;
    int code = stage(path, data, &staged);
    code = !code && rename(staged.text, path) != 0 ? errno : code;
    unlink(staged.text);
    return code;
}

plankey_status plankey_plan_write(const plankey_plan *plan, const char *path) {
    PK_NEED(plan, path);
    const char *dot = strrchr(path, '.');
    plankey_writer json = PK_REPORT_WRITER;
    plankey_bytes *packed = NULL;
    pk_buffer text = {0};
    plankey_status status = plankey_plan_encode(plan, &packed);
    if (status == PLANKEY_OK && !(dot && pk_file_format_named(dot + 1) == PK_FILE_MSGPACK)) {
        pk_plan_json(&json, plan, PK_JSON_STRICT);
        status = pk_report_print(&text, &json);
    }
    if (status == PLANKEY_OK) {
        status = write_status(
            overwrite(path, text.size ? pk_buffer_span(&text) : pk_bytes_span(packed)));
    }
    pk_buffer_free(&text);
    plankey_bytes_free(packed);
    pk_writer_release(&json);
    return pk_in_file(strcmp(path, "-") == 0 ? "standard output" : path, status);
}

static bool holds(const char *path, pk_span data) {
    pk_buffer contents = {0};
    bool same = pk_file_contents(path, &contents) == PLANKEY_OK &&
                pk_span_equal(pk_buffer_span(&contents), data);
    pk_buffer_free(&contents);
    return same;
}

static path_text earlier_pin(const char *path, unsigned long number) {
    path_text name;
    (void)snprintf(name.text, sizeof name.text, "%.*s.~%lu~", PATH_MAX, path, number);
    return name;
}

/* The highest number of an earlier pin beside the absolute `path`, or 0. */
static unsigned long last_number(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    size_t size = strlen(name);
    unsigned long last = 0;
    DIR *folder = opendir(folder_of(path).text);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char *end = NULL;
        if (strncmp(entry->d_name, name, size) == 0 &&
            strncmp(entry->d_name + size, ".~", 2) == 0) {
            unsigned long number = strtoul(entry->d_name + size + 2, &end, 10);
            last = strcmp(end, "~") == 0 && number > last && number < INT_MAX ? number : last;
        }
    }
    if (folder) {
        closedir(folder);
    }
    return last;
}

/* Locks may be missing, so the right to replace the file goes to whoever makes its numbered copy.
 * If that copy is there already, its maker gets a moment to finish, though it may have died or
 * been a person who restored the file. */
static int swap(const char *path, const path_text *staged, const path_text *copy, pk_span old) {
    enum { PATIENCE = 200 };
    int code = EEXIST;
    for (int tries = 0; code == EEXIST && tries <= PATIENCE; tries++) {
        pk_sleep(tries ? 0.01 : 0);
        unsigned long last = last_number(path);
        bool copied = last && holds(earlier_pin(path, last).text, old);
        if (!holds(path, old)) {
            return EEXIST;
        }
        if (!copied) {
            code = claim(copy, earlier_pin(path, last + 1).text);
        } else if (tries == PATIENCE) {
            code = 0;
        }
    }
    return !code && rename(staged->text, path) != 0 ? errno : code;
}

static int replace(const char *path, pk_span file, pk_span old) {
    path_text real;
    path_text staged = {""};
    path_text copy = {""};
    if (!realpath(path, real.text)) {
        return errno == ENOENT ? EEXIST : errno;
    }
    int code = stage(real.text, file, &staged);
    code = code ? code : stage(real.text, old, &copy);
    int lock = code ? -1 : open(real.text, O_RDWR | O_CLOEXEC | O_NOCTTY);
    while (lock >= 0 && flock(lock, LOCK_EX) != 0 && errno == EINTR) {
    }
    code = code ? code : swap(real.text, &staged, &copy, old);
    if (lock >= 0) {
        (void)flock(lock, LOCK_UN); /* even if a child has inherited it */
        close(lock);
    }
    unlink(staged.text);
    unlink(copy.text);
    return code;
}

plankey_status pk_pin_publish(const char *path, pk_span file, pk_span replacing) {
    path_text staged;
    int code = EEXIST;
    if (strcmp(path, "-") == 0) {
        code = overwrite(path, file);
    } else if (!replacing.data) {
        code = stage(path, file, &staged);
        code = code ? code : claim(&staged, path);
        unlink(staged.text);
    } else if (!pk_span_equal(file, replacing)) {
        code = replace(path, file, replacing);
    }
    return pk_in_pin(path, write_status(code == EEXIST && holds(path, file) ? 0 : code));
}

plankey_status plankey_pin_write(const plankey_pin *pin, const char *path,
                                 const plankey_pin *replacing) {
    PK_NEED(pin, path);
    return pk_pin_publish(path, pk_buffer_span(&pin->file),
                          replacing ? pk_buffer_span(&replacing->file) : (pk_span){0});
}

plankey_status pk_pin_prepare(const char *path, const plankey_cache *cache) {
    if (plankey_cache_mode(cache) == PLANKEY_MODE_REQUIRE) {
        return pk_fail(PLANKEY_MISS,
                       "the pin %.300s does not exist, and the mode require does not make one",
                       path);
    }
    PK_TRY(pk_in_pin(path, pk_json_require_reader()));
    int code = *path ? make_folders(path) : EINVAL;
    return pk_in_pin(path,
                     code ? pk_fail_errno(PLANKEY_INVALID, code,
                                          "it does not exist, and its folder cannot be written")
                          : PLANKEY_OK);
}
