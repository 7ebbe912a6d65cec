/* There is a condition for the number of arguments, one for standard input, and one for each
 * argument. An argument counts by its text. If it names a regular file, as a whole or after "=" or
 * "@", that part counts by the file's content instead, and if that is the context's file, not at
 * all. A file that the command writes counts by its path. Any other file that a word within an
 * argument names, as in a script for `sh -c`, is a condition of its own. */
#include "cli/command_line.h"

#include "base/system.h"
#include "key/hash.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT_NAME "the number of the command's arguments"
#define INPUT_NAME "the command's standard input"
#define ARGUMENT_NAME "the command's argument "
#define OUTPUT_NAME "the command's output argument "
#define FILE_NAME "the command's file "

/* In place of an argument's index, for a file that is named within one. */
#define WITHIN SIZE_MAX

static size_t count_of(char **argv) {
    size_t count = 0;
    while (argv[count]) {
        count++;
    }
    return count;
}

static bool is_own_output(const struct stat *file) {
    struct stat own;
    return (fstat(STDOUT_FILENO, &own) == 0 && pk_same_file(&own, file)) ||
           (fstat(STDERR_FILENO, &own) == 0 && pk_same_file(&own, file));
}

/* `kind` sets the meanings of an argument apart. `content` may be NULL. */
static plankey_status digest_of(char kind, pk_span text, const plankey_key *content,
                                plankey_key *out) {
    pk_sha256 hash;
    pk_sha256_begin(&hash);
    pk_sha256_add(&hash, &kind, 1);
    pk_sha256_add(&hash, text.data, text.size);
    pk_sha256_add(&hash, content, content ? sizeof *content : 0);
    return pk_sha256_finish(&hash, out->bytes);
}

static plankey_status digest_of_text(const char *text, plankey_key *out) {
    return digest_of('t', pk_span_of(text), NULL, out);
}

/* Which argument is being digested, and where to note its file; `outputs` may be NULL. */
typedef struct argument {
    size_t index;
    pk_outputs *outputs;
} argument;

/* `lead_in` is the text before the path. PLANKEY_MISS if the path names nothing to read. */
static plankey_status digest_of_path(const pk_command_line *self, argument at, pk_span lead_in,
                                     const char *path, plankey_key *out) {
    struct stat info;
    plankey_key content;
    if (stat(path, &info) != 0 || !(S_ISREG(info.st_mode) || S_ISFIFO(info.st_mode)) ||
        is_own_output(&info)) {
        return PLANKEY_MISS;
    }
    if (pk_same_file(&info, &self->context_info)) {
        return digest_of('c', lead_in, NULL, out);
    }
    PK_TRY(plankey_digest_file(path, &content));
    if (at.outputs) {
        pk_outputs_add(at.outputs, at.index, path, &content);
    }
    return digest_of('f', lead_in, &content, out);
}

/* A program that is found on the PATH counts by its name too, which may choose what it does. */
static plankey_status digest_of_program(const pk_command_line *self, argument at, const char *name,
                                        plankey_key *out) {
    const char *folders = pk_environment("PATH");
    plankey_status status = PLANKEY_MISS;
    for (folders = folders ? folders : "/bin:/usr/bin"; folders && status == PLANKEY_MISS;) {
        pk_buffer path = {0};
        size_t size = strcspn(folders, ":");
        pk_buffer_printf(&path, "%.*s%s%s", (int)size, folders, size ? "/" : "", name);
        if (access(pk_buffer_string(&path), X_OK) == 0) {
            status = digest_of_path(self, at, pk_span_of(name), pk_buffer_string(&path), out);
        }
        status = path.failed ? pk_no_memory() : status;
        pk_buffer_free(&path);
        folders = folders[size] ? folders + size + 1 : NULL;
    }
    return status;
}

/* A word ends at a blank or at punctuation, and starts after an option's letter, as in "-cFILE". */
static plankey_status note_files_within(const pk_command_line *self, pk_outputs *outputs,
                                        const char *text) {
    char path[PATH_MAX];
    plankey_key digest;
    for (size_t size = 0; *text; text += size + (text[size] != '\0')) {
        text += text[0] == '-' && text[1] ? 2 : 0;
        size = strcspn(text, " \t\n=,:;@'\"`()[]{}<>|&");
        (void)snprintf(path, sizeof path, "%.*s", (int)size, text);
        plankey_status status =
            digest_of_path(self, (argument){WITHIN, outputs}, (pk_span){"", 0}, path, &digest);
        PK_TRY(status == PLANKEY_MISS ? PLANKEY_OK : status);
    }
    return PLANKEY_OK;
}

static plankey_status digest_of_argument(const pk_command_line *self, argument at,
                                         plankey_key *out) {
    const char *text = self->argv[at.index];
    const char *sign = text[0] == '@' ? text : strchr(text, '=');
    plankey_status status = at.index == 0 && !strchr(text, '/')
                                ? digest_of_program(self, at, text, out)
                                : digest_of_path(self, at, (pk_span){"", 0}, text, out);
    if (status == PLANKEY_MISS && sign) {
        status =
            digest_of_path(self, at, (pk_span){text, (size_t)(sign + 1 - text)}, sign + 1, out);
    }
    if (status == PLANKEY_MISS && at.outputs) {
        PK_TRY(note_files_within(self, at.outputs, text));
    }
    return status == PLANKEY_MISS ? digest_of_text(text, out) : status;
}

/* Only a file counts. A pipe or a terminal is usually one that the command merely inherits. */
static plankey_status digest_of_input(const pk_command_line *self, plankey_key *out) {
    struct stat info;
    bool counts = fstat(STDIN_FILENO, &info) == 0 && S_ISREG(info.st_mode) &&
                  strcmp(self->context, "-") != 0 && !pk_same_file(&info, &self->context_info);
    return counts ? plankey_digest_file("/dev/stdin", out) : digest_of_text("", out);
}

static plankey_status digest_of_count(const pk_command_line *self, plankey_key *out) {
    char text[32];
    (void)snprintf(text, sizeof text, "%zu", count_of(self->argv));
    return digest_of_text(text, out);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

plankey_status pk_command_line_condition(const pk_command_line *self, const char *name,
                                         plankey_key *digest) {
    bool output = starts_with(name, OUTPUT_NAME);
    if (strcmp(name, COUNT_NAME) == 0) {
        return digest_of_count(self, digest);
    }
    if (strcmp(name, INPUT_NAME) == 0) {
        return digest_of_input(self, digest);
    }
    if (starts_with(name, FILE_NAME)) {
        return plankey_digest_file(name + strlen(FILE_NAME), digest);
    }
    if (!output && !starts_with(name, ARGUMENT_NAME)) {
        return PLANKEY_MISS;
    }
    size_t index = strtoul(name + strlen(output ? OUTPUT_NAME : ARGUMENT_NAME), NULL, 10);
    if (index >= count_of(self->argv)) {
        return PLANKEY_UNFIT;
    }
    return output ? digest_of_text(self->argv[index], digest)
                  : digest_of_argument(self, (argument){index, NULL}, digest);
}

static void look_at_context(const char *path, struct stat *info, plankey_key *digest) {
    if (strcmp(path, "-") == 0 || stat(path, info) != 0 || !S_ISREG(info->st_mode)) {
        *info = (struct stat){0};
    }
    if (!info->st_mode || plankey_digest_file(path, digest) != PLANKEY_OK) {
        *digest = (plankey_key){0};
    }
}

void pk_command_line_begin(pk_command_line *self) {
    look_at_context(self->context, &self->context_info, &self->context_digest);
}

/* The time tells of a change that was undone, and the digest of one within a tick of the clock. */
static bool context_has_changed(const pk_command_line *self) {
    const struct stat *before = &self->context_info;
    struct stat now;
    plankey_key digest;
    look_at_context(self->context, &now, &digest);
    return before->st_mode &&
           (!pk_same_file(&now, before) || now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
            now.st_mtim.tv_nsec != before->st_mtim.tv_nsec ||
            memcmp(&digest, &self->context_digest, sizeof digest) != 0);
}

/* The digests are those of the arguments, and then that of standard input. */
plankey_status pk_command_line_before_run(pk_command_line *self) {
    size_t count = self->argv ? count_of(self->argv) : 0;
    for (size_t i = 0; self->argv && i <= count; i++) {
        plankey_key digest = {0};
        plankey_status status =
            i < count ? digest_of_argument(self, (argument){i, &self->outputs}, &digest)
                      : digest_of_input(self, &digest);
        PK_TRY(status == PLANKEY_UNFIT ? PLANKEY_OK : status);
        pk_error_keep(&self->unseen, status);
        pk_buffer_append(&self->before, &digest, sizeof digest);
    }
    PK_TRY(pk_buffer_status(&self->before));
    return pk_outputs_begin(&self->outputs);
}

/* What tells people which argument it is: an option's name or a file's, and never a value, which
 * may be a secret. */
static pk_span hint_for(char **argv, size_t index, bool names_file) {
    static const char letters[] =
        "-_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    const char *text = argv[index];
    if (names_file) {
        return pk_span_of(strrchr(text, '/') ? strrchr(text, '/') + 1 : text);
    }
    for (size_t i = 0; i < 2 && i <= index; i++) {
        const char *option = argv[index - i];
        size_t size = strspn(option, letters);
        if (starts_with(option, "--") && (!option[size] || (!i && option[size] == '='))) {
            return (pk_span){option, size};
        }
    }
    return (pk_span){"", 0};
}

static plankey_status record_argument(const pk_command_line *self, size_t index,
                                      plankey_conditions *out) {
    const plankey_key *before = &PK_ITEMS(&self->before, const plankey_key)[index];
    plankey_key text;
    plankey_key now;
    char name[320];
    PK_TRY(digest_of_text(self->argv[index], &text));
    plankey_status status = digest_of_argument(self, (argument){index, NULL}, &now);
    PK_TRY(status == PLANKEY_UNFIT ? PLANKEY_OK : status);
    bool written = status == PLANKEY_UNFIT || memcmp(&now, before, sizeof now) != 0;
    pk_span hint = hint_for(self->argv, index, memcmp(before, &text, sizeof text) != 0);
    if (written && index == 0) {
        return pk_fail(PLANKEY_UNFIT, "%.*s was read, and changed while the command ran",
                       PK_SPAN_ARGS(hint));
    }
    (void)snprintf(name, sizeof name, "%s%zu%s%.*s%s", written ? OUTPUT_NAME : ARGUMENT_NAME, index,
                   hint.size ? " (" : "", PK_SPAN_ARGS(hint), hint.size ? ")" : "");
    return plankey_conditions_add(out, name, written ? &text : before);
}

static plankey_status record_file(const pk_named_file *file, plankey_conditions *out) {
    char name[sizeof FILE_NAME + PATH_MAX];
    plankey_key now;
    if (plankey_digest_file(file->path, &now) != PLANKEY_OK ||
        memcmp(&now, &file->content, sizeof now) != 0) {
        return pk_require_output(file);
    }
    (void)snprintf(name, sizeof name, FILE_NAME "%s", file->path);
    return file->number == WITHIN ? plankey_conditions_add(out, name, &now) : PLANKEY_OK;
}

plankey_status pk_command_line_record(pk_command_line *self, plankey_conditions *out) {
    plankey_key digest;
    pk_outputs_end(&self->outputs);
    if (context_has_changed(self)) {
        return pk_fail(PLANKEY_UNFIT, "%s changed while the command ran", self->context);
    }
    if (!self->argv) {
        return PLANKEY_OK;
    }
    if (self->unseen.status) {
        return pk_fail(PLANKEY_UNFIT, "%s; with --any-command the command's files do not count",
                       self->unseen.message);
    }
    size_t count = count_of(self->argv);
    PK_TRY(digest_of_count(self, &digest));
    PK_TRY(plankey_conditions_add(out, COUNT_NAME, &digest));
    for (size_t i = 0; i < count; i++) {
        PK_TRY(record_argument(self, i, out));
    }
    for (size_t i = 0; i < PK_LENGTH(&self->outputs.files, pk_named_file); i++) {
        PK_TRY(record_file(&PK_ITEMS(&self->outputs.files, pk_named_file)[i], out));
    }
    PK_TRY(plankey_conditions_add(out, INPUT_NAME, &PK_ITEMS(&self->before, plankey_key)[count]));
    PK_TRY(digest_of_input(self, &digest));
    return plankey_conditions_add(out, INPUT_NAME, &digest); /* which fails if it has changed */
}

void pk_command_line_free(pk_command_line *self) {
    pk_buffer_free(&self->before);
    pk_outputs_free(&self->outputs);
}
