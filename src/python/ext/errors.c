/* From statuses to exceptions, and exceptions that cross the library. */
#include "ext/core.h"

#include "base/secrets.h"

PyObject *pk_py_invalid_error;
PyObject *pk_py_unfit_error;
static PyObject *base_error;
static PyObject *miss_error;
static PyObject *store_error;

static PyObject *class_for(plankey_status status) {
    switch (status) {
    case PLANKEY_INVALID:
        return pk_py_invalid_error;
    case PLANKEY_MISS:
        return miss_error;
    case PLANKEY_UNFIT:
        return pk_py_unfit_error;
    case PLANKEY_STORE:
        return store_error;
    default:
        return base_error;
    }
}

PyObject *pk_py_raise(plankey_status status) {
    if (PyErr_Occurred()) {
        return NULL;
    }
    if (status == PLANKEY_NO_MEMORY) {
        return PyErr_NoMemory();
    }
    /* A copy, since making the exception may run finalizers that call the library. */
    pk_error error = {.status = PLANKEY_OK};
    pk_error_keep(&error, PLANKEY_FAILED);
    PyObject *exception = PyObject_CallFunction(class_for(status), "s", error.message);
    PyObject *path = exception ? PyUnicode_FromString(error.path) : NULL;
    if (path && PyObject_SetAttrString(exception, "path", path) == 0) {
        PyErr_SetObject(class_for(status), exception);
    }
    Py_XDECREF(path);
    Py_XDECREF(exception);
    return NULL;
}

int pk_py_check(plankey_status status) {
    if (status == PLANKEY_OK && !PyErr_Occurred()) {
        return 0;
    }
    pk_py_raise(status);
    return -1;
}

plankey_status pk_py_take_exception(plankey_status status) {
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = PyObject_Str(value);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    PyObject *cause = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    PyErr_Clear();
    plankey_error_set(status, cause ? PyBytes_AsString(cause) : "Python raised an exception");
    Py_XDECREF(cause);
    Py_XDECREF(text);
    return status;
}

pk_py_scope pk_py_enter(void) {
    pk_py_scope scope = {.gil = PyGILState_Ensure()};
    PyErr_Fetch(&scope.type, &scope.value, &scope.traceback);
    return scope;
}

void pk_py_leave(pk_py_scope scope) {
    if (scope.type) {
        PyErr_Restore(scope.type, scope.value, scope.traceback);
    }
    PyGILState_Release(scope.gil);
}

/* Takes over `bases`, which is NULL after a failure. */
static PyObject *add_class(PyObject *module, const char *name, PyObject *bases, const char *doc) {
    PyObject *attributes = bases ? Py_BuildValue("{ss}", "path", "") : NULL;
    PyObject *type = attributes ? PyErr_NewExceptionWithDoc(name, doc, bases, attributes) : NULL;
    if (type && PyModule_AddObjectRef(module, strrchr(name, '.') + 1, type) < 0) {
        Py_CLEAR(type);
    }
    Py_XDECREF(attributes);
    Py_XDECREF(bases);
    return type;
}

static PyObject *mask(PyObject *Py_UNUSED(module), PyObject *text) {
    pk_span message;
    pk_buffer masked = {0};
    PyObject *encoded = PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace");
    if (!encoded || !pk_py_to_bytes(encoded, &message)) {
        Py_XDECREF(encoded);
        return NULL;
    }
    pk_mask_output(message, &masked);
    Py_DECREF(encoded);
    message = pk_buffer_span(&masked);
    PyObject *result =
        masked.failed ? PyErr_NoMemory()
                      : PyUnicode_DecodeUTF8(message.data, (Py_ssize_t)message.size, "replace");
    pk_buffer_free(&masked);
    return result;
}

/* Python's own messages quote arguments too, and any of those may be a URL with a password. */
static PyObject *masked_message(PyObject *self, PyObject *unused) {
    PyObject *text = PyObject_CallMethod(PyExc_Exception, "__str__", "(O)", self);
    PyObject *result = text ? mask(unused, text) : NULL;
    Py_XDECREF(text);
    return result;
}

static bool add_masking(PyObject *module) {
    static PyMethodDef method = {"__str__", masked_message, METH_NOARGS, NULL};
    static PyMethodDef functions[] = {{"mask", mask, METH_O, NULL}, {0}};
    PyObject *descriptor = PyDescr_NewMethod((PyTypeObject *)base_error, &method);
    bool added = descriptor && PyObject_SetAttrString(base_error, "__str__", descriptor) == 0;
    Py_XDECREF(descriptor);
    return added && PyModule_AddFunctions(module, functions) == 0;
}

int pk_py_add_errors(PyObject *module) {
    base_error = add_class(module, "plankey.Error", PyTuple_Pack(1, PyExc_Exception),
                           "Any error of plankey's. `path` is the place at fault, or empty.");
    if (!base_error || !add_masking(module)) {
        return -1;
    }
    pk_py_invalid_error = add_class(module, "plankey.InvalidError",
                                    PyTuple_Pack(3, base_error, PyExc_ValueError, PyExc_TypeError),
                                    "Bad input, such as a value that has no canonical form.");
    if (!pk_py_invalid_error) {
        return -1;
    }
    store_error =
        add_class(module, "plankey.StoreError", PyTuple_Pack(2, base_error, PyExc_OSError),
                  "The store failed or timed out.");
    if (!store_error) {
        return -1;
    }
    miss_error = add_class(module, "plankey.MissError", PyTuple_Pack(1, base_error),
                           "The mode is \"require\", and the call would have had to plan.");
    if (!miss_error) {
        return -1;
    }
    pk_py_unfit_error = add_class(module, "plankey.UnfitError", PyTuple_Pack(1, base_error),
                                  "A plan does not fit a context.");
    return pk_py_unfit_error ? 0 : -1;
}
