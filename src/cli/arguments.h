/* The command line: options in any place, and operands. */
#ifndef PK_CLI_ARGUMENTS_H
#define PK_CLI_ARGUMENTS_H

#include "cli/command.h"

typedef struct pk_option_info {
    const char *name;
    const char *argument; /* NULL for a flag */
    const char *help;
} pk_option_info;

extern const pk_option_info pk_option_table[PK_OPTIONS];

/* Fills the options, and the operands, for which cli->operands has room for `argc` + 1. */
plankey_status pk_parse_arguments(pk_cli *cli, int argc, char **argv);

/* Each leaves *out alone if the option is absent. */
plankey_status pk_option_size(const pk_cli *cli, pk_option option, uint64_t *out);
plankey_status pk_option_seconds(const pk_cli *cli, pk_option option, double *out);

#endif
