#include "cli/output.h"

#include "base/secrets.h"
#include "base/system.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* There is one terminal, and so one line of progress. */
static struct {
    const char *verb;
    double next;
    bool shown;
} progress;

void pk_note(const char *format, ...) {
    char text[2048];
    char escaped[sizeof text];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pk_buffer masked = {0};
    pk_mask_output(pk_span_of(text), &masked);
    pk_text_escape_into(escaped, sizeof escaped,
                        masked.failed ? pk_span_of("out of memory") : pk_buffer_span(&masked));
    pk_buffer_free(&masked);
    pk_progress_end();
    fprintf(stderr, "plankey: %s\n", escaped);
}

static bool is_capable_terminal(int fd) {
    const char *terminal = pk_environment("TERM");
    return isatty(fd) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static void show_progress(void *user, size_t done, size_t total) {
    (void)user;
    if (!progress.verb || pk_clock() < progress.next) {
        return;
    }
    if (total) {
        fprintf(stderr, "\r\033[K%s %zu/%zu", progress.verb, done, total);
    } else {
        fprintf(stderr, "\r\033[Klisting %zu", done);
    }
    progress.next = pk_clock() + 0.1;
    progress.shown = true;
}

static void note_skipped(void *user) {
    (void)user;
    pk_note("skipped: %s", plankey_error_message());
}

pk_progress pk_progress_begin(const char *verb) {
    progress.verb = is_capable_terminal(STDERR_FILENO) ? verb : NULL;
    progress.next = pk_clock() + 0.2;
    return (pk_progress){show_progress, note_skipped, NULL};
}

void pk_progress_end(void) {
    if (progress.shown) {
        fputs("\r\033[K", stderr);
        progress.shown = false;
    }
}

bool pk_use_colour(void) {
    return is_capable_terminal(STDOUT_FILENO) && !pk_environment("NO_COLOR");
}

plankey_status pk_print_binary(pk_cli *cli, const void *data, size_t size) {
    if (isatty(STDOUT_FILENO)) {
        return pk_invalid(NULL, "the output is not text: send it to a file or a pipe");
    }
    pk_buffer_append(&cli->out, data, size);
    return PLANKEY_OK;
}

pk_hex pk_key_hex(const plankey_key *key) {
    pk_hex hex;
    plankey_key_to_hex(key, hex.text);
    return hex;
}

pk_short_text pk_format_time(int64_t time) {
    pk_short_text out = {"-"};
    time_t seconds = (time_t)time;
    struct tm parts;
    if (time && localtime_r(&seconds, &parts)) {
        (void)strftime(out.text, sizeof out.text, "%Y-%m-%d %H:%M", &parts);
    }
    return out;
}
