/* Statistics and eviction, for plankey.Cache. */
#include "ext/core.h"

#include "cache/cache.h"

#include <plankey/manage.h>

typedef unsigned long long count;

static PyObject *cache_stats(PyObject *module, PyObject *handle) {
    plankey_cache *cache = NULL;
    plankey_stats stats = {.size = sizeof stats};
    (void)module;
    if (!pk_py_to_cache(handle, &cache)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = plankey_cache_stats(cache, &stats);
    PyEval_RestoreThread(thread);
    if (pk_py_check(status) < 0) {
        return NULL;
    }
    return Py_BuildValue("KKKN(KKKd)", (count)stats.entries, (count)stats.bytes,
                         (count)stats.max_size, PyBool_FromLong(stats.counted), (count)stats.hits,
                         (count)stats.misses, (count)stats.damaged, stats.seconds_saved);
}

static PyObject *cache_gc(PyObject *module, PyObject *arguments) {
    plankey_cache *cache = NULL;
    plankey_gc gc = {.size = sizeof gc};
    count max_size = 0;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&Kd", pk_py_to_cache, &cache, &max_size,
                          &gc.max_age_seconds)) {
        return NULL;
    }
    gc.max_size = max_size;
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = plankey_cache_gc(cache, &gc);
    PyEval_RestoreThread(thread);
    if (pk_py_check(status) < 0) {
        return NULL;
    }
    return Py_BuildValue("KKKKK", (count)gc.removed_entries, (count)gc.removed_bytes,
                         (count)gc.removed_leftovers, (count)gc.kept_entries, (count)gc.kept_bytes);
}

static PyObject *cache_flush(PyObject *module, PyObject *handle) {
    plankey_cache *cache = NULL;
    (void)module;
    if (!pk_py_to_cache(handle, &cache)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    pk_counters_flush(&cache->counters);
    PyEval_RestoreThread(thread);
    return pk_py_check(PLANKEY_OK) < 0 ? NULL : Py_NewRef(Py_None);
}

int pk_py_add_manage(PyObject *module) {
    static PyMethodDef functions[] = {
        {"cache_stats", cache_stats, METH_O, NULL},
        {"cache_gc", cache_gc, METH_VARARGS, NULL},
        {"cache_flush", cache_flush, METH_O, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
