/* Finds the safetensors files that paths stand for, and checks that they make a whole model. */
#ifndef PK_MODEL_FILES_H
#define PK_MODEL_FILES_H

#include "base/error.h"

#include <jansson.h>

/* Zero is empty. Its strings are paths, so they need not be UTF-8. */
typedef struct pk_model_files {
    json_t *paths;  /* an array */
    json_t *listed; /* from each tensor that an index lists to the path of its file */
    bool guessed;   /* they are all that a folder holds, with no index to vouch for them */
} pk_model_files;

/* Each operand is a file, "-", an index or a folder. Appends to `note`, safe to print, what a
 * folder holds beside the model. Free `out` whether or not it succeeds. */
plankey_status pk_model_files_find(char *const *operands, size_t count, pk_buffer *note,
                                   pk_model_files *out);
void pk_model_files_free(pk_model_files *files);

/* Whether the file's name is numbered, as in model-2-of-3.safetensors. */
bool pk_is_numbered(const char *path);

/* The error for two files of one folder, each of which is or starts a whole model. */
plankey_status pk_two_models(const char *first, const char *second);

/* Whether the path is a folder, is named as an index or a safetensors file, or starts as one. */
bool pk_is_model(const char *path);

#endif
