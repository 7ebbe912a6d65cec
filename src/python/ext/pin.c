/* Pins, which the command's code reads and writes. */
#include "ext/core.h"

#include "context/outline.h"
#include "pin/pin.h"
#include "json/file.h"

/* Takes the bytes, which may be NULL after a failure. */
static PyObject *take_bytes(plankey_status status, plankey_bytes *bytes) {
    PyObject *copy = pk_py_check(status) == 0
                         ? PyBytes_FromStringAndSize((const char *)plankey_bytes_data(bytes),
                                                     (Py_ssize_t)plankey_bytes_size(bytes))
                         : NULL;
    plankey_bytes_free(bytes);
    return copy;
}

/* The plan's msgpack, that of its context without options or None, and its key or None. */
static PyObject *describe(const pk_pin *pin) {
    plankey_bytes *bytes = NULL;
    plankey_status status = plankey_plan_encode(pin->plan, &bytes);
    PyObject *plan = take_bytes(status, bytes);
    PyObject *context = plan && !pin->context ? Py_NewRef(Py_None) : NULL;
    if (plan && pin->context) {
        status = pk_context_export_outline(pin->context, &bytes);
        context = take_bytes(status, bytes);
    }
    if (!context) {
        Py_XDECREF(plan);
        return NULL;
    }
    return Py_BuildValue("NNN", plan, context,
                         pin->has_key ? pk_py_from_key(&pin->key) : Py_NewRef(Py_None));
}

static PyObject *pin_read(PyObject *module, PyObject *contents) {
    pk_buffer data = {0};
    pk_pin pin = {0};
    pk_span span;
    PyObject *owner = pk_py_borrow_bytes(contents, &span);
    bool read = owner && (pk_buffer_append(&data, span.data, span.size) || PyErr_NoMemory()) &&
                pk_py_check(pk_file_to_msgpack(&data, PK_FILE_ANY, true)) == 0 &&
                pk_py_check(pk_pin_read(&pin, pk_buffer_span(&data))) == 0;
    PyObject *found = read ? describe(&pin) : NULL;
    (void)module;
    pk_pin_free(&pin);
    pk_buffer_free(&data);
    Py_XDECREF(owner);
    return found;
}

static PyObject *pin_write(PyObject *module, PyObject *arguments) {
    pk_span stored;
    plankey_context *context = NULL;
    PyObject *given_key = NULL;
    plankey_key key;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&O&O", pk_py_to_bytes, &stored, pk_py_to_context, &context,
                          &given_key) ||
        (given_key != Py_None && !pk_py_to_key(given_key, &key))) {
        return NULL;
    }
    plankey_plan *plan = NULL;
    pk_buffer text = {0};
    bool written =
        pk_py_check(plankey_plan_decode(stored.data, stored.size, &plan)) == 0 &&
        pk_py_check(pk_pin_write(&text, plan, context, given_key == Py_None ? NULL : &key)) == 0;
    PyObject *bytes =
        written ? PyBytes_FromStringAndSize((const char *)text.data, (Py_ssize_t)text.size) : NULL;
    pk_buffer_free(&text);
    plankey_plan_free(plan);
    return bytes;
}

static PyObject *context_outline(PyObject *module, PyObject *object) {
    plankey_context *context = NULL;
    plankey_bytes *bytes = NULL;
    (void)module;
    if (!pk_py_to_shared_context(object, (void *)&context)) {
        return NULL;
    }
    plankey_status status = pk_context_export_outline(context, &bytes);
    return take_bytes(status, bytes);
}

static PyObject *cache_pins(PyObject *module, PyObject *arguments) {
    plankey_cache *cache = NULL;
    plankey_key key;
    pk_buffer pins = {0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&O&", pk_py_to_cache, &cache, pk_py_to_key, &key)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    plankey_status status = pk_pins_fetch(cache, &key, &pins);
    PyEval_RestoreThread(thread);
    PyObject *list = pk_py_check(status) == 0 ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < PK_LENGTH(&pins, pk_pin); i++) {
        PyObject *item = describe(&PK_ITEMS(&pins, pk_pin)[i]);
        if (!item || PyList_Append(list, item) < 0) {
            Py_CLEAR(list);
        }
        Py_XDECREF(item);
    }
    pk_pins_free(&pins);
    return list;
}

int pk_py_add_pin(PyObject *module) {
    static PyMethodDef functions[] = {
        {"pin_read", pin_read, METH_O, NULL},
        {"pin_write", pin_write, METH_VARARGS, NULL},
        {"context_outline", context_outline, METH_O, NULL},
        {"cache_pins", cache_pins, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
