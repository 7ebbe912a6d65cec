/* Telling a command's outputs from inputs that someone edits while it runs. A file is an output if
 * it is new, has only grown at its end, or was not read meanwhile. */
#ifndef PK_CLI_OUTPUTS_H
#define PK_CLI_OUTPUTS_H

#include "base/buffer.h"

#include <plankey/key.h>

/* A regular file that the command names, as it was before the run. */
typedef struct pk_named_file {
    size_t number; /* of the caller's choosing */
    char *path;
    size_t size;
    plankey_key content;
    char *real_path;
    int watch;
    bool read; /* or may have been */
} pk_named_file;

/* All zeros watches nothing. */
typedef struct pk_outputs {
    bool begun;
    int events;      /* an inotify descriptor, or -1 */
    pk_buffer files; /* pk_named_file */
} pk_outputs;

void pk_outputs_add(pk_outputs *self, size_t number, const char *path, const plankey_key *content);

/* The two ends of the run. The caller itself reads none of the files in between. */
plankey_status pk_outputs_begin(pk_outputs *self);
void pk_outputs_end(pk_outputs *self);

/* For a file that has changed: PLANKEY_UNFIT unless it is an output. */
plankey_status pk_require_output(const pk_named_file *file);
void pk_outputs_free(pk_outputs *self);

#endif
