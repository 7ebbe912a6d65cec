/* Running the user's planner. */
#ifndef PK_CLI_SPAWN_H
#define PK_CLI_SPAWN_H

#include "base/buffer.h"

/* Runs `argv` with no shell, and gives the value that it prints, as msgpack. It is an error unless
 * the program exits with 0. */
plankey_status pk_spawn_for_value(char **argv, pk_buffer *out);

#endif
