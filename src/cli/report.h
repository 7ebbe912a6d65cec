/* Reports for --json. A subcommand writes one value into cli->json, which is printed at its end. */
#ifndef PK_CLI_REPORT_H
#define PK_CLI_REPORT_H

#include "canon/writer.h"

#include <plankey/diff.h>
#include <plankey/key.h>

/* Each of these writes one field of the map that is open. */

/* Text whose data is NULL is null. Bytes that are not UTF-8 become U+FFFD. */
void pk_report_text(plankey_writer *json, const char *name, pk_span text);

/* In hex; null for NULL. */
void pk_report_key(plankey_writer *json, const char *name, const plankey_key *key);
void pk_report_count(plankey_writer *json, const char *name, uint64_t count);
void pk_report_float(plankey_writer *json, const char *name, double number);
void pk_report_bool(plankey_writer *json, const char *name, bool value);

/* Opens an array, which plankey_write_end closes. */
void pk_report_array(plankey_writer *json, const char *name);

/* The field "changes". `diff` may be NULL. */
void pk_report_changes(plankey_writer *json, const plankey_diff *diff);

/* Appends the writer's value as JSON, and a line end. A writer that holds no finished value adds
 * nothing, and that is an error only if a write has failed. */
plankey_status pk_report_print(pk_buffer *out, const plankey_writer *json);

#endif
