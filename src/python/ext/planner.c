/* The call behind Cache.plan. */
#include "ext/core.h"

#include "plan/plan.h"

#include <plankey/pin.h>

/* The Python functions of one call, which are borrowed, and the context that `build` gave. */
typedef struct callbacks {
    PyObject *build;
    PyObject *make_plan;
    PyObject *accept;
    PyObject *conditions;
    PyObject *built;
    plankey_context *context;
} callbacks;

static plankey_status build_context(void *user, plankey_context **out) {
    callbacks *self = user;
    pk_py_scope scope = pk_py_enter();
    self->built = scope.type ? NULL : PyObject_CallNoArgs(self->build);
    bool ok = self->built && pk_py_to_shared_context(self->built, (void *)&self->context);
    pk_py_leave(scope);
    *out = self->context;
    return ok ? PLANKEY_OK : pk_py_callback_failed();
}

static plankey_status make_plan(void *user, plankey_plan *plan) {
    const callbacks *self = user;
    pk_py_scope scope = pk_py_enter();
    pk_span data;
    PyObject *source = scope.type ? NULL : PyObject_CallNoArgs(self->make_plan);
    PyObject *owner = source ? pk_py_borrow_source(source, &data) : NULL;
    bool ok = owner && pk_py_check(pk_plan_read(plan, data, self->context)) == 0;
    Py_XDECREF(owner);
    Py_XDECREF(source);
    pk_py_leave(scope);
    return ok ? PLANKEY_OK : pk_py_callback_failed();
}

/* The function takes the plan's bytes, and returns None to take it or else the reason not to. */
static plankey_status accept_plan(void *user, const uint8_t *data, size_t size) {
    const callbacks *self = user;
    pk_py_scope scope = pk_py_enter();
    plankey_status status = PLANKEY_OK;
    PyObject *bytes =
        scope.type ? NULL : PyBytes_FromStringAndSize((const char *)data, (Py_ssize_t)size);
    PyObject *verdict = bytes ? PyObject_CallFunctionObjArgs(self->accept, bytes, NULL) : NULL;
    if (verdict != Py_None) {
        PyObject *reason = verdict ? PyUnicode_AsEncodedString(verdict, "utf-8", "replace") : NULL;
        status = reason ? plankey_error_set(PLANKEY_UNFIT, PyBytes_AsString(reason))
                        : pk_py_callback_failed();
        Py_XDECREF(reason);
    }
    Py_XDECREF(verdict);
    Py_XDECREF(bytes);
    pk_py_leave(scope);
    return status;
}

static plankey_status condition(void *user, const char *name, plankey_key *digest) {
    return pk_py_condition(((const callbacks *)user)->conditions, name, digest);
}

static plankey_status record(void *user, plankey_conditions *out) {
    return pk_py_record(((const callbacks *)user)->conditions, "recorded", false, out);
}

static plankey_status record_request(void *user, plankey_conditions *out) {
    return pk_py_record(((const callbacks *)user)->conditions, "recorded_for_request", true, out);
}

static PyObject *describe(const plankey_result *result) {
    return Py_BuildValue("NsNdOs", pk_py_payload(result),
                         plankey_outcome_name(plankey_result_outcome(result)),
                         pk_py_from_key(plankey_result_key(result)), plankey_result_seconds(result),
                         plankey_result_status(result) == PLANKEY_STORE ? Py_True : Py_False,
                         plankey_result_reason(result));
}

static PyObject *cache_plan(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_call_options options = pk_py_call_options();
    callbacks self = {0};
    plankey_cache *cache = NULL;
    plankey_context *request = NULL;
    plankey_result *result = NULL;
    PyObject *request_object = NULL;
    pk_span pin = {0};
    int strict = 0;
    if (!PyArg_ParseTuple(arguments, "O&OOOOzddp|OO&", pk_py_to_cache, &cache, &request_object,
                          &self.build, &self.make_plan, &self.accept, &options.label,
                          &options.wait_seconds, &options.explain_seconds, &strict,
                          &self.conditions, pk_py_to_optional_bytes, &pin) ||
        (request_object != Py_None && !pk_py_to_shared_context(request_object, (void *)&request))) {
        return NULL;
    }
    options.accept = accept_plan;
    if (self.conditions && self.conditions != Py_None) {
        options.condition = condition;
        options.record = record;
        options.record_request = record_request;
    }
    options.user = &self;
    options.strict = strict;
    options.reports_itself = true;
    PyThreadState *thread = PyEval_SaveThread();
    plankey_context *context = NULL;
    plankey_status status =
        pin.data ? build_context(&self, &context)
                 : plankey_planner_run_request(cache, request, build_context, make_plan, &self,
                                               &options, NULL, &result);
    if (pin.data && status == PLANKEY_OK) {
        status =
            plankey_pin_run(pin.data, cache, context, make_plan, &self, &options, NULL, &result);
    }
    PyEval_RestoreThread(thread);
    PyObject *answer = pk_py_end_call(status, result, describe);
    Py_XDECREF(self.built);
    return answer;
}

PyMethodDef pk_py_planner_functions[] = {
    {"cache_plan", cache_plan, METH_VARARGS, NULL},
    {0},
};
