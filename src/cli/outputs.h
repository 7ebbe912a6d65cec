/* Telling a command's outputs from inputs that someone edits while it runs. A file is an output if
 * it is new, has only grown at its end, or was not read meanwhile. */
#ifndef PK_CLI_OUTPUTS_H
#define PK_CLI_OUTPUTS_H

#include "base/buffer.h"

#include <plankey/key.h>

/* All zeros watches nothing. */
typedef struct pk_outputs {
    bool begun;
    int events;      /* an inotify descriptor, or -1 */
    pk_buffer files; /* what each was like before the run */
} pk_outputs;

/* Notes a regular file, and the SHA-256 of its content, under a number of the caller's. */
void pk_outputs_add(pk_outputs *self, size_t number, const char *path, const plankey_key *content);

/* The two ends of the run. The caller itself reads none of the files in between. */
plankey_status pk_outputs_begin(pk_outputs *self);
void pk_outputs_end(pk_outputs *self);

/* For a file that has changed. */
bool pk_is_output(const pk_outputs *self, size_t number);
void pk_outputs_free(pk_outputs *self);

#endif
