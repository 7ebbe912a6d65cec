/* A model as it is published: a safetensors file, several, an index or a folder. */
#ifndef PK_MODEL_MODEL_H
#define PK_MODEL_MODEL_H

#include "model/reader.h"

typedef struct pk_model_request {
    char *const *operands;
    size_t count;
    pk_buffer *note; /* gets a warning that is safe to print, if there is one */
    pk_model_watch *watch;
} pk_model_request;

/* As plankey_fingerprint_finish. The headers of all regular files are checked before their data is
 * read. */
plankey_status pk_model_fingerprint(const pk_model_request *request, char hex[PLANKEY_HEX_SIZE],
                                    plankey_bytes **tensors);

/* The canonical map from each name to [dtype, shape, its file's path as bytes, offset]. */
plankey_status pk_model_list(const pk_model_request *request, plankey_bytes **out);

#endif
