/* Diffs and explanations, as tuples from which plankey._reports makes its public classes. */
#include "ext/core.h"

#include "key/hide.h"
#include "planner/explain.h"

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

static PyObject *end_diff(plankey_status status, plankey_diff *found) {
    PyObject *value = pk_py_check(status) == 0 ? describe_diff(found) : NULL;
    plankey_diff_free(found);
    return value;
}

static PyObject *diff(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pk_span a;
    pk_span b;
    plankey_diff *found = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", pk_py_to_bytes, &a, pk_py_to_bytes, &b)) {
        return NULL;
    }
    plankey_status status =
        PK_PY_WITHOUT_GIL(plankey_diff_values(a.data, a.size, b.data, b.size, &found));
    return end_diff(status, found);
}

static PyObject *hide(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pk_span value;
    pk_document document;
    pk_buffer hidden = {0};
    if (!PyArg_ParseTuple(arguments, "O&", pk_py_to_bytes, &value)) {
        return NULL;
    }
    plankey_status status = pk_document_read(&document, value);
    pk_document_free(&document);
    status = status == PLANKEY_OK ? pk_hide(NULL, &value, 1, &hidden) : status;
    PyObject *result = pk_py_check(status) == 0 ? pk_py_from_bytes(pk_buffer_span(&hidden)) : NULL;
    pk_buffer_free(&hidden);
    return result;
}

static PyObject *diff_contexts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_context *a = NULL;
    plankey_context *b = NULL;
    plankey_diff *found = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", pk_py_to_shared_context, &a, pk_py_to_shared_context,
                          &b)) {
        return NULL;
    }
    plankey_status status = PK_PY_WITHOUT_GIL(plankey_diff_contexts(a, b, &found));
    return end_diff(status, found);
}

/* The finding, the summary, the nearest key and the diff. */
static PyObject *describe_explanation(const plankey_explanation *explanation) {
    const char *finding = pk_finding_name(explanation);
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

static PyObject *cache_explain(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_call_options options = pk_py_call_options();
    plankey_cache *cache = NULL;
    plankey_context *context = NULL;
    plankey_explanation *explanation = NULL;
    PyObject *subject = NULL;
    plankey_key key;
    if (!PyArg_ParseTuple(arguments, "O&O", pk_py_to_cache, &cache, &subject)) {
        return NULL;
    }
    /* A key comes as its bytes. */
    if (PyBytes_Check(subject) ? !pk_py_to_key(subject, &key)
                               : !pk_py_to_shared_context(subject, (void *)&context)) {
        return NULL;
    }
    plankey_status status =
        PK_PY_WITHOUT_GIL(context ? plankey_explain(cache, context, &options, &explanation)
                                  : plankey_explain_key(cache, &key, &options, &explanation));
    PyObject *value = pk_py_check(status) == 0 ? describe_explanation(explanation) : NULL;
    plankey_explanation_free(explanation);
    return value;
}

PyMethodDef pk_py_diff_functions[] = {
    {"diff", diff, METH_VARARGS, NULL},
    {"hide", hide, METH_VARARGS, NULL},
    {"diff_contexts", diff_contexts, METH_VARARGS, NULL},
    {"cache_explain", cache_explain, METH_VARARGS, NULL},
    {0},
};
