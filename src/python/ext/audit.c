/* Hands Python's audit events to a function, for as long as one is set.
 *
 * A hook from sys.addaudithook can never be removed, and is called for each id(). That slows
 * copy.deepcopy, and so TorchRec's planner, by a fifth for the rest of the process. */
#include "ext/core.h"

#include <string.h>

/* It is public but outside the stable ABI. It is weak so that the module loads without it. */
extern int PySys_AddAuditHook(int (*hook)(const char *, PyObject *, void *), void *user)
    __attribute__((weak));

static PyObject *listener;
static PyInterpreterState *interpreter;

static int hook(const char *event, PyObject *arguments, void *Py_UNUSED(user)) {
    if (!listener || strcmp(event, "builtins.id") == 0 || PyInterpreterState_Get() != interpreter) {
        return 0;
    }
    PyObject *function = Py_NewRef(listener); /* Another thread may replace it meanwhile. */
    PyObject *result = PyObject_CallFunction(function, "sO", event, arguments);
    Py_DECREF(function);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

PyObject *pk_py_audit(PyObject *Py_UNUSED(module), PyObject *function) {
    if (!PySys_AddAuditHook) {
        return PyErr_Format(PyExc_RuntimeError, "this Python cannot report what a planner reads");
    }
    if (!interpreter && PySys_AddAuditHook(hook, NULL) < 0) {
        return NULL;
    }
    interpreter = PyInterpreterState_Get();
    PyObject *old = listener;
    listener = function == Py_None ? NULL : Py_NewRef(function);
    Py_XDECREF(old);
    return Py_NewRef(Py_None);
}
