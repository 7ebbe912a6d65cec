/* The callbacks and the result of one call on a cache. */
#include "ext/core.h"

static bool interrupted(void *Py_UNUSED(user)) {
    pk_py_scope scope = pk_py_enter();
    bool stop = scope.type || PyErr_CheckSignals() < 0;
    pk_py_leave(scope);
    return stop;
}

static void warn(void *Py_UNUSED(user), const char *message) {
    pk_py_scope scope = pk_py_enter();
    PyObject *module = scope.type ? NULL : PyImport_ImportModule("plankey._call");
    Py_XDECREF(module ? PyObject_CallMethod(module, "log", "s", message) : NULL);
    Py_XDECREF(module);
    pk_py_leave(scope);
}

plankey_call_options pk_py_call_options(void) {
    return (plankey_call_options){.size = sizeof(plankey_call_options),
                                  .interrupted = interrupted,
                                  .waiting = warn,
                                  .warn = warn};
}

plankey_status pk_py_compute(void *function, plankey_bytes **out) {
    pk_py_scope scope = pk_py_enter();
    pk_span data;
    PyObject *payload = scope.type ? NULL : PyObject_CallNoArgs(function);
    PyObject *owner = payload ? pk_py_borrow_bytes(payload, &data) : NULL;
    plankey_status status =
        owner ? plankey_bytes_new(data.data, data.size, out) : pk_py_callback_failed();
    Py_XDECREF(owner);
    Py_XDECREF(payload);
    pk_py_leave(scope);
    return status;
}

PyObject *pk_py_payload(const plankey_result *result) {
    return PyBytes_FromStringAndSize((const char *)plankey_result_data(result),
                                     (Py_ssize_t)plankey_result_size(result));
}

PyObject *pk_py_end_call(plankey_status status, plankey_result *result,
                         PyObject *(*convert)(const plankey_result *)) {
    PyObject *value = NULL;
    if (pk_py_check(status) == 0) {
        value = convert(result);
    }
    plankey_result_free(result);
    return value;
}

PyObject *pk_py_take_bytes(plankey_status status, plankey_bytes *bytes) {
    PyObject *copy = pk_py_check(status) == 0 ? pk_py_from_bytes(pk_bytes_span(bytes)) : NULL;
    plankey_bytes_free(bytes);
    return copy;
}
