/* Between Python's str and bytes, and spans. */
#include "ext/ext.h"

PyObject *pk_py_borrow_bytes(PyObject *object, pk_span *out) {
    PyObject *bytes = NULL;
    if (PyBytes_Check(object)) {
        bytes = Py_NewRef(object);
    } else {
        /* Through a view, since bytes() alone would also take a list of numbers. */
        PyObject *view = PyMemoryView_FromObject(object);
        bytes = view ? PyBytes_FromObject(view) : NULL;
        Py_XDECREF(view);
    }
    *out = bytes ? (pk_span){PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes)}
                 : (pk_span){NULL, 0};
    return bytes;
}

int pk_py_to_text(PyObject *str, void *span) {
    Py_ssize_t size = 0;
    const char *data = PyUnicode_AsUTF8AndSize(str, &size);
    *(pk_span *)span = (pk_span){data, data ? (size_t)size : 0};
    return data != NULL;
}

int pk_py_to_bytes(PyObject *bytes, void *span) {
    char *data = NULL;
    Py_ssize_t size = 0;
    bool taken = PyBytes_AsStringAndSize(bytes, &data, &size) == 0;
    *(pk_span *)span = (pk_span){data, (size_t)size};
    return taken;
}

int pk_py_to_optional_bytes(PyObject *bytes_or_none, void *span) {
    *(pk_span *)span = (pk_span){0};
    return bytes_or_none == Py_None || pk_py_to_bytes(bytes_or_none, span);
}

PyObject *pk_py_from_text(pk_span text) {
    return text.data ? PyUnicode_FromStringAndSize(text.data, (Py_ssize_t)text.size)
                     : Py_NewRef(Py_None);
}

PyObject *pk_py_from_bytes(pk_span bytes) {
    return bytes.data ? PyBytes_FromStringAndSize(bytes.data, (Py_ssize_t)bytes.size)
                      : Py_NewRef(Py_None);
}
