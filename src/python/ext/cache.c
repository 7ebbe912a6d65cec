/* The calls behind plankey.Cache. An open cache is a capsule, the handle, and closes with its last
 * reference. A call holds one, so no thread can close a cache under it. */
#include "ext/core.h"

#include "cache/lookup.h"
#include "ext/store/opener.h"

static const char handle_name[] = "plankey cache";

static void close_handle(PyObject *handle) {
    plankey_cache *cache = PyCapsule_GetPointer(handle, handle_name);
    pk_py_scope scope = pk_py_enter();
    PyThreadState *thread = PyEval_SaveThread();
    plankey_cache_close(cache);
    PyEval_RestoreThread(thread);
    if (PyErr_Occurred()) {
        PyErr_WriteUnraisable(NULL);
    }
    pk_py_leave(scope);
}

int pk_py_to_cache(PyObject *handle, void *cache) {
    *(plankey_cache **)cache = PyCapsule_GetPointer(handle, handle_name);
    return *(plankey_cache **)cache != NULL;
}

static PyObject *cache_open(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_cache_options options = {.size = sizeof options};
    plankey_cache *cache = NULL;
    pk_span url;
    pk_span secret;
    unsigned long long max_size = 0;
    const char *mode = NULL;
    int locks = 0;
    if (!PyArg_ParseTuple(arguments, "O&zpKdO&", pk_py_to_optional_bytes, &url, &mode, &locks,
                          &max_size, &options.timeout_seconds, pk_py_to_optional_bytes, &secret)) {
        return NULL;
    }
    if (url.data && strlen(url.data) != url.size) {
        return pk_py_raise(pk_invalid(PK_FIELD(NULL, "url"), "has a NUL character"));
    }
    if (mode && pk_py_check(pk_parse_mode("mode", mode, &options.mode)) < 0) {
        return NULL;
    }
    options.no_locks = !locks;
    options.max_size = max_size;
    options.secret = secret.data;
    options.secret_size = secret.size;
    /* With the GIL, since opening reads the environment, which other threads may set. */
    plankey_status status = pk_cache_open(url.data, &options, &pk_py_store_opener, &cache);
    PyObject *handle =
        pk_py_check(status) == 0 ? PyCapsule_New(cache, handle_name, close_handle) : NULL;
    if (!handle) {
        plankey_cache_close(cache);
    }
    return handle;
}

static PyObject *cache_location(PyObject *Py_UNUSED(module), PyObject *handle) {
    plankey_cache *cache = NULL;
    return pk_py_to_cache(handle, &cache) ? PyUnicode_DecodeFSDefault(plankey_cache_location(cache))
                                          : NULL;
}

static PyObject *cache_mode(PyObject *Py_UNUSED(module), PyObject *handle) {
    plankey_cache *cache = NULL;
    return pk_py_to_cache(handle, &cache)
               ? PyUnicode_FromString(pk_mode_name(plankey_cache_mode(cache)))
               : NULL;
}

static PyObject *cache_get(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_cache *cache = NULL;
    plankey_result *result = NULL;
    plankey_key key;
    if (!PyArg_ParseTuple(arguments, "O&O&", pk_py_to_cache, &cache, pk_py_to_key, &key)) {
        return NULL;
    }
    plankey_call_options options = pk_py_call_options();
    plankey_status status = PK_PY_WITHOUT_GIL(plankey_cache_get(cache, &key, &options, &result));
    if (status == PLANKEY_MISS && !PyErr_Occurred()) {
        return Py_NewRef(Py_None);
    }
    return pk_py_end_call(status, result, pk_py_payload);
}

static PyObject *was_stored(const plankey_result *result) {
    return PyBool_FromLong(plankey_result_outcome(result) == PLANKEY_STORED);
}

static PyObject *cache_put(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_cache *cache = NULL;
    plankey_result *result = NULL;
    PyObject *payload = NULL;
    const char *label = NULL;
    double seconds = 0;
    plankey_key key;
    pk_span data;
    if (!PyArg_ParseTuple(arguments, "O&O&Ozd", pk_py_to_cache, &cache, pk_py_to_key, &key,
                          &payload, &label, &seconds)) {
        return NULL;
    }
    PyObject *owner = pk_py_borrow_bytes(payload, &data);
    if (!owner) {
        return NULL;
    }
    plankey_call_options options = pk_py_call_options();
    options.label = label;
    options.compute_seconds = seconds;
    plankey_status status =
        PK_PY_WITHOUT_GIL(plankey_cache_put(cache, &key, data.data, data.size, &options, &result));
    PyObject *value = pk_py_end_call(status, result, was_stored);
    Py_DECREF(owner);
    return value;
}

/* The reason is None for a result that is as the cache's mode would have it. */
static PyObject *payload_and_outcome(const plankey_result *result) {
    plankey_status why = plankey_result_status(result);
    plankey_outcome outcome = plankey_result_outcome(result);
    bool expected = (why == PLANKEY_OK || why == PLANKEY_MISS) && outcome != PLANKEY_DIFFERS;
    return Py_BuildValue("Nsz", pk_py_payload(result), plankey_outcome_name(outcome),
                         expected ? NULL : plankey_result_reason(result));
}

static PyObject *cache_get_or_compute(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_cache *cache = NULL;
    plankey_result *result = NULL;
    PyObject *compute = NULL;
    const char *label = NULL;
    double wait_seconds = 0;
    plankey_key key;
    if (!PyArg_ParseTuple(arguments, "O&O&Ozd", pk_py_to_cache, &cache, pk_py_to_key, &key,
                          &compute, &label, &wait_seconds)) {
        return NULL;
    }
    plankey_call_options options = pk_py_call_options();
    options.label = label;
    options.wait_seconds = wait_seconds;
    plankey_status status = PK_PY_WITHOUT_GIL(
        plankey_cache_get_or_compute(cache, &key, pk_py_compute, compute, &options, &result));
    return pk_py_end_call(status, result, payload_and_outcome);
}

static PyObject *cache_remove(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_cache *cache = NULL;
    plankey_key key;
    if (!PyArg_ParseTuple(arguments, "O&O&", pk_py_to_cache, &cache, pk_py_to_key, &key)) {
        return NULL;
    }
    plankey_status status = PK_PY_WITHOUT_GIL(plankey_cache_remove(cache, &key));
    if (pk_py_check(status == PLANKEY_MISS ? PLANKEY_OK : status) < 0) {
        return NULL;
    }
    return PyBool_FromLong(status == PLANKEY_OK);
}

static plankey_status append_entry(void *list, const plankey_key *key, uint64_t size,
                                   int64_t used) {
    pk_py_scope scope = pk_py_enter();
    PyObject *entry =
        Py_BuildValue("NKL", pk_py_from_key(key), (unsigned long long)size, (long long)used);
    bool appended = entry && PyList_Append(list, entry) == 0 && PyErr_CheckSignals() == 0;
    Py_XDECREF(entry);
    pk_py_leave(scope);
    return appended ? PLANKEY_OK : pk_py_callback_failed();
}

static PyObject *cache_list(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_cache *cache = NULL;
    const char *prefix = NULL;
    if (!PyArg_ParseTuple(arguments, "O&s", pk_py_to_cache, &cache, &prefix)) {
        return NULL;
    }
    PyObject *list = PyList_New(0);
    if (!list) {
        return NULL;
    }
    plankey_status status =
        PK_PY_WITHOUT_GIL(plankey_cache_list(cache, prefix, append_entry, list));
    if (pk_py_check(status) < 0) {
        Py_CLEAR(list);
    }
    return list;
}

PyMethodDef pk_py_cache_functions[] = {
    {"cache_open", cache_open, METH_VARARGS, NULL},
    {"cache_location", cache_location, METH_O, NULL},
    {"cache_mode", cache_mode, METH_O, NULL},
    {"cache_get", cache_get, METH_VARARGS, NULL},
    {"cache_put", cache_put, METH_VARARGS, NULL},
    {"cache_get_or_compute", cache_get_or_compute, METH_VARARGS, NULL},
    {"cache_remove", cache_remove, METH_VARARGS, NULL},
    {"cache_list", cache_list, METH_VARARGS, NULL},
    {0},
};
