/* The callbacks and the result of one call on a cache. */
#include "ext/core.h"

static PyTypeObject *result_type;

static bool interrupted(void *user) {
    pk_py_scope scope = pk_py_enter();
    bool stop = scope.type || PyErr_CheckSignals() < 0;
    (void)user;
    pk_py_leave(scope);
    return stop;
}

static plankey_status accept_payload(void *function, const uint8_t *data, size_t size) {
    pk_py_scope scope = pk_py_enter();
    plankey_status status = PLANKEY_OK;
    PyObject *verdict = scope.type
                            ? NULL
                            : PyObject_CallFunction(function, "y#", size ? (const char *)data : "",
                                                    (Py_ssize_t)size);
    if (verdict != Py_None) {
        const char *reason = verdict ? PyUnicode_AsUTF8AndSize(verdict, NULL) : NULL;
        status = reason ? plankey_error_set(PLANKEY_UNFIT, reason) : pk_py_callback_failed();
    }
    Py_XDECREF(verdict);
    pk_py_leave(scope);
    return status;
}

plankey_call_options pk_py_call_options(PyObject *accept) {
    return (plankey_call_options){.size = sizeof(plankey_call_options),
                                  .accept = accept && accept != Py_None ? accept_payload : NULL,
                                  .interrupted = interrupted,
                                  .user = accept};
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

static const char *cause_name(plankey_status status) {
    switch (status) {
    case PLANKEY_OK:
        return "";
    case PLANKEY_UNFIT:
        return "unfit";
    case PLANKEY_EXISTS:
        return "full";
    case PLANKEY_MISS:
        return "mode";
    default:
        return "store";
    }
}

PyObject *pk_py_payload(const plankey_result *result) {
    return PyBytes_FromStringAndSize((const char *)plankey_result_data(result),
                                     (Py_ssize_t)plankey_result_size(result));
}

static PyObject *describe(const plankey_result *result) {
    static const char *const outcomes[] = {"hit", "stored", "found", "uncached"};
    return PyObject_CallFunction(
        (PyObject *)result_type, "((Nsdss))", pk_py_payload(result),
        outcomes[plankey_result_outcome(result)], plankey_result_seconds(result),
        cause_name(plankey_result_status(result)), plankey_result_reason(result));
}

PyObject *pk_py_end_call(plankey_status status, plankey_result *result,
                         PyObject *(*convert)(const plankey_result *)) {
    PyObject *value = NULL;
    if (pk_py_check(status == PLANKEY_MISS ? PLANKEY_OK : status) == 0) {
        value = status == PLANKEY_MISS ? Py_NewRef(Py_None) : convert(result);
    }
    plankey_result_free(result);
    return value;
}

PyObject *pk_py_result(plankey_status status, plankey_result *result) {
    return pk_py_end_call(status, result, describe);
}

int pk_py_add_call(PyObject *module) {
    static PyStructSequence_Field fields[] = {
        {"data", "the payload that everyone should use"},
        {"outcome", "hit, stored, found or uncached"},
        {"seconds", "the time that the payload took to make"},
        {"cause", "why it is uncached: store, unfit, full or mode; else empty"},
        {"reason", "in words, why it is uncached or why an earlier slot was passed over"},
        {0},
    };
    static PyStructSequence_Desc description = {"plankey._core.Result", "A call's whole result.",
                                                fields, PK_COUNT(fields) - 1};
    result_type = PyStructSequence_NewType(&description);
    return result_type ? PyModule_AddType(module, result_type) : -1;
}
