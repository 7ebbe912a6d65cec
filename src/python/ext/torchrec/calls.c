/* The cache's calls for plans: under a context's key, and by way of a request's. */
#include "ext/torchrec/torchrec.h"

#include "cache/slots.h"
#include "plan/plan.h"
#include "planner/planner.h"

#include <plankey/explain.h>

/* A plankey_planner_fn whose `user` is a Python function. */
static plankey_status call_planner(void *function, plankey_plan *plan) {
    pk_py_scope scope = pk_py_enter();
    plankey_status status = PLANKEY_FAILED;
    plankey_plan *decoded = NULL;
    char *data = NULL;
    Py_ssize_t size = 0;
    PyObject *payload = PyObject_CallNoArgs(function);
    if (payload == Py_None) {
        status = PLANKEY_UNFIT;
    } else if (payload && PyBytes_AsStringAndSize(payload, &data, &size) == 0) {
        /* The caller has its own plan either way, so one that cannot be read is only not stored. */
        status = plankey_plan_decode(data, (size_t)size, &decoded);
        status = status == PLANKEY_INVALID ? PLANKEY_UNFIT : status;
    }
    if (decoded) {
        plankey_plan empty = *plan;
        *plan = *decoded;
        *decoded = empty;
        plankey_plan_free(decoded);
    }
    Py_XDECREF(payload);
    pk_py_leave(scope);
    return status;
}

/* The arguments of a call about one context. */
typedef struct context_call {
    plankey_cache *cache;
    plankey_context *context;
    plankey_call_options options;
    PyObject *planner; /* optional */
} context_call;

/* Returns what keeps the cache open. */
static PyObject *parse_call(PyObject *arguments, context_call *call) {
    PyObject *owner, *accept;
    double wait_seconds = 0;
    if (!PyArg_ParseTuple(arguments, "OO&Od|O", &owner, pk_py_to_context, &call->context, &accept,
                          &wait_seconds, &call->planner)) {
        return NULL;
    }
    call->options = pk_py_call_options(accept);
    call->options.wait_seconds = wait_seconds;
    return pk_py_borrow_cache(owner, &call->cache);
}

PyObject *pk_py_run_planner(PyObject *module, PyObject *arguments) {
    (void)module;
    context_call call = {.planner = Py_None};
    plankey_result *result = NULL;
    PyObject *borrowed = parse_call(arguments, &call);
    if (!borrowed) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = plankey_planner_run(call.cache, call.context, call_planner,
                                                call.planner, &call.options, NULL, &result);
    PyEval_RestoreThread(thread);
    PyObject *answer = pk_py_result(status, result);
    Py_DECREF(borrowed);
    return answer;
}

/* The copy under `request` names a context, and the plan is read from there. So the context's slots
 * alone decide the plan, using it keeps it from eviction, and removing it is enough. */
static plankey_status follow_copy(plankey_cache *cache, const plankey_key *request, pk_job *job,
                                  plankey_result **out) {
    pk_call unchecked;
    pk_walk walk;
    plankey_result *copy = NULL;
    PK_TRY(pk_call_init(&unchecked, NULL));
    unchecked.uncounted_miss = true;
    pk_walk_init(&walk, cache, request, &unchecked);
    plankey_status status = pk_walk_find(&walk, PLANKEY_HIT, &copy);
    pk_walk_count(&walk, NULL);
    if (status == PLANKEY_OK && !copy->copied) {
        status = PLANKEY_MISS;
    } else if (status == PLANKEY_OK) {
        job->key = copy->source;
        pk_walk_init(&walk, cache, &job->key, &job->call);
        status = pk_walk_find(&walk, PLANKEY_HIT, out);
    }
    if (status == PLANKEY_OK) {
        (*out)->seconds = copy->seconds; /* which include the enumeration */
        pk_walk_count(&walk, *out);
    }
    plankey_result_free(copy);
    return status;
}

PyObject *pk_py_get_by_request(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *owner, *accept;
    plankey_key request;
    plankey_context *limits = NULL;
    plankey_cache *cache = NULL;
    pk_job job;
    if (!PyArg_ParseTuple(arguments, "OO&O&O", &owner, pk_py_to_key, &request, pk_py_to_context,
                          &limits, &accept)) {
        return NULL;
    }
    plankey_call_options options = pk_py_call_options(accept);
    PyObject *borrowed = pk_py_check(pk_job_init(&job, limits, &options)) == 0
                             ? pk_py_borrow_cache(owner, &cache)
                             : NULL;
    if (!borrowed) {
        return NULL;
    }
    plankey_result *result = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = follow_copy(cache, &request, &job, &result);
    PyEval_RestoreThread(thread);
    plankey_plan_free(job.checked);
    PyObject *answer = pk_py_result(status, result);
    if (answer && answer != Py_None) {
        answer = Py_BuildValue("NN", answer, pk_py_from_key(&job.key));
    }
    Py_DECREF(borrowed);
    return answer;
}

PyObject *pk_py_put_by_request(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *owner, *plan;
    plankey_key request, source;
    plankey_cache *cache = NULL;
    pk_call call;
    if (pk_py_check(pk_call_init(&call, NULL)) < 0 ||
        !PyArg_ParseTuple(arguments, "OO&O&Sd", &owner, pk_py_to_key, &request, pk_py_to_key,
                          &source, &plan, &call.options.compute_seconds)) {
        return NULL;
    }
    PyObject *borrowed = pk_py_borrow_cache(owner, &cache);
    if (!borrowed) {
        return NULL;
    }
    call.kind = PK_KIND_PLAN;
    call.source = &source;
    pk_span payload = {PyBytes_AsString(plan), (size_t)PyBytes_Size(plan)};
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = pk_cache_put(cache, &request, payload, &call, NULL);
    PyEval_RestoreThread(thread);
    PyObject *answer = pk_py_check(status) == 0 ? Py_NewRef(Py_None) : NULL;
    Py_DECREF(borrowed);
    return answer;
}

PyObject *pk_py_explain_miss(PyObject *module, PyObject *arguments) {
    (void)module;
    context_call call = {0};
    plankey_explanation *explanation = NULL;
    PyObject *borrowed = parse_call(arguments, &call);
    if (!borrowed) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = plankey_explain(call.cache, call.context, &call.options, &explanation);
    PyEval_RestoreThread(thread);
    PyObject *summary = pk_py_check(status) == 0
                            ? PyUnicode_FromString(plankey_explanation_summary(explanation))
                            : NULL;
    plankey_explanation_free(explanation);
    Py_DECREF(borrowed);
    return summary;
}
