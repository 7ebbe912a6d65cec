/* The command, for the two programs that run it: the executable and the Python package. */
#ifndef PK_CLI_CLI_H
#define PK_CLI_CLI_H

#include "store/open.h"

/* Returns the exit status. `opener`, which may be NULL, opens URLs that the library cannot. */
int pk_cli_main(int argc, char **argv, const pk_store_opener *opener);

#endif
