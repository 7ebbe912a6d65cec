/* Encodes the record that stands for an array or tensor, from the address of its memory. */
#include "ext/core.h"

#include <plankey/tensor.h>

static int read_ints(PyObject *tuple, size_t count, int64_t *out) {
    for (size_t i = 0; i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, (Py_ssize_t)i);
        out[i] = item ? PyLong_AsLongLong(item) : -1;
        if (PyErr_Occurred()) {
            return -1;
        }
    }
    return 0;
}

static PyObject *encode_array(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int64_t shape[PLANKEY_TENSOR_MAX_DIMS];
    int64_t strides[PLANKEY_TENSOR_MAX_DIMS];
    plankey_tensor tensor = {.size = sizeof tensor, .shape = shape, .strides = strides};
    PyObject *shape_tuple = NULL;
    PyObject *stride_tuple = NULL;
    PyObject *address = NULL;
    if (!PyArg_ParseTuple(arguments, "sO!O!O", &tensor.dtype, &PyTuple_Type, &shape_tuple,
                          &PyTuple_Type, &stride_tuple, &address)) {
        return NULL;
    }
    tensor.ndim = (size_t)PyTuple_Size(shape_tuple);
    if (tensor.ndim > PLANKEY_TENSOR_MAX_DIMS) {
        return pk_py_raise(pk_invalid(NULL, "more than %d dimensions", PLANKEY_TENSOR_MAX_DIMS));
    }
    tensor.data = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred() || read_ints(shape_tuple, tensor.ndim, shape) < 0 ||
        read_ints(stride_tuple, tensor.ndim, strides) < 0) {
        return NULL;
    }
    plankey_writer writer = {0};
    PyThreadState *thread = PyEval_SaveThread();
    plankey_write_tensor(&writer, &tensor);
    PyEval_RestoreThread(thread);
    PyObject *bytes = pk_py_writer_bytes(&writer);
    pk_writer_release(&writer);
    return bytes;
}

PyMethodDef pk_py_array_functions[] = {{"encode_array", encode_array, METH_VARARGS, NULL}, {0}};
