#include "cache/log.h"

#include "base/secrets.h"
#include "base/system.h"
#include "base/text.h"
#include "cache/cache.h"
#include "cache/result.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_TEXT = 2000 };

static void add_text(pk_buffer *line, const char *name, const char *text) {
    pk_buffer masked = {0};
    pk_buffer_printf(line, ",\"%s\":", name);
    if (text) {
        pk_mask_output(pk_span_of(text), &masked);
        pk_text_quote(
            line, (pk_span){pk_buffer_span(&masked).data, pk_smaller(masked.size, LONGEST_TEXT)});
    } else {
        pk_buffer_puts(line, "null");
    }
    line->failed |= masked.failed;
    pk_buffer_free(&masked);
}

/* In whole microseconds, and without printf's "%f", which follows the locale. */
static void add_seconds(pk_buffer *line, const char *name, double seconds) {
    uint64_t micros = seconds > 0 && seconds < 1e12 ? (uint64_t)(seconds * 1e6) : 0;
    pk_buffer_printf(line, ",\"%s\":%" PRIu64 ".%06" PRIu64, name, micros / 1000000,
                     micros % 1000000);
}

static void format_line(const plankey_report *report, pk_buffer *line) {
    char host[256] = "";
    char hex[PLANKEY_HEX_SIZE];
    (void)gethostname(host, sizeof host - 1);
    if (report->key) {
        plankey_key_to_hex(report->key, hex);
    }
    pk_buffer_printf(line, "{\"time\":%" PRId64, pk_wall_clock());
    add_text(line, "host", host);
    add_text(line, "planner", report->planner);
    add_text(line, "label", report->label);
    add_text(line, "key", report->key ? hex : NULL);
    add_text(line, "outcome", report->outcome);
    add_text(line, "reason", report->reason ? report->reason : "");
    add_seconds(line, "seconds", report->seconds);
    add_seconds(line, "seconds_saved", report->seconds_saved);
    pk_buffer_printf(line, ",\"enumerated\":%s,\"stored\":%s,\"failed\":%s}\n",
                     report->enumerated ? "true" : "false", report->stored ? "true" : "false",
                     report->failed ? "true" : "false");
}

/* One write keeps a line whole on a local disk, and the lock does so on NFS, where appends can
 * overlap. `line` starts with a line end, which is written only after a line that was cut. Returns
 * 0 or an errno value. */
static int append(int fd, pk_span line) {
    struct stat info;
    char last = '\n';
    (void)pk_lock_briefly(fd, LOCK_EX);
    if (fstat(fd, &info) == 0 && info.st_size > 0 && pread(fd, &last, 1, info.st_size - 1) != 1) {
        last = '\n';
    }
    size_t skipped = last == '\n';
    int code = pk_write_fully(fd, line.data + skipped, line.size - skipped);
    (void)flock(fd, LOCK_UN); /* a child that was forked meanwhile would keep it */
    return code;
}

static plankey_status write_line(const char *path, const plankey_report *report) {
    const int flags = O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    pk_buffer line = {0};
    pk_buffer_puts(&line, "\n");
    format_line(report, &line);
    /* Only the first open tells of a FIFO that has no reader. The second lets the last byte be
     * read, and keeps a reader that leaves from causing SIGPIPE. */
    int writer = open(path, O_WRONLY | flags, 0666);
    int code = writer < 0 ? errno : 0;
    if (writer >= 0) {
        int both = open(path, O_RDWR | flags, 0666);
        code = line.failed ? ENOMEM : append(both < 0 ? writer : both, pk_buffer_span(&line));
        code = both >= 0 && close(both) != 0 && !code ? errno : code;
        code = close(writer) != 0 && !code ? errno : code;
    }
    pk_buffer_free(&line);
    return code ? pk_fail_errno(PLANKEY_STORE, code, "PLANKEY_LOG: cannot write to %s", path)
                : PLANKEY_OK;
}

plankey_status plankey_cache_report(plankey_cache *cache, const plankey_report *report) {
    static const char *const outcomes[] = {"hit", "miss", "bypass", "pin", "agrees", "differs"};
    PK_NEED(report);
    plankey_report own;
    PK_TRY(pk_sized_copy(&own, sizeof own, report, "plankey_report"));
    bool known = false;
    for (size_t i = 0; own.outcome && i < PK_COUNT(outcomes); i++) {
        known = known || strcmp(own.outcome, outcomes[i]) == 0;
    }
    if (!known) {
        return pk_invalid(PK_FIELD(NULL, "outcome"),
                          "must be hit, miss, bypass, pin, agrees or differs");
    }
    if (cache && strcmp(own.outcome, "bypass") == 0) {
        pk_counters_add(&cache->counters, PK_BYPASSES, 1);
        pk_counters_flush_if_due(&cache->counters);
    }
    const char *path = pk_environment("PLANKEY_LOG");
    if (!path) {
        return PLANKEY_OK;
    }
    pk_buffer whole = {0};
    if (cache && path[0] != '/') {
        pk_buffer_append(&whole, cache->log_folder.data, cache->log_folder.size);
    }
    pk_buffer_puts(&whole, path);
    path = pk_buffer_string(&whole);
    plankey_status status = whole.failed ? pk_no_memory() : write_line(path, &own);
    pk_buffer_free(&whole);
    return status;
}

void pk_log_call(plankey_cache *cache, const plankey_report *report,
                 const plankey_call_options *options, plankey_result **result) {
    if (plankey_cache_report(cache, report) == PLANKEY_OK) {
        return;
    }
    if (options->warn) {
        options->warn(options->user, plankey_error_message());
    } else if (result) {
        pk_buffer text = {0};
        const char *reason = (*result)->reason;
        pk_buffer_printf(&text, "%s%s%s", reason, *reason ? "; " : "", plankey_error_message());
        (void)pk_result_set_reason(result, pk_buffer_string(&text));
        pk_buffer_free(&text);
    }
}
