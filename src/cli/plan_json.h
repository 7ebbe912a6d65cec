/* A plan as JSON, with a line for each table. */
#ifndef PK_CLI_PLAN_JSON_H
#define PK_CLI_PLAN_JSON_H

#include "diff/render.h"

#include "plan/plan.h"

void pk_plan_json(pk_buffer *out, const plankey_plan *plan, pk_notation notation);

/* Appends `prefix` and {"hbm":...,"ddr":...,"ssd":...}. */
void pk_memory_json(pk_buffer *out, const char *prefix, const plankey_memory *memory);

/* Appends `prefix`, and then the amounts as an object. */
void pk_amounts_json(pk_buffer *out, const char *prefix, const pk_amounts *amounts);

#endif
