/* What the command's operands name: files, standard input and keys. */
#ifndef PK_CLI_INPUT_H
#define PK_CLI_INPUT_H

#include "cli/command.h"
#include "pin/pin.h"
#include "json/file.h"

/* Reads a file, or standard input for "-", as one msgpack value that need not be canonical. */
plankey_status pk_read_value(pk_cli *cli, const char *path, pk_buffer *out);
plankey_status pk_read_context(pk_cli *cli, const char *path, plankey_context **out);

/* Takes a pin too. `context` may be NULL, and only makes an error more exact. */
plankey_status pk_read_plan(pk_cli *cli, const char *path, const plankey_context *context,
                            plankey_plan **out);

/* The key that an operand names: by itself, by a prefix, or as a context. Opens cli->cache. */
plankey_status pk_read_key(pk_cli *cli, const char *operand, plankey_key *out);

/* The same, but a plan's or a pin's file is read into the empty `pin` instead, with no cache. Free
 * it even if this fails. */
plankey_status pk_read_key_or_plan(pk_cli *cli, const char *operand, plankey_key *key,
                                   plankey_pin *pin);

#endif
