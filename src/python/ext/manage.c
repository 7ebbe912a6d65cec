/* Statistics and eviction, for plankey.Cache. */
#include "ext/core.h"

#include "cache/cache.h"
#include "context/context.h"

#include <plankey/manage.h>

typedef unsigned long long count;

static PyObject *cache_stats(PyObject *Py_UNUSED(module), PyObject *handle) {
    plankey_cache *cache = NULL;
    plankey_stats stats = {.size = sizeof stats};
    if (!pk_py_to_cache(handle, &cache)) {
        return NULL;
    }
    plankey_status status = PK_PY_WITHOUT_GIL(plankey_cache_stats(cache, &stats));
    if (pk_py_check(status) < 0) {
        return NULL;
    }
    return Py_BuildValue("KKKN(KKKdKK)", (count)stats.entries, (count)stats.bytes,
                         (count)stats.max_size, PyBool_FromLong(stats.counted), (count)stats.hits,
                         (count)stats.misses, (count)stats.damaged, stats.seconds_saved,
                         (count)stats.unstored, (count)stats.bypasses);
}

static PyObject *cache_gc(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_cache *cache = NULL;
    plankey_gc gc = {.size = sizeof gc};
    count max_size = 0;
    if (!PyArg_ParseTuple(arguments, "O&Kd", pk_py_to_cache, &cache, &max_size,
                          &gc.max_age_seconds)) {
        return NULL;
    }
    gc.max_size = max_size;
    plankey_status status = PK_PY_WITHOUT_GIL(plankey_cache_gc(cache, &gc));
    if (pk_py_check(status) < 0) {
        return NULL;
    }
    return Py_BuildValue("KKKKK", (count)gc.removed_entries, (count)gc.removed_bytes,
                         (count)gc.removed_leftovers, (count)gc.kept_entries, (count)gc.kept_bytes);
}

static PyObject *cache_flush(PyObject *Py_UNUSED(module), PyObject *handle) {
    plankey_cache *cache = NULL;
    if (!pk_py_to_cache(handle, &cache)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    pk_counters_flush(&cache->counters);
    PyEval_RestoreThread(thread);
    return pk_py_check(PLANKEY_OK) < 0 ? NULL : Py_NewRef(Py_None);
}

/* Appends a planner's name, which is given as such or by a context, to a pk_buffer. For "O&". */
static int to_planner_name(PyObject *object, void *buffer) {
    plankey_context *context = NULL;
    pk_span name = {0};
    if (PyUnicode_Check(object) ? !pk_py_to_text(object, &name)
                                : !pk_py_to_context(object, (void *)&context)) {
        return 0;
    }
    name = context ? pk_context_planner(context, "name") : name;
    pk_buffer_append(buffer, name.data, name.size);
    return 1;
}

/* Returns why the log cannot be written, or None. */
static PyObject *cache_report(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_report report = {.size = sizeof report};
    plankey_cache *cache = NULL;
    PyObject *handle = NULL;
    PyObject *key_object = NULL;
    pk_buffer planner = {0};
    plankey_key key;
    int enumerated = 0;
    int stored = 0;
    int failed = 0;
    if (!PyArg_ParseTuple(arguments, "OsO&zsOddppp", &handle, &report.outcome, to_planner_name,
                          &planner, &report.label, &report.reason, &key_object, &report.seconds,
                          &report.seconds_saved, &enumerated, &stored, &failed) ||
        (handle != Py_None && !pk_py_to_cache(handle, &cache)) ||
        (key_object != Py_None && !pk_py_to_key(key_object, &key))) {
        pk_buffer_free(&planner);
        return NULL;
    }
    report.planner = pk_buffer_string(&planner);
    report.key = key_object == Py_None ? NULL : &key;
    report.enumerated = enumerated;
    report.stored = stored;
    report.failed = failed;
    plankey_status status = PK_PY_WITHOUT_GIL(plankey_cache_report(cache, &report));
    pk_buffer_free(&planner);
    if (status == PLANKEY_STORE && !PyErr_Occurred()) {
        return PyUnicode_FromString(plankey_error_message());
    }
    return pk_py_check(status) < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef pk_py_manage_functions[] = {
    {"cache_stats", cache_stats, METH_O, NULL},
    {"cache_report", cache_report, METH_VARARGS, NULL},
    {"cache_gc", cache_gc, METH_VARARGS, NULL},
    {"cache_flush", cache_flush, METH_O, NULL},
    {0},
};
