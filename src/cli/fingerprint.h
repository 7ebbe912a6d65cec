/* What `plankey diff` needs to compare two models. */
#ifndef PK_CLI_FINGERPRINT_H
#define PK_CLI_FINGERPRINT_H

#include "cli/command.h"

#include <plankey/diff.h>

/* Whether either operand is a safetensors file, an index or a folder, and --value is not given. */
bool pk_cli_names_model(const pk_cli *cli);

/* One change for each tensor that differs. The other operand may be a saved fingerprint. */
plankey_status pk_cli_diff_models(pk_cli *cli, plankey_diff **out);

#endif
