/* Finds the safetensors files that paths stand for, and checks that they make a whole model. */
#ifndef PK_MODEL_FILES_H
#define PK_MODEL_FILES_H

#include "base/error.h"

#include <jansson.h>

/* Zero is empty. Its strings are paths, so they need not be UTF-8. */
typedef struct pk_model_files {
    json_t *paths;  /* an array */
    json_t *listed; /* from each tensor that an index lists to the path of its file */
} pk_model_files;

/* Each operand is a file, "-", an index or a folder. Appends to `note`, safe to print, what a
 * folder holds beside the model. Free `out` whether or not it succeeds. */
plankey_status pk_model_files_find(char *const *operands, size_t count, pk_buffer *note,
                                   pk_model_files *out);
void pk_model_files_free(pk_model_files *files);

/* Whether the path is a folder, is named as an index or a safetensors file, or starts as one. */
bool pk_is_model(const char *path);

#endif
