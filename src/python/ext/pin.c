/* The calls behind plankey.Pin. */
#include "ext/core.h"

#include "context/outline.h"
#include "pin/pin.h"
#include "plan/diff.h"

/* Takes a pin, which is NULL after a failure. Gives its file's bytes, the msgpack of its plan and
 * of its context, its key or None, and the doubles of its ranks' times. */
static PyObject *take_pin(plankey_status status, plankey_pin *pin) {
    plankey_bytes *plan = NULL;
    plankey_bytes *context = NULL;
    PyObject *parts = NULL;
    if (pk_py_check(status) == 0 && pk_py_check(plankey_plan_encode(pin->plan, &plan)) == 0 &&
        pk_py_check(pk_context_export_outline(pin->context, &context)) == 0) {
        parts = Py_BuildValue(
            "NNNNN", pk_py_from_bytes(pk_buffer_span(&pin->file)),
            pk_py_from_bytes(pk_bytes_span(plan)), pk_py_from_bytes(pk_bytes_span(context)),
            pin->has_key ? pk_py_from_key(&pin->key) : Py_NewRef(Py_None),
            PyBytes_FromStringAndSize((const char *)pin->times.data, (Py_ssize_t)pin->times.size));
    }
    plankey_bytes_free(plan);
    plankey_bytes_free(context);
    plankey_pin_free(pin);
    return parts;
}

static PyObject *pin_new(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *source = NULL;
    PyObject *given_key = NULL;
    plankey_context *context = NULL;
    plankey_plan *plan = NULL;
    plankey_pin *pin = NULL;
    plankey_key key;
    pk_span data;
    if (!PyArg_ParseTuple(arguments, "OO&O", &source, pk_py_to_context, &context, &given_key) ||
        (given_key != Py_None && !pk_py_to_key(given_key, &key))) {
        return NULL;
    }
    PyObject *owner = pk_py_borrow_source(source, &data);
    if (!owner) {
        return NULL;
    }
    plankey_status status = plankey_plan_decode(data.data, data.size, &plan);
    Py_DECREF(owner);
    if (status == PLANKEY_OK) {
        status = plankey_pin_new(plan, context, given_key == Py_None ? NULL : &key, &pin);
    }
    plankey_plan_free(plan);
    return take_pin(status, pin);
}

static PyObject *pin_load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path = NULL;
    plankey_pin *pin = NULL;
    if (!PyArg_ParseTuple(arguments, "y", &path)) {
        return NULL;
    }
    plankey_status status = PK_PY_WITHOUT_GIL(plankey_pin_read(path, &pin));
    return status == PLANKEY_MISS ? Py_NewRef(Py_None) : take_pin(status, pin);
}

static PyObject *pin_fetch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plankey_cache *cache = NULL;
    plankey_context *near = NULL;
    plankey_pin *pin = NULL;
    PyObject *given = NULL;
    const char *producer = NULL;
    plankey_key key;
    if (!PyArg_ParseTuple(arguments, "O&O&Oz", pk_py_to_cache, &cache, pk_py_to_key, &key, &given,
                          &producer) ||
        (given != Py_None && !pk_py_to_shared_context(given, (void *)&near))) {
        return NULL;
    }
    plankey_status status = PK_PY_WITHOUT_GIL(plankey_pin_fetch(cache, &key, near, producer, &pin));
    return take_pin(status, pin);
}

static PyObject *pin_prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path = NULL;
    plankey_cache *cache = NULL;
    return PyArg_ParseTuple(arguments, "yO&", &path, pk_py_to_cache, &cache) &&
                   pk_py_check(pk_pin_prepare(path, cache)) == 0
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyObject *pin_publish(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path = NULL;
    pk_span file;
    pk_span replacing;
    if (!PyArg_ParseTuple(arguments, "yO&O&", &path, pk_py_to_bytes, &file, pk_py_to_optional_bytes,
                          &replacing)) {
        return NULL;
    }
    plankey_status status = PK_PY_WITHOUT_GIL(pk_pin_publish(path, file, replacing));
    return status == PLANKEY_EXISTS || pk_py_check(status) == 0
               ? PyBool_FromLong(status == PLANKEY_OK)
               : NULL;
}

static PyObject *pin_moved_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    pk_span data[2];
    plankey_plan *plans[2] = {0};
    plankey_diff *diff = NULL;
    pk_moves moves = {0};
    bool found =
        PyArg_ParseTuple(arguments, "O&O&", pk_py_to_bytes, &data[0], pk_py_to_bytes, &data[1]) &&
        pk_py_check(plankey_plan_decode(data[0].data, data[0].size, &plans[0])) == 0 &&
        pk_py_check(plankey_plan_decode(data[1].data, data[1].size, &plans[1])) == 0 &&
        pk_py_check(pk_diff_plans(plans[0], plans[1], &diff, &moves)) == 0;
    plankey_diff_free(diff);
    plankey_plan_free(plans[0]);
    plankey_plan_free(plans[1]);
    return found ? PyLong_FromLongLong(moves.bytes) : NULL;
}

static PyObject *context_outline(PyObject *Py_UNUSED(module), PyObject *object) {
    plankey_context *context = NULL;
    plankey_bytes *bytes = NULL;
    if (!pk_py_to_shared_context(object, (void *)&context)) {
        return NULL;
    }
    plankey_status status = pk_context_export_outline(context, &bytes);
    return pk_py_take_bytes(status, bytes);
}

PyMethodDef pk_py_pin_functions[] = {
    {"pin_new", pin_new, METH_VARARGS, NULL},
    {"pin_load", pin_load, METH_VARARGS, NULL},
    {"pin_fetch", pin_fetch, METH_VARARGS, NULL},
    {"pin_prepare", pin_prepare, METH_VARARGS, NULL},
    {"pin_publish", pin_publish, METH_VARARGS, NULL},
    {"pin_moved_bytes", pin_moved_bytes, METH_VARARGS, NULL},
    {"context_outline", context_outline, METH_O, NULL},
    {0},
};
