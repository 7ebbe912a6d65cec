/* The header of a safetensors file: 8 bytes of length, then JSON that places each tensor. */
#ifndef PK_MODEL_SAFETENSORS_H
#define PK_MODEL_SAFETENSORS_H

#include "tensor/layout.h"

#include <jansson.h>

enum { PK_SAFETENSORS_PREFIX = 8 };

typedef struct pk_safetensor {
    const char *name;
    const json_t *fields;
    uint64_t start; /* in the data, which follows the header */
    uint64_t end;
} pk_safetensor;

/* Zero is an empty header. */
typedef struct pk_safetensors {
    json_t *json;
    pk_buffer tensors; /* pk_safetensor, in the order of their data, which has no holes */
    uint64_t data_size;
} pk_safetensors;

/* The size of the JSON, from the start of the file. */
plankey_status pk_safetensors_header_size(const uint8_t prefix[PK_SAFETENSORS_PREFIX], size_t *out);

/* Checks all that the JSON says. Free `header` whether or not it succeeds. */
plankey_status pk_safetensors_parse(pk_safetensors *header, pk_span json);
void pk_safetensors_free(pk_safetensors *header);

/* A tensor's dtype and shape, as PyTorch loads it. */
plankey_status pk_safetensor_layout(const pk_safetensor *tensor, pk_layout *out);

#endif
