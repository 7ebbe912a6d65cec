/* Conditions: the callbacks of a call, and the digests of files and folders. */
#include "ext/core.h"

/* A name may hold a path, whose bytes need not be UTF-8. */
static const char name_errors[] = "surrogateescape";

/* The status of a callback that raised. UnfitError is an answer, and does not reach the caller. */
static plankey_status raised(void) {
    return PyErr_ExceptionMatches(pk_py_unfit_error) ? pk_py_take_exception(PLANKEY_UNFIT)
                                                     : pk_py_callback_failed();
}

plankey_status pk_py_condition(PyObject *conditions, const char *name, plankey_key *digest) {
    pk_py_scope scope = pk_py_enter();
    PyObject *text =
        scope.type ? NULL : PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), name_errors);
    PyObject *answer = text ? PyObject_CallMethod(conditions, "digest", "O", text) : NULL;
    plankey_status status = PLANKEY_MISS;
    if (answer != Py_None) {
        status = answer && pk_py_to_key(answer, digest) ? PLANKEY_OK : raised();
    }
    Py_XDECREF(answer);
    Py_XDECREF(text);
    pk_py_leave(scope);
    return status;
}

static plankey_status add_item(PyObject *item, plankey_conditions *out) {
    PyObject *name = NULL;
    char *text = NULL;
    plankey_key digest;
    PyObject *bytes = PyArg_ParseTuple(item, "UO&", &name, pk_py_to_key, &digest)
                          ? PyUnicode_AsEncodedString(name, "utf-8", name_errors)
                          : NULL;
    plankey_status status = bytes && PyBytes_AsStringAndSize(bytes, &text, NULL) == 0
                                ? plankey_conditions_add(out, text, &digest)
                                : pk_py_callback_failed();
    Py_XDECREF(bytes);
    return status;
}

plankey_status pk_py_record(PyObject *conditions, const char *method, bool optional,
                            plankey_conditions *out) {
    pk_py_scope scope = pk_py_enter();
    plankey_status status = PLANKEY_OK;
    if (scope.type || !optional || PyObject_HasAttrString(conditions, method)) {
        PyObject *mapping = scope.type ? NULL : PyObject_CallMethod(conditions, method, NULL);
        PyObject *items = mapping ? PyMapping_Items(mapping) : NULL;
        status = items ? PLANKEY_OK : raised();
        for (Py_ssize_t i = 0; status == PLANKEY_OK && i < PyList_Size(items); i++) {
            status = add_item(PyList_GetItem(items, i), out);
        }
        Py_XDECREF(items);
        Py_XDECREF(mapping);
    }
    pk_py_leave(scope);
    return status;
}

static PyObject *digest_path(PyObject *path, plankey_status (*rule)(const char *, plankey_key *)) {
    PyObject *bytes = NULL;
    plankey_key digest;
    if (!PyUnicode_FSConverter(path, (void *)&bytes)) {
        return NULL;
    }
    const char *text = PyBytes_AsString(bytes);
    plankey_status status = PK_PY_WITHOUT_GIL(rule(text, &digest));
    Py_DECREF(bytes);
    return pk_py_check(status) == 0 ? pk_py_from_key(&digest) : NULL;
}

static PyObject *digest_file(PyObject *Py_UNUSED(module), PyObject *path) {
    return digest_path(path, plankey_digest_file);
}

static PyObject *digest_folder(PyObject *Py_UNUSED(module), PyObject *path) {
    return digest_path(path, plankey_digest_folder);
}

PyMethodDef pk_py_conditions_functions[] = {
    {"audit", pk_py_audit, METH_O, NULL},
    {"digest_file", digest_file, METH_O, NULL},
    {"digest_folder", digest_folder, METH_O, NULL},
    {0},
};
