/* Dtypes and shapes, and the checks that make a caller's description of a tensor safe to use. */
#ifndef PK_TENSOR_LAYOUT_H
#define PK_TENSOR_LAYOUT_H

#include "base/error.h"

#include <plankey/tensor.h>

/* Each dtype has one address, so that they compare as pointers. */
typedef struct pk_dtype {
    const char *name;
    size_t size; /* of an element */
} pk_dtype;

/* A dtype and a shape. Its sizes other than 0 multiply to under 2^63 bytes. */
typedef struct pk_layout {
    const pk_dtype *dtype;
    size_t ndim;
    int64_t shape[PLANKEY_TENSOR_MAX_DIMS];
    uint64_t bytes;
} pk_layout;

plankey_status pk_layout_init(pk_layout *layout, pk_span dtype, size_t ndim, const int64_t *shape);

/* The strides of the row-major form, in bytes. */
void pk_layout_strides(const pk_layout *layout, int64_t *strides);

/* A checked plankey_tensor, whose strides are always set. */
typedef struct pk_view {
    pk_layout layout;
    int64_t strides[PLANKEY_TENSOR_MAX_DIMS];
    const uint8_t *data;
} pk_view;

plankey_status pk_view_init(pk_view *view, const plankey_tensor *tensor);

#endif
