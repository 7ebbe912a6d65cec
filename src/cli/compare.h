/* What the kinds of `plankey diff` share. */
#ifndef PK_CLI_COMPARE_H
#define PK_CLI_COMPARE_H

#include "cli/command.h"

#include <plankey/diff.h>
#include <plankey/plan.h>

/* Appends the field "changes", and ends the object that it is in. `diff` may be NULL. */
void pk_changes_json(pk_buffer *out, const plankey_diff *diff);

/* Reports what differs between two plans, and sets cli->negative if anything does. */
plankey_status pk_print_plan_diff(pk_cli *cli, const plankey_plan *a, const plankey_plan *b);

#endif
