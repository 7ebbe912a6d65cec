/* Diffs and explanations, from msgpack to tuples that plankey._reports dresses up. */
#include "ext/core.h"

#include <plankey/explain.h>

/* The text, and a list of (path, a, b, effects). */
static PyObject *describe_diff(const plankey_diff *diff) {
    PyObject *changes = PyList_New(0);
    for (size_t i = 0; changes && i < plankey_diff_count(diff); i++) {
        PyObject *change =
            Py_BuildValue("szzz", plankey_diff_path(diff, i), plankey_diff_a(diff, i),
                          plankey_diff_b(diff, i), plankey_diff_effects(diff, i));
        if (!change || PyList_Append(changes, change) < 0) {
            Py_CLEAR(changes);
        }
        Py_XDECREF(change);
    }
    return Py_BuildValue("sN", plankey_diff_text(diff), changes);
}

static plankey_status read_context(const char *data, Py_ssize_t size, const char *name,
                                   plankey_context **out) {
    plankey_status status = plankey_context_decode(data, (size_t)size, out);
    if (status == PLANKEY_INVALID) {
        pk_error_prefix(name);
    }
    return status;
}

static PyObject *diff(PyObject *module, PyObject *arguments) {
    const char *data[2] = {NULL, NULL};
    Py_ssize_t sizes[2] = {0, 0};
    plankey_context *contexts[2] = {NULL, NULL};
    plankey_diff *found = NULL;
    int of_contexts = 0;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y#y#p", &data[0], &sizes[0], &data[1], &sizes[1],
                          &of_contexts)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = PLANKEY_OK;
    for (size_t i = 0; of_contexts && status == PLANKEY_OK && i < 2; i++) {
        status = read_context(data[i], sizes[i], i ? "context b" : "context a", &contexts[i]);
    }
    if (status == PLANKEY_OK) {
        status = of_contexts ? plankey_diff_contexts(contexts[0], contexts[1], &found)
                             : plankey_diff_values(data[0], (size_t)sizes[0], data[1],
                                                   (size_t)sizes[1], &found);
    }
    plankey_context_free(contexts[0]);
    plankey_context_free(contexts[1]);
    PyEval_RestoreThread(thread);
    PyObject *value = pk_py_check(status) == 0 ? describe_diff(found) : NULL;
    plankey_diff_free(found);
    return value;
}

/* The finding, the summary, the nearest key and the diff. */
static PyObject *describe_explanation(const plankey_explanation *explanation) {
    static const char *const findings[] = {"hit", "empty", "differs", "damaged", "unfit"};
    const char *finding = findings[plankey_explanation_finding(explanation)];
    const char *summary = plankey_explanation_summary(explanation);
    const plankey_key *nearest = plankey_explanation_nearest(explanation);
    if (!nearest) {
        return Py_BuildValue("ssOO", finding, summary, Py_None, Py_None);
    }
    PyObject *key = pk_py_from_key(nearest);
    return key ? Py_BuildValue("ssNN", finding, summary, key,
                               describe_diff(plankey_explanation_diff(explanation)))
               : NULL;
}

static PyObject *cache_explain(PyObject *module, PyObject *arguments) {
    plankey_call_options options = pk_py_call_options(NULL);
    plankey_cache *cache = NULL;
    plankey_context *context = NULL;
    plankey_explanation *explanation = NULL;
    const char *data = NULL;
    Py_ssize_t size = 0;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&y#", pk_py_to_cache, &cache, &data, &size)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = plankey_context_decode(data, (size_t)size, &context);
    if (status == PLANKEY_OK) {
        status = plankey_explain(cache, context, &options, &explanation);
    }
    plankey_context_free(context);
    PyEval_RestoreThread(thread);
    PyObject *value = pk_py_check(status) == 0 ? describe_explanation(explanation) : NULL;
    plankey_explanation_free(explanation);
    return value;
}

int pk_py_add_diff(PyObject *module) {
    static PyMethodDef functions[] = {
        {"diff", diff, METH_VARARGS, NULL},
        {"cache_explain", cache_explain, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
