#include "ext/survey.h"

static int add_orders(PyObject *orders, PyObject *value, int levels) {
    bool is_list = PyList_CheckExact(value);
    int status = 0;
    if (levels == 0) { /* a hook has made it deeper since it was written */
        return 0;
    }
    if (is_list || PyTuple_CheckExact(value)) {
        for (Py_ssize_t i = 0; status == 0 && i < Py_SIZE(value); i++) {
            PyObject *item = is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i);
            status = add_orders(orders, item, levels - 1);
        }
    } else if (PyDict_CheckExact(value)) {
        PyObject *item = NULL;
        if (PyDict_Size(value) > 1) {
            PyObject *keys = PyDict_Keys(value);
            status = keys ? PyList_Append(orders, keys) : -1;
            Py_XDECREF(keys);
        }
        for (Py_ssize_t at = 0; status == 0 && PyDict_Next(value, &at, NULL, &item);) {
            status = add_orders(orders, item, levels - 1);
        }
    }
    return status;
}

int pk_py_survey_orders(const pk_py_survey *survey, PyObject *value) {
    /* A collection could run a finalizer that changes what is borrowed here. */
    int was_enabled = PyGC_Disable();
    int status = add_orders(survey->orders, value, PLANKEY_MAX_DEPTH + 1);
    if (was_enabled) {
        PyGC_Enable();
    }
    return status;
}
