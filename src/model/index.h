/* The index of a model in several files: JSON whose `weight_map` names each tensor's file. */
#ifndef PK_MODEL_INDEX_H
#define PK_MODEL_INDEX_H

#include "base/error.h"

#include <jansson.h>

/* Adds to the object `weight_map` each tensor's file, as a path from the index's folder that stays
 * within it. `index` is canonical msgpack. */
plankey_status pk_model_index_parse(pk_span index, json_t *weight_map);

/* The same for a JSON file, which an error names. */
plankey_status pk_model_index_read(const char *path, json_t *weight_map);

#endif
