#include "model/safetensors.h"

#include "json/parse.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LARGEST_HEADER = 100000000 }; /* the format's own limit */

static const char *const dtypes[][2] = {
    {"F32", "float32"},
    {"BF16", "bfloat16"},
    {"F16", "float16"},
    {"F64", "float64"},
    {"BOOL", "bool"},
    {"I8", "int8"},
    {"I16", "int16"},
    {"I32", "int32"},
    {"I64", "int64"},
    {"U8", "uint8"},
    {"U16", "uint16"},
    {"U32", "uint32"},
    {"U64", "uint64"},
    {"C64", "complex64"},
    {"F8_E4M3", "float8_e4m3fn"},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz"},
    {"F8_E5M2", "float8_e5m2"},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz"},
    {"F8_E8M0", "float8_e8m0fnu"},
    {"F4", "float4_e2m1fn_x2"},
};

/* What is most often mistaken for a safetensors file. */
static const char *const impostors[][2] = {
    {"PK\3\4", "a zip archive, such as torch.save writes"},
    {"version ", "a Git LFS pointer: fetch the file itself"},
    {"GGUF", "a GGUF file"},
    {"{", "JSON: name the .safetensors files, or an index whose name ends in .json"},
};

plankey_status pk_safetensors_header_size(const uint8_t prefix[PK_SAFETENSORS_PREFIX],
                                          size_t *out) {
    uint64_t size = 0;
    for (size_t i = PK_SAFETENSORS_PREFIX; i--;) {
        size = size << 8 | prefix[i];
    }
    if (size <= LARGEST_HEADER) {
        *out = (size_t)size;
        return PLANKEY_OK;
    }
    for (size_t i = 0; i < PK_COUNT(impostors); i++) {
        if (memcmp(prefix, impostors[i][0], strlen(impostors[i][0])) == 0) {
            return pk_invalid(NULL, "not a safetensors file; it looks like %s", impostors[i][1]);
        }
    }
    return pk_invalid(
        NULL, "not a safetensors file: a header of %" PRIu64 " bytes is over the limit of 100 MB",
        size);
}

static bool read_counts(const json_t *array, size_t most, int64_t *out) {
    bool ok = json_is_array(array) && json_array_size(array) <= most;
    for (size_t i = 0; ok && i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        out[i] = json_integer_value(item);
        ok = json_is_integer(item) && out[i] >= 0;
    }
    return ok;
}

plankey_status pk_safetensor_layout(const pk_safetensor *tensor, pk_layout *out) {
    int64_t shape[PLANKEY_TENSOR_MAX_DIMS] = {0};
    const json_t *sizes = json_object_get(tensor->fields, "shape");
    const json_t *named = json_object_get(tensor->fields, "dtype");
    const char *dtype = json_string_value(named);
    size_t ndim = json_array_size(sizes);
    size_t kind = 0;
    if (!dtype || strlen(dtype) != json_string_length(named)) {
        return pk_invalid(PK_FIELD(NULL, "dtype"), "expected a string, without NUL");
    }
    while (kind < PK_COUNT(dtypes) && strcmp(dtype, dtypes[kind][0]) != 0) {
        kind++;
    }
    if (kind == PK_COUNT(dtypes)) {
        return pk_invalid(PK_FIELD(NULL, "dtype"), "\"%.80s\" is not supported", dtype);
    }
    if (!read_counts(sizes, PLANKEY_TENSOR_MAX_DIMS, shape)) {
        return pk_invalid(PK_FIELD(NULL, "shape"), "expected up to %d integers, none negative",
                          PLANKEY_TENSOR_MAX_DIMS);
    }
    /* The file counts 4-bit floats, and PyTorch counts pairs of them. */
    if (strcmp(dtype, "F4") == 0) {
        if (!ndim || shape[ndim - 1] % 2) {
            return pk_invalid(PK_FIELD(NULL, "shape"),
                              "the last size of an F4 tensor must be even");
        }
        shape[ndim - 1] /= 2;
    }
    return pk_layout_init(out, pk_span_of(dtypes[kind][1]), ndim, shape);
}

static plankey_status read_tensor(pk_safetensor *tensor) {
    int64_t ends[2] = {0};
    pk_layout layout;
    const json_t *offsets = json_object_get(tensor->fields, "data_offsets");
    if (!json_is_object(tensor->fields)) {
        return pk_invalid(NULL, "expected an object with dtype, shape and data_offsets");
    }
    PK_TRY(pk_safetensor_layout(tensor, &layout));
    if (json_array_size(offsets) != 2 || !read_counts(offsets, 2, ends) || ends[1] < ends[0]) {
        return pk_invalid(PK_FIELD(NULL, "data_offsets"), "expected [start, end]");
    }
    tensor->start = (uint64_t)ends[0];
    tensor->end = (uint64_t)ends[1];
    if (tensor->end - tensor->start != layout.bytes) {
        return pk_invalid(
            NULL, "its dtype and shape take %" PRIu64 " bytes, but its data_offsets span %" PRIu64,
            layout.bytes, tensor->end - tensor->start);
    }
    return PLANKEY_OK;
}

static int by_place(const void *first, const void *second) {
    const pk_safetensor *a = first;
    const pk_safetensor *b = second;
    if (a->start != b->start) {
        return a->start < b->start ? -1 : 1;
    }
    return a->end != b->end ? (a->end > b->end) - (a->end < b->end) : strcmp(a->name, b->name);
}

static plankey_status order_tensors(pk_safetensors *header) {
    pk_safetensor *tensors = PK_ITEMS(&header->tensors, pk_safetensor);
    size_t count = PK_LENGTH(&header->tensors, pk_safetensor);
    pk_buffer_sort(&header->tensors, sizeof *tensors, by_place);
    for (size_t i = 0; i < count; i++) {
        const pk_path *path = PK_FIELD(NULL, tensors[i].name);
        if (tensors[i].start < header->data_size) {
            return pk_invalid(path, "its data overlaps that of \"%.200s\"", tensors[i - 1].name);
        }
        if (tensors[i].start > header->data_size) {
            return pk_invalid(path, "the %" PRIu64 " bytes before its data belong to no tensor",
                              tensors[i].start - header->data_size);
        }
        header->data_size = tensors[i].end;
    }
    return PLANKEY_OK;
}

plankey_status pk_safetensors_parse(pk_safetensors *header, pk_span json) {
    json_error_t error;
    const char *name = NULL;
    json_t *fields = NULL;
    *header = (pk_safetensors){0};
    PK_TRY(pk_json_check_memory(json));
    /* Metadata may hold NUL. Jansson still refuses it in a name. */
    header->json =
        json_loadb(json.data, json.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!header->json && error.text[0]) {
        return pk_invalid_at_byte(PK_SAFETENSORS_PREFIX + (size_t)error.position,
                                  "the header is not valid JSON: %s", error.text);
    }
    if (!header->json) {
        return pk_no_memory();
    }
    if (!json_is_object(header->json)) {
        return pk_invalid(NULL, "the header is not a JSON object");
    }
    json_object_foreach(header->json, name, fields) {
        pk_safetensor tensor = {name, fields, 0, 0};
        if (strcmp(name, "__metadata__") == 0) {
            continue;
        }
        plankey_status status = read_tensor(&tensor);
        if (status != PLANKEY_OK) {
            pk_error_nest(PK_FIELD(NULL, name));
            return status;
        }
        pk_buffer_append(&header->tensors, &tensor, sizeof tensor);
    }
    PK_TRY(pk_buffer_status(&header->tensors));
    return order_tensors(header);
}

void pk_safetensors_free(pk_safetensors *header) {
    json_decref(header->json);
    pk_buffer_free(&header->tensors);
    *header = (pk_safetensors){0};
}
