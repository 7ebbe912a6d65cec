#include "tensor/layout.h"

#include <inttypes.h>

static const pk_dtype dtypes[] = {
    {"float32", 4},        {"bfloat16", 2},
    {"float16", 2},        {"float64", 8},
    {"bool", 1},           {"int8", 1},
    {"int16", 2},          {"int32", 4},
    {"int64", 8},          {"uint8", 1},
    {"uint16", 2},         {"uint32", 4},
    {"uint64", 8},         {"complex32", 4},
    {"complex64", 8},      {"complex128", 16},
    {"float8_e4m3fn", 1},  {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1}, {"float4_e2m1fn_x2", 1},
    {"bcomplex32", 4},     {"bits16", 2},
    {"bits8", 1},          {"bits1x8", 1},
    {"bits2x4", 1},        {"bits4x2", 1},
    {"int1", 1},           {"int2", 1},
    {"int3", 1},           {"int4", 1},
    {"int5", 1},           {"int6", 1},
    {"int7", 1},           {"uint1", 1},
    {"uint2", 1},          {"uint3", 1},
    {"uint4", 1},          {"uint5", 1},
    {"uint6", 1},          {"uint7", 1},
};

static plankey_status find_dtype(pk_span name, const pk_dtype **out) {
    for (size_t i = 0; i < PK_COUNT(dtypes); i++) {
        if (pk_span_equal(name, pk_span_of(dtypes[i].name))) {
            *out = &dtypes[i];
            return PLANKEY_OK;
        }
    }
    if (!name.data) {
        return pk_invalid(NULL, "the dtype is NULL");
    }
    return pk_invalid(NULL, "the dtype \"%.*s\" is not supported", PK_SPAN_ARGS(name));
}

plankey_status pk_layout_init(pk_layout *layout, pk_span dtype, size_t ndim, const int64_t *shape) {
    PK_TRY(find_dtype(dtype, &layout->dtype));
    if (ndim > PLANKEY_TENSOR_MAX_DIMS) {
        return pk_invalid(NULL, "%zu dimensions is over the limit of %d", ndim,
                          PLANKEY_TENSOR_MAX_DIMS);
    }
    if (ndim && !shape) {
        return pk_invalid(NULL, "the shape is NULL");
    }
    int64_t bytes = (int64_t)layout->dtype->size;
    bool empty = false;
    for (size_t i = 0; i < ndim; i++) {
        if (shape[i] < 0) {
            return pk_invalid(NULL, "dimension %zu has the size %" PRId64, i, shape[i]);
        }
        if (shape[i] && __builtin_mul_overflow(bytes, shape[i], &bytes)) {
            return pk_invalid(NULL, "the shape is over the limit of 2^63 bytes");
        }
        empty |= shape[i] == 0;
        layout->shape[i] = shape[i];
    }
    layout->ndim = ndim;
    layout->bytes = empty ? 0 : (uint64_t)bytes;
    return PLANKEY_OK;
}

void pk_layout_strides(const pk_layout *layout, int64_t *strides) {
    int64_t stride = (int64_t)layout->dtype->size;
    for (size_t i = layout->ndim; i--;) {
        strides[i] = stride;
        stride *= layout->shape[i];
    }
}

plankey_status pk_view_init(pk_view *view, const plankey_tensor *tensor) {
    plankey_tensor given;
    pk_layout *layout = &view->layout;
    PK_TRY(pk_sized_copy(&given, sizeof given, tensor, "plankey_tensor"));
    PK_TRY(pk_layout_init(layout, pk_span_of(given.dtype), given.ndim, given.shape));
    if (layout->bytes && !given.data) {
        return pk_invalid(NULL, "the data is NULL");
    }
    pk_layout_strides(layout, view->strides);
    for (size_t i = 0; given.strides && i < layout->ndim; i++) {
        view->strides[i] = given.strides[i];
    }
    view->data = given.data;
    return PLANKEY_OK;
}
