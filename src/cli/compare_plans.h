/* plankey diff, of two plans. */
#ifndef PK_CLI_COMPARE_PLANS_H
#define PK_CLI_COMPARE_PLANS_H

#include "cli/command.h"

#include <plankey/plan.h>

/* Reports what differs between two plans, and sets cli->negative if anything does. */
plankey_status pk_print_plan_diff(pk_cli *cli, const plankey_plan *a, const plankey_plan *b);

#endif
