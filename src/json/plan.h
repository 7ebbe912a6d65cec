/* A plan as JSON, with a line for each table. */
#ifndef PK_JSON_PLAN_H
#define PK_JSON_PLAN_H

#include "context/amounts.h"
#include "json/report.h"

#include <plankey/plan.h>

/* Writes a map that reads back as the same plan. If `notation` needs tags for that, the map says
 * that it has them, since in any other plan file {"$set": [1]} is a map. */
void pk_plan_json(plankey_writer *json, const plankey_plan *plan, pk_notation notation);

/* The steps of that, for a file that has more fields than a plan's. The first writes the field
 * "notation" if the plan or the encoded value `more` needs tags, and returns the notation to go on
 * in.
 */
pk_notation pk_choose_notation(plankey_writer *json, const plankey_plan *plan, pk_span more,
                               pk_notation notation);
void pk_plan_json_fields(plankey_writer *json, const plankey_plan *plan, pk_notation notation);

/* Writes one field, whose value is the map of these amounts. */
void pk_amounts_json(plankey_writer *json, const char *name, const pk_amounts *amounts,
                     pk_notation notation);

#endif
