/* plankey.Context. */
#include "ext/core.h"

#include "context/context.h"
#include "context/hide.h"
#include "context/state.h"
#include "ext/survey.h"
#include "plan/diff.h"
#include "plan/hide.h"

typedef struct context_object {
    PyObject_HEAD
    plankey_context *context;
    pk_py_survey survey; /* of `inputs`; NULL for a context that has none, or came as msgpack */
} context_object;

static PyTypeObject *context_type;

static plankey_context *context_of(PyObject *self) {
    return ((context_object *)self)->context;
}

int pk_py_to_context(PyObject *object, void *context) {
    if (!Py_IS_TYPE(object, context_type)) {
        pk_py_raise(pk_invalid(NULL, "expected a plankey.Context"));
        return 0;
    }
    *(plankey_context **)context = context_of(object);
    return 1;
}

int pk_py_to_shared_context(PyObject *object, void *context) {
    const uint8_t *data = NULL;
    size_t size = 0;
    plankey_key key;
    return pk_py_to_context(object, context) &&
           pk_py_check(plankey_context_encode(context_of(object), &data, &size)) == 0 &&
           pk_py_check(plankey_context_key(context_of(object), &key)) == 0;
}

static bool is_msgpack(PyObject *source) {
    return PyBytes_Check(source) || PyByteArray_Check(source) || PyMemoryView_Check(source);
}

PyObject *pk_py_borrow_source(PyObject *source, pk_span *out) {
    if (is_msgpack(source)) {
        return pk_py_borrow_bytes(source, out);
    }
    plankey_writer writer = {0};
    PyObject *bytes = pk_py_write(&writer, source) == 0 ? pk_py_writer_bytes(&writer) : NULL;
    PyObject *owner = bytes ? pk_py_borrow_bytes(bytes, out) : NULL;
    Py_XDECREF(bytes);
    pk_writer_release(&writer);
    return owner;
}

static bool write_source(plankey_writer *writer, PyObject *source, pk_py_survey *survey) {
    PyObject *inputs =
        PyDict_CheckExact(source) ? Py_XNewRef(PyDict_GetItemString(source, "inputs")) : NULL;
    if (!inputs) {
        return pk_py_write(writer, source) == 0;
    }
    survey->orders = PyList_New(0);
    survey->classes = survey->orders ? PySet_New(NULL) : NULL;
    bool ok = survey->classes && pk_py_write_surveyed(writer, source, survey) == 0 &&
              pk_py_survey_orders(survey, inputs) == 0;
    Py_DECREF(inputs);
    return ok;
}

static bool read_context(PyObject *source, context_object *self) {
    plankey_context **out = &self->context;
    plankey_writer writer = {0};
    pk_span data;
    PyObject *owner = is_msgpack(source) ? pk_py_borrow_bytes(source, &data) : NULL;
    bool ok = owner ? pk_py_check(plankey_context_decode(data.data, data.size, out)) == 0
                    : !PyErr_Occurred() && write_source(&writer, source, &self->survey) &&
                          pk_py_check(pk_context_of_writer(&writer, out)) == 0;
    pk_writer_release(&writer);
    Py_XDECREF(owner);
    return ok;
}

static PyObject *context_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"source", NULL};
    PyObject *source = NULL;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:Context", names, &source)) {
        return NULL;
    }
    if (Py_IS_TYPE(source, type)) {
        return Py_NewRef(source);
    }
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !read_context(source, (context_object *)self)) {
        Py_CLEAR(self);
    }
    return self;
}

static void context_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    plankey_context_free(context_of(self));
    Py_XDECREF(((context_object *)self)->survey.orders);
    Py_XDECREF(((context_object *)self)->survey.classes);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *context_key(PyObject *self, PyObject *Py_UNUSED(unused)) {
    plankey_key key;
    return pk_py_check(plankey_context_key(context_of(self), &key)) == 0 ? pk_py_from_key(&key)
                                                                         : NULL;
}

static PyObject *context_check(PyObject *self, PyObject *source) {
    plankey_plan *plan = NULL;
    pk_span data;
    PyObject *owner = pk_py_borrow_source(source, &data);
    bool fits = owner && pk_py_check(plankey_plan_new(&plan)) == 0 &&
                pk_py_check(pk_plan_read(plan, data, context_of(self))) == 0 &&
                pk_py_check(plankey_plan_check(plan, context_of(self))) == 0;
    plankey_plan_free(plan);
    Py_XDECREF(owner);
    return fits ? Py_NewRef(Py_None) : NULL;
}

static PyObject *context_bytes(PyObject *self, PyObject *Py_UNUSED(unused)) {
    plankey_bytes *source = NULL;
    plankey_status status = pk_context_export(context_of(self), &source);
    return pk_py_take_bytes(status, source);
}

static PyObject *context_reduce(PyObject *self, PyObject *unused) {
    return Py_BuildValue("O(N)", Py_TYPE(self), context_bytes(self, unused));
}

static PyObject *context_survey(PyObject *self, PyObject *Py_UNUSED(unused)) {
    const pk_py_survey *survey = &((context_object *)self)->survey;
    return survey->orders ? PyTuple_Pack(2, survey->orders, survey->classes) : Py_NewRef(Py_None);
}

static PyObject *take_text(plankey_status status, pk_buffer *text) {
    const char *string = pk_buffer_string(text);
    bool ok = pk_py_check(status == PLANKEY_OK ? pk_buffer_status(text) : status) == 0;
    PyObject *out = ok ? PyUnicode_DecodeUTF8(string, (Py_ssize_t)text->size, "replace") : NULL;
    pk_buffer_free(text);
    return out;
}

static PyObject *context_withhold(PyObject *self, PyObject *value) {
    plankey_writer writer = {0};
    pk_buffer *withheld = &context_of(self)->withheld;
    bool ok = pk_py_write(&writer, value) == 0 &&
              pk_py_check(pk_writer_take(&writer, NULL, withheld)) == 0;
    pk_writer_release(&writer);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *context_mask(PyObject *self, PyObject *given) {
    pk_buffer text = {0};
    pk_span span;
    if (!pk_py_to_text(given, &span)) {
        return NULL;
    }
    pk_buffer_append(&text, span.data, span.size);
    pk_context_mask(context_of(self), &text);
    return take_text(PLANKEY_OK, &text);
}

static PyObject *context_remarks(PyObject *self, PyObject *arguments) {
    pk_span data[2];
    plankey_plan *plans[2] = {0};
    pk_buffer changes = {0};
    pk_moves moves;
    if (!PyArg_ParseTuple(arguments, "O&O&", pk_py_to_bytes, &data[0], pk_py_to_bytes, &data[1])) {
        return NULL;
    }
    plankey_status status = plankey_plan_decode(data[0].data, data[0].size, &plans[0]);
    status =
        status == PLANKEY_OK ? plankey_plan_decode(data[1].data, data[1].size, &plans[1]) : status;
    status = status == PLANKEY_OK
                 ? pk_diff_plans_briefly(plans[0], plans[1], context_of(self), &changes, &moves)
                 : status;
    plankey_plan_free(plans[0]);
    plankey_plan_free(plans[1]);
    PyObject *text = take_text(status, &changes);
    bool refused = text && pk_plan_refuse_secrets(data[1], context_of(self)) == PLANKEY_UNFIT;
    return text ? Py_BuildValue("Ns", text, refused ? plankey_error_message() : "") : NULL;
}

int pk_py_add_context(PyObject *module) {
    static PyMethodDef methods[] = {
        {"key", context_key, METH_NOARGS,
         "key($self, /)\n--\n\nThe key that the context's plans are stored under."},
        {"check", context_check, METH_O,
         "check($self, plan, /)\n--\n\n"
         "Raises UnfitError unless the plan, a dict or msgpack, fits the exact memory."},
        {"__bytes__", context_bytes, METH_NOARGS,
         "__bytes__($self, /)\n--\n\nThe source form, as msgpack."},
        {"_survey", context_survey, METH_NOARGS, NULL},
        {"_withhold", context_withhold, METH_O, NULL},
        {"_mask", context_mask, METH_O, NULL},
        {"_remarks", context_remarks, METH_VARARGS, NULL},
        {"__reduce__", context_reduce, METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        PK_PY_SLOT(Py_tp_new, context_new),
        PK_PY_SLOT(Py_tp_dealloc, context_dealloc),
        {Py_tp_methods, methods},
        {Py_tp_doc,
         "Context(source)\n--\n\n"
         "All that a plan depends on. `source` is the dict of a general context or of a table\n"
         "context, or its msgpack. A context never changes, and threads may share it."},
        {0},
    };
    static PyType_Spec spec = {"plankey.Context", sizeof(context_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, slots};
    context_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return context_type ? PyModule_AddType(module, context_type) : -1;
}
