/* What `plankey diff` needs to compare two models. */
#ifndef PK_CLI_FINGERPRINT_H
#define PK_CLI_FINGERPRINT_H

#include "cli/command.h"

/* Whether either operand is a safetensors file, an index or a folder, and --value is not given. */
bool pk_cli_names_model(const pk_cli *cli);

bool pk_is_saved_fingerprint(pk_span value);

/* Prints each tensor that differs between the operands, each a model or a saved fingerprint. `a`
 * and `b` are the values of saved ones that have been read, and otherwise empty, for it to fill. */
plankey_status pk_cli_diff_models(pk_cli *cli, pk_buffer *a, pk_buffer *b);

#endif
