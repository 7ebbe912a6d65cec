#include "store/open.h"

#include "base/system.h"
#include "store/directory.h"
#include "store/redis/redis.h"
#include "store/url.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static plankey_status append_home(pk_buffer *path) {
    const char *home = pk_environment("HOME");
    struct passwd user;
    struct passwd *found = NULL;
    char storage[4096];
    if (!home && getpwuid_r(geteuid(), &user, storage, sizeof storage, &found) == 0 && found) {
        home = found->pw_dir;
    }
    if (!home || home[0] != '/') {
        return pk_fail(PLANKEY_STORE, "there is no home directory: set PLANKEY_CACHE");
    }
    pk_buffer_puts(path, home);
    return PLANKEY_OK;
}

static plankey_status append_default_path(pk_buffer *path) {
    const char *base = pk_environment("XDG_CACHE_HOME");
    if (base && base[0] == '/') { /* the XDG specification says to ignore a relative one */
        pk_buffer_puts(path, base);
    } else {
        PK_TRY(append_home(path));
        pk_buffer_puts(path, "/.cache");
    }
    pk_buffer_puts(path, "/plankey");
    return PLANKEY_OK;
}

static plankey_status append_file_url(pk_buffer *path, const char *text) {
    pk_url url;
    PK_TRY(pk_url_parse(text, &url));
    bool local = !url.host.size || pk_span_equal(url.host, pk_span_of("localhost"));
    if (!local || url.user.size || url.password.size || url.port || url.query.size ||
        !url.path.size) {
        return pk_invalid(NULL, "a file URL is file:///absolute/path, with nothing else");
    }
    pk_url_decode(path, url.path);
    return PLANKEY_OK;
}

/* Absolute, so that the cache stays where it is when the process changes its directory. */
static plankey_status append_path(pk_buffer *path, const char *text) {
    char here[PATH_MAX];
    if (text[0] == '~' && (text[1] == '/' || !text[1])) { /* no shell expands it in a config file */
        PK_TRY(append_home(path));
        text++;
    } else if (text[0] != '/') {
        if (!getcwd(here, sizeof here)) {
            return pk_fail_errno(PLANKEY_STORE, errno, "cannot find the current directory");
        }
        pk_buffer_printf(path, "%s/", here);
    }
    pk_buffer_puts(path, text);
    return PLANKEY_OK;
}

/* A store whose every call fails, for when the cache's path cannot be worked out, as without a home
 * folder. That must cost a replan and not the job. `self` is the message. */
static plankey_status lost_get(void *self, const char *name, size_t limit, bool reserved,
                               plankey_bytes **out) {
    (void)name, (void)limit, (void)reserved, (void)out;
    return plankey_error_set(PLANKEY_STORE, self);
}

static plankey_status lost_put(void *self, const char *name, const void *data, size_t size) {
    (void)name, (void)data, (void)size;
    return plankey_error_set(PLANKEY_STORE, self);
}

static plankey_status lost_remove(void *self, const char *name) {
    return lost_put(self, name, NULL, 0);
}

static plankey_status lost_list(void *self, const char *prefix, const plankey_bytes *cursor,
                                plankey_store_visit_fn visit, void *user, plankey_bytes **next) {
    (void)prefix, (void)cursor, (void)visit, (void)user, (void)next;
    return plankey_error_set(PLANKEY_STORE, self);
}

static plankey_status open_lost(pk_store *out, pk_buffer *location) {
    static const plankey_store_vtable vtable = {.size = sizeof vtable,
                                                .get = lost_get,
                                                .put = lost_put,
                                                .remove = lost_remove,
                                                .list = lost_list,
                                                .close = free};
    *out = (pk_store){.vtable = &vtable, .self = strdup(plankey_error_message())};
    pk_buffer_printf(location, "nowhere (%s)", plankey_error_message());
    return out->self ? PLANKEY_OK : pk_no_memory();
}

/* The default cache may have been made under a wider umask. If it is a link to a folder that a
 * group writes to, someone chose to share it, and it stays so. */
static bool make_personal(const char *path) {
    struct stat link;
    struct stat folder;
    if (lstat(path, &link) != 0 || stat(path, &folder) != 0 || !S_ISDIR(folder.st_mode)) {
        return true;
    }
    if (S_ISLNK(link.st_mode) && (folder.st_mode & S_IWGRP)) {
        return false;
    }
    if (folder.st_uid == geteuid() && (folder.st_mode & (S_IRWXG | S_IRWXO))) {
        chmod(path, folder.st_mode & ~(mode_t)(S_IFMT | S_IRWXG | S_IRWXO));
    }
    return true;
}

static plankey_status open_directory(const char *text, pk_store *out, pk_buffer *location) {
    size_t start = location->size;
    if (!text) {
        PK_TRY(append_default_path(location));
    } else {
        PK_TRY((pk_url_scheme(text).size ? append_file_url : append_path)(location, text));
    }
    while (location->size > start + 1 && location->data[location->size - 1] == '/') {
        location->size--;
    }
    const char *path = pk_buffer_string(location);
    PK_TRY(pk_buffer_status(location));
    return pk_directory_open(path + start, !text && make_personal(path + start), out);
}

static bool is_redis(const char *url) {
    return pk_url_has_scheme(url, "redis") || pk_url_has_scheme(url, "rediss") ||
           pk_url_has_scheme(url, "redis+unix") || pk_url_has_scheme(url, "unix");
}

static plankey_status open_remote(const char *url, const pk_store_opener *opener, pk_store *out) {
    if (!pk_url_scheme(url).size) {
        return pk_invalid(NULL,
                          "this looks like a mistyped URL: start a server's address with redis://, "
                          "a bucket with s3:// or gs://, and a folder with ./");
    }
    if (is_redis(url)) {
#ifdef PK_HAVE_REDIS
        return pk_redis_open(url, (pk_interrupt){.asked = opener ? opener->interrupted : NULL},
                             out);
#else
        return pk_invalid(NULL,
                          "this plankey was built without Redis: install hiredis and rebuild");
#endif
    }
    if (opener) {
        return opener->open(url, out);
    }
    pk_span scheme = pk_url_scheme(url);
    return pk_invalid(NULL,
                      "no store here opens %.*s:// URLs; the Python package opens object stores",
                      PK_SPAN_ARGS(scheme));
}

/* An address must not quietly become a folder on one host: neither "host:6379", nor "s3:/bucket",
 * as path libraries leave a URL, nor "redis//host:6379". */
static bool is_remote(const char *text) {
    const char *end = text + strcspn(text, ":/");
    if (end > text && text[0] != '.' && text[0] != '~' && strncmp(end, "//", 2) == 0) {
        end += 2 + strcspn(end + 2, ":/");
    }
    bool made_absolute = text[0] == '/' && (strstr(text, "/redis:/") || strstr(text, "/rediss:/") ||
                                            strstr(text, "/s3:/") || strstr(text, "/gs:/"));
    return made_absolute || (*end == ':' && !pk_url_has_scheme(text, "file"));
}

plankey_status pk_store_open(const char *url, const pk_store_opener *opener, pk_store *out,
                             pk_buffer *location) {
    *out = (pk_store){0};
    if (!url || !*url) {
        url = pk_environment("PLANKEY_CACHE");
    }
    if (!url || !is_remote(url)) {
        plankey_status status = open_directory(url, out, location);
        return status == PLANKEY_STORE ? open_lost(out, location) : status;
    }
    size_t start = location->size;
    pk_url_redact(location, url);
    const char *shown = pk_buffer_string(location);
    PK_TRY(pk_buffer_status(location));
    plankey_status status = open_remote(url, opener, out);
    if (status == PLANKEY_INVALID) {
        pk_error_prefix(shown + start);
    }
    return status;
}
