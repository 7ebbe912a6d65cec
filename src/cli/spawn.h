/* Running the user's planner. */
#ifndef PK_CLI_SPAWN_H
#define PK_CLI_SPAWN_H

#include "base/buffer.h"

/* Runs `argv` with no shell, and gives the value that it prints, as msgpack. It is an error unless
 * the program exits with 0. It returns when the program exits, whatever its children still do.
 *
 * SIGTERM, SIGHUP and SIGINT are passed on to the program. Once that has ended, the call fails with
 * PLANKEY_INTERRUPTED, so that the caller can release its lease. */
plankey_status pk_spawn_for_value(char **argv, pk_buffer *out);

/* Ends this process by the signal that was passed on, if there was one. */
void pk_spawn_raise_deferred(void);

#endif
