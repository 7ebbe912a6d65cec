/* plankey._store: what plankey._fsspec needs from the library. */
#include "ext/ext.h"

#include "store/remote.h"
#include "store/url.h"

static PyObject *redact(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *url = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &url)) {
        return NULL;
    }
    pk_buffer shown = {0};
    pk_url_redact(&shown, url);
    const char *text = pk_buffer_string(&shown);
    PyObject *result = shown.failed ? PyErr_NoMemory() : PyUnicode_FromString(text);
    pk_buffer_free(&shown);
    return result;
}

int pk_py_add_store(PyObject *submodule) {
    static PyMethodDef functions[] = {{"redact", redact, METH_VARARGS, NULL}, {0}};
    bool added = PyModule_AddFunctions(submodule, functions) == 0 &&
                 PyModule_AddIntConstant(submodule, "PASSING", PK_FAULT_PASSING) == 0 &&
                 PyModule_AddIntConstant(submodule, "LASTING", PK_FAULT_LASTING) == 0 &&
                 PyModule_AddIntConstant(submodule, "REQUEST", PK_FAULT_REQUEST) == 0;
    return added ? 0 : -1;
}
