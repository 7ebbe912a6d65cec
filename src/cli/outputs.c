#include "cli/outputs.h"

#include "base/error.h"
#include "json/file.h"

#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

void pk_outputs_add(pk_outputs *self, size_t number, const char *path, const plankey_key *content) {
    struct stat info;
    size_t size = stat(path, &info) == 0 ? (size_t)info.st_size : SIZE_MAX;
    pk_named_file next = {number, strdup(path), size, *content, NULL, -1, true};
    self->files.failed |= !next.path;
    if (self->files.failed || !pk_buffer_append(&self->files, &next, sizeof next)) {
        free(next.path);
    }
}

/* It watches the file's folder, since an editor saves by putting a new file in its place. */
static void watch(int events, pk_named_file *file) {
    file->real_path = realpath(file->path, NULL);
    if (file->real_path) {
        char *slash = strrchr(file->real_path, '/');
        *slash = '\0';
        file->watch = inotify_add_watch(events, *file->real_path ? file->real_path : "/",
                                        IN_ACCESS | IN_CLOSE_NOWRITE);
        file->read = file->watch < 0;
        *slash = '/';
    }
}

plankey_status pk_outputs_begin(pk_outputs *self) {
    self->begun = true;
    self->events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    for (size_t i = 0; self->events >= 0 && i < PK_LENGTH(&self->files, pk_named_file); i++) {
        watch(self->events, &PK_ITEMS(&self->files, pk_named_file)[i]);
    }
    return pk_buffer_status(&self->files);
}

static void note_read(pk_outputs *self, const struct inotify_event *event) {
    for (size_t i = 0; i < PK_LENGTH(&self->files, pk_named_file); i++) {
        pk_named_file *file = &PK_ITEMS(&self->files, pk_named_file)[i];
        file->read = file->read || (event->mask & IN_Q_OVERFLOW) ||
                     (event->wd == file->watch && event->len &&
                      strcmp(event->name, strrchr(file->real_path, '/') + 1) == 0);
    }
}

void pk_outputs_end(pk_outputs *self) {
    _Alignas(struct inotify_event) char events[4096];
    ssize_t size = 0;
    while (self->begun && self->events >= 0 &&
           (size = read(self->events, events, sizeof events)) > 0) {
        for (const char *at = events; at < events + size;) {
            const struct inotify_event *event = (const void *)at;
            note_read(self, event);
            at += sizeof *event + event->len;
        }
    }
}

/* Jobs that share a log read it too, for its digest, so being read says nothing of such a file. */
static bool has_only_grown(const pk_named_file *before) {
    pk_buffer now = {0};
    plankey_key start;
    bool grown = pk_file_contents(before->path, &now) == PLANKEY_OK && now.size > before->size &&
                 plankey_key_of_bytes(now.data, before->size, &start) == PLANKEY_OK &&
                 memcmp(&start, &before->content, sizeof start) == 0;
    pk_buffer_free(&now);
    return grown;
}

plankey_status pk_require_output(const pk_named_file *file) {
    return !file->read || has_only_grown(file)
               ? PLANKEY_OK
               : pk_fail(PLANKEY_UNFIT, "%s was read, and changed while the command ran",
                         file->path);
}

void pk_outputs_free(pk_outputs *self) {
    for (size_t i = 0; i < PK_LENGTH(&self->files, pk_named_file); i++) {
        free(PK_ITEMS(&self->files, pk_named_file)[i].path);
        free(PK_ITEMS(&self->files, pk_named_file)[i].real_path);
    }
    pk_buffer_free(&self->files);
    if (self->begun && self->events >= 0) {
        close(self->events);
    }
}
