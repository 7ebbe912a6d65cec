/* Reading users' files: JSON or msgpack in, msgpack out. */
#ifndef PK_CLI_INPUT_H
#define PK_CLI_INPUT_H

#include "cli/command.h"
#include "cli/pin.h"

/* If `status` is a failure, puts the file's name in front of the error. Returns `status`. */
plankey_status pk_in_file(const char *path, plankey_status status);

/* The error for input whose reading failed with this errno value. */
plankey_status pk_read_failure(int code);

/* Reads a file, or standard input for "-", as one msgpack value that need not be canonical. */
plankey_status pk_read_value(pk_cli *cli, const char *path, pk_buffer *out);
plankey_status pk_read_context(pk_cli *cli, const char *path, plankey_context **out);

/* Takes a pin too. `context` may be NULL, and only makes an error more exact. Free *out even if
 * this fails. */
plankey_status pk_read_plan(pk_cli *cli, const char *path, const plankey_context *context,
                            plankey_plan **out);

/* The key that an operand names: by itself, by a prefix, or as a context. Opens cli->cache. */
plankey_status pk_read_key(pk_cli *cli, const char *operand, plankey_key *out);

/* The same, but a plan's or a pin's file is read into the empty `pin` instead, with no cache. Free
 * it even if this fails. */
plankey_status pk_read_key_or_plan(pk_cli *cli, const char *operand, plankey_key *key, pk_pin *pin);

/* Like pk_read_value, for bytes in memory, which it replaces. Their first byte tells the format. */
plankey_status pk_read_contents(pk_buffer *data);

#endif
