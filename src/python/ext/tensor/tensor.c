/* plankey._tensor: digests of memory that plankey.torch describes. The stub has the signatures. */
#include "ext/core.h"

#include "base/text.h"
#include "ext/tensor/modules.h"
#include "key/hash.h"
#include "model/model.h"
#include "tensor/digest.h"
#include "tensor/fingerprint.h"
#include "tensor/renames.h"
#include "tensor/unsaved.h"

enum { READ_ONLY = 0x100 }; /* PyBUF_READ, which the stable ABI names only from Python 3.11 */

typedef struct numbers {
    size_t count;
    int64_t values[PLANKEY_TENSOR_MAX_DIMS];
} numbers;

/* For "O&". It counts, but leaves out, what is past the limit, for the library to refuse. */
static int to_numbers(PyObject *tuple, void *out) {
    numbers *read = out;
    Py_ssize_t count = PyTuple_Size(tuple);
    for (Py_ssize_t i = 0; i < count && i < PLANKEY_TENSOR_MAX_DIMS && !PyErr_Occurred(); i++) {
        read->values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    }
    read->count = (size_t)count;
    return !PyErr_Occurred();
}

static int to_address(PyObject *number, void *out) {
    *(void **)out = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

/* A tensor, and the memory for its shape and strides. */
typedef struct described {
    plankey_tensor tensor;
    numbers shape, strides;
} described;

/* Reads the tuple (dtype, shape, strides, address). */
static bool read_described(PyObject *tuple, described *out) {
    plankey_tensor *tensor = &out->tensor;
    *tensor = (plankey_tensor){
        .size = sizeof *tensor, .shape = out->shape.values, .strides = out->strides.values};
    bool ok = PyArg_ParseTuple(tuple, "sO&O&O&", &tensor->dtype, to_numbers, &out->shape,
                               to_numbers, &out->strides, to_address, &tensor->data);
    tensor->ndim = ok ? out->shape.count : 0;
    return ok;
}

/* Takes the finished value of a writer as bytes, and releases the writer. */
static PyObject *take_value(plankey_writer *writer) {
    PyObject *bytes = pk_py_writer_bytes(writer);
    pk_writer_release(writer);
    return bytes;
}

/* plankey._core.encode_array: the record that stands for an array. */
static PyObject *encode_array(PyObject *Py_UNUSED(module), PyObject *arguments) {
    described array;
    plankey_writer writer = {0};
    if (!read_described(arguments, &array)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    plankey_write_tensor(&writer, &array.tensor);
    PyEval_RestoreThread(thread);
    return take_value(&writer);
}

PyMethodDef pk_py_array_functions[] = {{"encode_array", encode_array, METH_VARARGS, NULL}, {0}};

typedef plankey_status visitor(PyObject *item, void *user);

static plankey_status for_each(PyObject *iterable, visitor *visit, void *user) {
    plankey_status status = PLANKEY_OK;
    PyObject *iterator = PyObject_GetIter(iterable);
    while (iterator && status == PLANKEY_OK && !PyErr_Occurred()) {
        PyObject *item = PyIter_Next(iterator);
        if (!item) {
            break;
        }
        status = visit(item, user);
        Py_DECREF(item);
    }
    Py_XDECREF(iterator);
    return PyErr_Occurred() ? pk_py_callback_failed() : status;
}

typedef struct consumer {
    pk_sink *sink;
    void *user;
    bool is_box; /* whose sum can be worked out in parts, side by side */
} consumer;

static plankey_status consume_piece(PyObject *piece, void *user) {
    const consumer *to = user;
    described given;
    pk_view view;
    if (PyBytes_Check(piece)) {
        size_t size = (size_t)PyBytes_Size(piece);
        to->sink(to->user, (pk_rows){(const uint8_t *)PyBytes_AsString(piece), size, 1, 0});
        return PLANKEY_OK;
    }
    if (!read_described(piece, &given)) {
        return pk_py_callback_failed();
    }
    PK_TRY(pk_view_init(&view, &given.tensor));
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status =
        to->is_box ? pk_box_add_view(to->user, &view) : pk_view_read(&view, to->sink, to->user);
    PyEval_RestoreThread(thread);
    return status;
}

static plankey_status consume(PyObject *pieces, pk_sink *sink, void *user) {
    return for_each(pieces, consume_piece, &(consumer){sink, user, false});
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *dtype = NULL;
    PyObject *pieces = NULL;
    numbers shape;
    pk_layout layout;
    pk_sha256 hash;
    uint8_t digest[PLANKEY_KEY_SIZE];
    if (!PyArg_ParseTuple(arguments, "sO&O", &dtype, to_numbers, &shape, &pieces) ||
        pk_py_check(pk_layout_init(&layout, pk_span_of(dtype), shape.count, shape.values)) < 0) {
        return NULL;
    }
    pk_sha256_begin(&hash);
    plankey_status consumed = consume(pieces, pk_sha256_sink, &hash);
    if (pk_py_check(pk_sha256_finish(&hash, digest)) < 0 || pk_py_check(consumed) < 0) {
        return NULL;
    }
    plankey_writer writer = {0};
    pk_write_hashed_tensor(&writer, &layout, digest);
    return take_value(&writer);
}

static PyObject *xxh128(PyObject *Py_UNUSED(module), PyObject *pieces) {
    XXH128_canonical_t digest;
    char hex[(2 * sizeof digest) + 1];
    XXH3_state_t *state = XXH3_createState();
    if (!state) {
        return PyErr_NoMemory();
    }
    XXH3_128bits_reset(state);
    plankey_status status = consume(pieces, pk_xxh128_sink, state);
    XXH128_canonicalFromHash(&digest, XXH3_128bits_digest(state));
    XXH3_freeState(state);
    pk_hex_encode(&digest, sizeof digest, hex);
    return pk_py_check(status) < 0 ? NULL : PyUnicode_FromString(hex);
}

/* Hands each row to a Python function. What that raises waits for pk_py_check. */
static void feed_rows(void *update, pk_rows rows) {
    pk_py_scope scope = pk_py_enter();
    for (size_t i = 0; i < rows.count && !PyErr_Occurred(); i++) {
        PyObject *view =
            PyMemoryView_FromMemory((char *)pk_row(&rows, i), (Py_ssize_t)rows.size, READ_ONLY);
        Py_XDECREF(view ? PyObject_CallFunctionObjArgs(update, view, NULL) : NULL);
        Py_XDECREF(view);
    }
    pk_py_leave(scope);
}

static PyObject *feed(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *pieces = NULL;
    PyObject *update = NULL;
    bool ok = PyArg_ParseTuple(arguments, "OO", &pieces, &update) &&
              pk_py_check(consume(pieces, feed_rows, update)) == 0;
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *same(PyObject *Py_UNUSED(module), PyObject *arguments) {
    void *a = NULL;
    void *b = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "O&O&n", to_address, &a, to_address, &b, &size)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    bool equal = memcmp(a, b, (size_t)size) == 0;
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(equal);
}

typedef struct box_arguments {
    PyObject *names; /* of all the tensors that are this memory */
    pk_span name;    /* the one in hand */
    const char *dtype;
    numbers shape, offset, size;
    PyObject *pieces;
} box_arguments;

static plankey_status sum_box(plankey_fingerprint *fingerprint, box_arguments *given) {
    pk_layout part;
    pk_box box;
    if (given->offset.count != given->shape.count || given->size.count != given->shape.count) {
        return pk_invalid(NULL, "a shard and its tensor differ in their number of dimensions");
    }
    PK_TRY(pk_layout_init(&part, pk_span_of(given->dtype), given->size.count, given->size.values));
    PK_TRY(pk_box_init(&box, &part, given->shape.values, given->offset.values));
    PK_TRY(for_each(given->pieces, consume_piece, &(consumer){pk_box_add, &box, true}));
    for (Py_ssize_t i = 0; i < PyList_Size(given->names); i++) {
        PK_TRY(pk_py_to_text(PyList_GetItem(given->names, i), &given->name)
                   ? pk_fingerprint_keep(fingerprint, given->name, fingerprint->rank, &box)
                   : pk_py_callback_failed());
    }
    return PLANKEY_OK;
}

static plankey_status add_box(PyObject *tuple, void *fingerprint) {
    box_arguments given;
    if (!PyArg_ParseTuple(tuple, "O!sO&O&O&O", &PyList_Type, &given.names, &given.dtype, to_numbers,
                          &given.shape, to_numbers, &given.offset, to_numbers, &given.size,
                          &given.pieces) ||
        !PyList_GetItem(given.names, 0) ||
        !pk_py_to_text(PyList_GetItem(given.names, 0), &given.name)) {
        return pk_py_callback_failed();
    }
    plankey_status status = sum_box(fingerprint, &given);
    if (status != PLANKEY_OK) {
        pk_error_nest(PK_SPAN_FIELD(NULL, given.name));
    }
    return status;
}

static PyObject *export_boxes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned rank = 0;
    PyObject *boxes = NULL;
    PyObject *result = NULL;
    plankey_fingerprint *fingerprint = NULL;
    plankey_bytes *part = NULL;
    if (PyArg_ParseTuple(arguments, "IO", &rank, &boxes) &&
        pk_py_check(plankey_fingerprint_new(rank, &fingerprint)) == 0 &&
        pk_py_check(for_each(boxes, add_box, fingerprint)) == 0 &&
        pk_py_check(plankey_fingerprint_export(fingerprint, &part)) == 0) {
        result = pk_py_from_bytes(pk_bytes_span(part));
    }
    plankey_bytes_free(part);
    plankey_fingerprint_free(fingerprint);
    return result;
}

static plankey_status merge_part(PyObject *part, void *fingerprint) {
    pk_span bytes;
    PyObject *owner = pk_py_borrow_bytes(part, &bytes);
    plankey_status status = owner ? plankey_fingerprint_merge(fingerprint, bytes.data, bytes.size)
                                  : pk_py_callback_failed();
    Py_XDECREF(owner);
    return status;
}

/* [diverged, tensors], in which `tensors` is nil if replicas have diverged. */
static PyObject *finish_merged(const plankey_fingerprint *fingerprint) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_writer outcome = {0};
    plankey_bytes *tensors = NULL;
    plankey_write_array(&outcome);
    plankey_write_array(&outcome);
    size_t empty = outcome.out.size;
    plankey_status status = pk_fingerprint_finish(fingerprint, hex, &tensors, &outcome);
    if (status == PLANKEY_INVALID && outcome.out.size > empty) {
        status = PLANKEY_OK;
    }
    plankey_write_end(&outcome);
    if (tensors) {
        pk_write_canonical(&outcome, pk_bytes_span(tensors));
    } else {
        plankey_write_nil(&outcome);
    }
    plankey_write_end(&outcome);
    PyObject *result = pk_py_check(status) < 0 ? NULL : pk_py_writer_bytes(&outcome);
    pk_writer_release(&outcome);
    plankey_bytes_free(tensors);
    return result;
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *parts) {
    PyObject *result = NULL;
    plankey_fingerprint *fingerprint = NULL;
    if (pk_py_check(plankey_fingerprint_new(0, &fingerprint)) == 0 &&
        pk_py_check(for_each(parts, merge_part, fingerprint)) == 0) {
        result = finish_merged(fingerprint);
    }
    plankey_fingerprint_free(fingerprint);
    return result;
}

static PyObject *digest(PyObject *Py_UNUSED(module), PyObject *tensors) {
    char hex[PLANKEY_HEX_SIZE];
    pk_span canonical;
    plankey_writer writer = {0};
    bool ok = pk_py_write(&writer, tensors) == 0 &&
              pk_py_check(pk_writer_span(&writer, &canonical)) == 0 &&
              pk_py_check(pk_fingerprint_digest(canonical, hex)) == 0;
    pk_writer_release(&writer);
    return ok ? PyUnicode_FromString(hex) : NULL;
}

static PyObject *renames(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pk_span a;
    pk_span b;
    pk_renames found = {0};
    plankey_writer writer = {0};
    PyObject *result = NULL;
    if (PyArg_ParseTuple(arguments, "O&O&", pk_py_to_bytes, &a, pk_py_to_bytes, &b) &&
        pk_py_check(pk_renames_find(a, b, &found)) == 0) {
        plankey_write_array(&writer);
        pk_write_span(&writer, pk_buffer_span(&found.text));
        for (size_t i = 0; i < PK_LENGTH(&found.names, pk_span); i++) {
            pk_write_span(&writer, PK_ITEMS(&found.names, pk_span)[i]);
        }
        plankey_write_end(&writer);
        result = pk_py_writer_bytes(&writer);
    }
    pk_writer_release(&writer);
    pk_renames_free(&found);
    return result;
}

static PyObject *comparable(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pk_span part;
    pk_span other;
    plankey_writer writer = {0};
    if (!PyArg_ParseTuple(arguments, "O&O&", pk_py_to_bytes, &part, pk_py_to_bytes, &other)) {
        return NULL;
    }
    pk_write_comparable(&writer, part, other);
    return take_value(&writer);
}

static PyObject *place(PyObject *Py_UNUSED(module), PyObject *name) {
    pk_buffer text = {0};
    PyObject *bytes = PyUnicode_AsEncodedString(name, "utf-8", "backslashreplace");
    if (!bytes) {
        return NULL;
    }
    pk_span field = {PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes)};
    pk_path_format(&text, PK_SPAN_FIELD(NULL, field));
    const char *formatted = pk_buffer_string(&text);
    PyObject *result = text.failed ? PyErr_NoMemory() : PyUnicode_FromString(formatted);
    pk_buffer_free(&text);
    Py_DECREF(bytes);
    return result;
}

static plankey_status check_signals(size_t Py_UNUSED(done), size_t Py_UNUSED(total)) {
    pk_py_scope scope = pk_py_enter();
    int failed = PyErr_CheckSignals();
    pk_py_leave(scope);
    return failed ? pk_py_callback_failed() : PLANKEY_OK;
}

static PyObject *read_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
    char *path = NULL;
    int summed = 0;
    plankey_bytes *tensors = NULL;
    pk_buffer note = {0};
    char hex[PLANKEY_HEX_SIZE];
    if (!PyArg_ParseTuple(arguments, "yp", &path, &summed)) {
        return NULL;
    }
    pk_model_request request = {&path, 1, &note, check_signals};
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status =
        summed ? pk_model_fingerprint(&request, hex, &tensors) : pk_model_list(&request, &tensors);
    PyEval_RestoreThread(thread);
    PyObject *found = pk_py_check(status) < 0 ? NULL : pk_py_decode(pk_bytes_span(tensors));
    PyObject *result = found ? Py_BuildValue("Ns", found, pk_buffer_string(&note)) : NULL;
    plankey_bytes_free(tensors);
    pk_buffer_free(&note);
    return result;
}

int pk_py_add_tensor(PyObject *submodule) {
    static PyMethodDef functions[] = {
        {"encode", encode, METH_VARARGS, NULL},
        {"xxh128", xxh128, METH_O, NULL},
        {"feed", feed, METH_VARARGS, NULL},
        {"export", export_boxes, METH_VARARGS, NULL},
        {"finish", finish, METH_O, NULL},
        {"digest", digest, METH_O, NULL},
        {"renames", renames, METH_VARARGS, NULL},
        {"comparable", comparable, METH_VARARGS, NULL},
        {"place", place, METH_O, NULL},
        {"alike", pk_py_alike, METH_VARARGS, NULL},
        {"same", same, METH_VARARGS, NULL},
        {"read_model", read_model, METH_VARARGS, NULL},
        {0},
    };
    if (PyModule_AddStringConstant(submodule, "FORMAT", PK_FINGERPRINT_FORMAT) < 0) {
        return -1;
    }
    return PyModule_AddFunctions(submodule, functions);
}
