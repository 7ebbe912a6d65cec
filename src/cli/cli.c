#include "cli/cli.h"

#include <stdio.h>

int pk_cli_main(int argc, char **argv, const pk_store_opener *opener) {
    (void)opener;
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        printf("plankey %s\n", plankey_version());
        return 0;
    }
    fputs("usage: plankey --version\n", stderr);
    return 2;
}
