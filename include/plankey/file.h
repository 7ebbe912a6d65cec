/* Files of contexts and plans, as the command reads and prints them.
 *
 * A file is JSON or msgpack: by its ending, .json, .msgpack or .mpk, and else by its first byte.
 * The path "-" is standard input or output. A file that cannot be read or written is
 * PLANKEY_INVALID, with its name, the place and the cause. So is JSON in a library that was built
 * without Jansson.
 */
#ifndef PLANKEY_FILE_H
#define PLANKEY_FILE_H

#include <plankey/plan.h>

/* Sets *out to the context in a file. */
PLANKEY_API plankey_status plankey_context_read(const char *path, plankey_context **out);

/* Sets *out to the plan in a file, which may be a pin. */
PLANKEY_API plankey_status plankey_plan_read(const char *path, plankey_plan **out);

/* Writes a plan, as JSON unless the ending asks for msgpack. It makes missing folders, and replaces
 * an earlier file whole or not at all. */
PLANKEY_API plankey_status plankey_plan_write(const plankey_plan *plan, const char *path);

#endif
