/* A plan as JSON, with a line for each table. */
#ifndef PK_CLI_PLAN_JSON_H
#define PK_CLI_PLAN_JSON_H

#include "diff/render.h"

#include "plan/plan.h"

#define PK_TAGGED_FIELD "\"" PK_NOTATION_FIELD "\":\"" PK_TAGGED_NOTATION "\""

/* It reads back as the same plan. If `notation` needs tags for that, the text says that it has
 * them, since in any other plan file {"$set": [1]} is a map. */
void pk_plan_json(pk_buffer *out, const plankey_plan *plan, pk_notation notation);

/* The two halves of that, for a file that has more fields than a plan's. */
bool pk_plan_needs_tags(pk_buffer *out, const plankey_plan *plan, pk_notation notation);
void pk_plan_json_fields(pk_buffer *out, const plankey_plan *plan, pk_notation notation);

/* Appends `prefix` and {"hbm":...,"ddr":...,"ssd":...}. */
void pk_memory_json(pk_buffer *out, const char *prefix, const plankey_memory *memory);

/* Appends `prefix`, and then the amounts as an object. */
void pk_amounts_json(pk_buffer *out, const char *prefix, const pk_amounts *amounts);

#endif
