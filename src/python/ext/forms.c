/* The way from the extension to the forms, which are written in Python. */
#include "ext/core.h"

PyObject *pk_py_forms(const char *name, PyObject **slot) {
    if (!*slot) {
        PyObject *forms = PyImport_ImportModule("plankey._forms");
        *slot = forms ? PyObject_GetAttrString(forms, name) : NULL;
        Py_XDECREF(forms);
    }
    return *slot;
}
