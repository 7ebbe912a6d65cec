/* The conditions of `plankey run`: the command's arguments, and the files that they name. */
#ifndef PK_CLI_COMMAND_LINE_H
#define PK_CLI_COMMAND_LINE_H

#include "base/error.h"
#include "cli/outputs.h"

#include <plankey/conditions.h>

#include <sys/stat.h>

/* Set the first two, and zero the rest. */
typedef struct pk_command_line {
    char **argv;         /* NULL if the command does not count */
    const char *context; /* the path of its file, or "-" */

    struct stat context_info; /* as it was before it was read; all zeros unless it is a file */
    plankey_key context_digest;
    pk_buffer before; /* plankey_key: each argument's digest before the command ran */
    pk_outputs outputs;
    pk_error unseen; /* why one of them has none */
} pk_command_line;

/* Each of these notes what must not change: before the context is read, and before the command
 * runs. */
void pk_command_line_begin(pk_command_line *self);
plankey_status pk_command_line_before_run(pk_command_line *self);

/* The callbacks `condition` and `record` of the call's options. */
plankey_status pk_command_line_condition(const pk_command_line *self, const char *name,
                                         plankey_key *digest);
plankey_status pk_command_line_record(pk_command_line *self, plankey_conditions *out);

void pk_command_line_free(pk_command_line *self);

#endif
