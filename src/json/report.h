/* All the JSON that plankey writes. It is built with the library's writer, and printed from that.
 */
#ifndef PK_JSON_REPORT_H
#define PK_JSON_REPORT_H

#include "canon/writer.h"
#include "diff/render.h"

#include <plankey/diff.h>
#include <plankey/key.h>

/* An empty writer whose maps keep their fields in the order of writing. */
#define PK_REPORT_WRITER ((plankey_writer){.keeps_order = true})

/* Opens a map or array, by calling `open`, that is printed with a line for each member. */
void pk_report_begin_lines(plankey_writer *json, void (*open)(plankey_writer *));
void pk_report_end_lines(plankey_writer *json);

/* Writes a user's value, as `notation` has it. Its depth does not add to the report's. */
void pk_report_value(plankey_writer *json, const msgpack_object *value, pk_notation notation);
void pk_report_encoded(plankey_writer *json, pk_span value, pk_notation notation);

/* Writes a finite number, with the digits of binary32. */
void pk_report_single(plankey_writer *json, double number);

/* Each of these writes one field of the map that is open. */

/* Text whose data is NULL is null. Bytes that are not UTF-8 become U+FFFD. */
void pk_report_text(plankey_writer *json, const char *name, pk_span text);

/* In hex; null for NULL. */
void pk_report_key(plankey_writer *json, const char *name, const plankey_key *key);
void pk_report_count(plankey_writer *json, const char *name, uint64_t count);
void pk_report_float(plankey_writer *json, const char *name, double number);
void pk_report_bool(plankey_writer *json, const char *name, bool value);

/* Opens an array with a line for each item, which pk_report_end_lines closes. */
void pk_report_rows(plankey_writer *json, const char *name);

/* The fields "hbm", "ddr" and "ssd"; in a map of their own, unless `name` is NULL. */
void pk_report_memory(plankey_writer *json, const char *name, const plankey_memory *memory);

/* The field "changes". `diff` may be NULL. */
void pk_report_changes(plankey_writer *json, const plankey_diff *diff);

/* Appends the writer's value as JSON, and a line end. A writer that holds no finished value adds
 * nothing, and that is an error only if a write has failed. */
plankey_status pk_report_print(pk_buffer *out, const plankey_writer *json);

#endif
