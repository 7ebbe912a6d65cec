/* Pins as bare bytes, for the TorchRec adapter. */
#include "ext/core.h"
#include "planner/stored.h"

#include "context/outline.h"
#include "pin/pin.h"
#include "json/file.h"

int pk_py_add_bare_pin(PyObject *module);
typedef struct fetch {
    plankey_cache *cache;
    pk_buffer *pins;
    plankey_key target;
} fetch;

/* Takes each entry and then refuses it, so that the look-up goes on to the next slot. */
static plankey_status collect(void *user, pk_span payload, const pk_entry *stored) {
    fetch *self = user;
    plankey_pin pin = {.has_key = true, .key = stored->place.key};
    if (pk_is_request_key(&pin.key) && pk_entry_source(stored, &self->target)) {
        return PLANKEY_OK;
    }
    plankey_status status = plankey_plan_decode(payload.data, payload.size, &pin.plan);
    if (status == PLANKEY_OK) {
        status = pk_entry_context(self->cache, stored, &pin.context);
    }
    if (status == PLANKEY_OK || status == PLANKEY_MISS) {
        if (pk_buffer_append(self->pins, &pin, sizeof pin)) {
            return pk_fail(PLANKEY_UNFIT, "taken");
        }
        status = pk_no_memory();
    }
    pk_pin_release(&pin);
    return status == PLANKEY_INVALID ? pk_fail(PLANKEY_UNFIT, "it is not a plan") : status;
}

static plankey_status visit(fetch *self, const plankey_key *key) {
    plankey_result *result = NULL;
    pk_call call;
    PK_TRY(pk_call_init(&call, NULL));
    call.inspecting = true;
    call.check = collect;
    call.self = self;
    plankey_status status = pk_cache_get(self->cache, key, &call, &result);
    plankey_result_free(result);
    return status;
}

static plankey_status pk_pins_fetch(plankey_cache *cache, const plankey_key *key, pk_buffer *pins) {
    fetch self = {.cache = cache, .pins = pins};
    plankey_status status = visit(&self, key);
    if (status == PLANKEY_OK) {
        plankey_key target = self.target;
        status = visit(&self, &target);
    }
    if (status != PLANKEY_OK && status != PLANKEY_MISS) {
        return status;
    }
    if (pins->size) {
        return PLANKEY_OK;
    }
    return status == PLANKEY_MISS ? status : pk_fail(PLANKEY_MISS, "the key leads to no plan");
}

static void pk_pins_free(pk_buffer *pins) {
    for (size_t i = 0; i < PK_LENGTH(pins, plankey_pin); i++) {
        pk_pin_release(&PK_ITEMS(pins, plankey_pin)[i]);
    }
    pk_buffer_free(pins);
}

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
static PyObject *describe(const plankey_pin *pin) {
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
    plankey_pin pin = {0};
    pk_span span;
    PyObject *owner = pk_py_borrow_bytes(contents, &span);
    bool read = owner && (pk_buffer_append(&data, span.data, span.size) || PyErr_NoMemory()) &&
                pk_py_check(pk_file_to_msgpack(&data, PK_FILE_ANY, true)) == 0 &&
                pk_py_check(pk_pin_parse(&pin, pk_buffer_span(&data))) == 0;
    PyObject *found = read ? describe(&pin) : NULL;
    (void)module;
    pk_pin_release(&pin);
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
        pk_py_check(pk_pin_print(&text, plan, context, given_key == Py_None ? NULL : &key)) == 0;
    PyObject *bytes =
        written ? PyBytes_FromStringAndSize((const char *)text.data, (Py_ssize_t)text.size) : NULL;
    pk_buffer_free(&text);
    plankey_plan_free(plan);
    return bytes;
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
    for (size_t i = 0; list && i < PK_LENGTH(&pins, plankey_pin); i++) {
        PyObject *item = describe(&PK_ITEMS(&pins, plankey_pin)[i]);
        if (!item || PyList_Append(list, item) < 0) {
            Py_CLEAR(list);
        }
        Py_XDECREF(item);
    }
    pk_pins_free(&pins);
    return list;
}

int pk_py_add_bare_pin(PyObject *module) {
    static PyMethodDef functions[] = {
        {"pin_read", pin_read, METH_O, NULL},
        {"pin_write", pin_write, METH_VARARGS, NULL},
        {"cache_pins", cache_pins, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
