/* plankey._torchrec, and the contexts that its functions pass around. */
#include "ext/torchrec/torchrec.h"

#include "context/context.h"

static const char capsule_name[] = "plankey.context";

int pk_py_to_context(PyObject *capsule, void *context) {
    plankey_context *found = PyCapsule_GetPointer(capsule, capsule_name);
    *(plankey_context **)context = found;
    return found != NULL;
}

static void free_context(PyObject *capsule) {
    plankey_context_free(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *read_context(PyObject *module, PyObject *source) {
    (void)module;
    plankey_writer writer = {0};
    pk_document document = {0};
    plankey_context *context = NULL;
    PyObject *capsule = NULL;
    pk_span encoded = {0};
    if (pk_py_write(&writer, source) == 0 && pk_py_check(pk_writer_span(&writer, &encoded)) == 0 &&
        pk_py_check(pk_document_read(&document, encoded)) == 0 &&
        pk_py_check(plankey_context_new(&context)) == 0 &&
        pk_py_check(pk_context_read(context, pk_document_root(&document))) == 0) {
        capsule = PyCapsule_New(context, capsule_name, free_context);
    }
    if (!capsule) {
        plankey_context_free(context);
    }
    pk_document_free(&document);
    pk_writer_release(&writer);
    return capsule;
}

static PyObject *context_key(PyObject *module, PyObject *capsule) {
    (void)module;
    plankey_context *context = NULL;
    if (!pk_py_to_context(capsule, (void *)&context)) {
        return NULL;
    }
    plankey_key key;
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = plankey_context_key(context, &key);
    PyEval_RestoreThread(thread);
    return status == PLANKEY_OK ? pk_py_from_key(&key) : pk_py_raise(status);
}

static PyObject *export_context(PyObject *module, PyObject *capsule) {
    (void)module;
    plankey_context *context = NULL;
    plankey_bytes *source = NULL;
    if (!pk_py_to_context(capsule, (void *)&context) ||
        pk_py_check(pk_context_export(context, &source)) < 0) {
        return NULL;
    }
    pk_span span = pk_bytes_span(source);
    PyObject *bytes = PyBytes_FromStringAndSize(span.data, (Py_ssize_t)span.size);
    plankey_bytes_free(source);
    return bytes;
}

int pk_py_add_torchrec(PyObject *submodule) {
    static PyMethodDef functions[] = {
        {"read_context", read_context, METH_O, NULL},
        {"add_search_space", pk_py_add_search_space, METH_VARARGS, NULL},
        {"context_key", context_key, METH_O, NULL},
        {"export_context", export_context, METH_O, NULL},
        {"run", pk_py_run_planner, METH_VARARGS, NULL},
        {"get_by_request", pk_py_get_by_request, METH_VARARGS, NULL},
        {"put_by_request", pk_py_put_by_request, METH_VARARGS, NULL},
        {"explain", pk_py_explain_miss, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(submodule, functions);
}
