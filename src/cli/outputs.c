#include "cli/outputs.h"

#include "json/file.h"

#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct file {
    size_t number;
    char *path;
    size_t size;
    plankey_key content;
    int watch;
    bool read; /* or may have been */
} file;

void pk_outputs_add(pk_outputs *self, size_t number, const char *path, const plankey_key *content) {
    struct stat info;
    size_t size = stat(path, &info) == 0 ? (size_t)info.st_size : SIZE_MAX;
    file next = {number, strdup(path), size, *content, -1, true};
    self->files.failed |= !next.path;
    if (self->files.failed || !pk_buffer_append(&self->files, &next, sizeof next)) {
        free(next.path);
    }
}

plankey_status pk_outputs_begin(pk_outputs *self) {
    self->begun = true;
    self->events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    for (size_t i = 0; self->events >= 0 && i < PK_LENGTH(&self->files, file); i++) {
        file *next = &PK_ITEMS(&self->files, file)[i];
        next->watch =
            inotify_add_watch(self->events, next->path, IN_ACCESS | IN_CLOSE_NOWRITE | IN_ONESHOT);
        next->read = next->watch < 0;
    }
    return pk_buffer_status(&self->files);
}

void pk_outputs_end(pk_outputs *self) {
    struct inotify_event event; /* those of files have no name after them */
    while (self->begun && self->events >= 0 && read(self->events, &event, sizeof event) > 0) {
        for (size_t i = 0; i < PK_LENGTH(&self->files, file); i++) {
            file *next = &PK_ITEMS(&self->files, file)[i];
            next->read |= (event.mask & IN_Q_OVERFLOW) ||
                          (event.wd == next->watch && event.mask & (IN_ACCESS | IN_CLOSE_NOWRITE));
        }
    }
}

/* Jobs that share a log read it too, for its digest, so being read says nothing of such a file. */
static bool has_only_grown(const file *before) {
    pk_buffer now = {0};
    plankey_key start;
    bool grown = pk_file_contents(before->path, &now) == PLANKEY_OK && now.size > before->size &&
                 plankey_key_of_bytes(now.data, before->size, &start) == PLANKEY_OK &&
                 memcmp(&start, &before->content, sizeof start) == 0;
    pk_buffer_free(&now);
    return grown;
}

bool pk_is_output(const pk_outputs *self, size_t number) {
    for (size_t i = 0; i < PK_LENGTH(&self->files, file); i++) {
        const file *before = &PK_ITEMS(&self->files, const file)[i];
        if (before->number == number) {
            return !before->read || has_only_grown(before);
        }
    }
    return true;
}

void pk_outputs_free(pk_outputs *self) {
    for (size_t i = 0; i < PK_LENGTH(&self->files, file); i++) {
        free(PK_ITEMS(&self->files, file)[i].path);
    }
    pk_buffer_free(&self->files);
    if (self->begun && self->events >= 0) {
        close(self->events);
    }
}
