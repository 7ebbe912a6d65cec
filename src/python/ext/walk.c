/* From Python objects to a writer. Exact built-in types are written here, and plankey._forms says
 * how to reduce each other class to them. */
#include "ext/core.h"

typedef struct walk {
    plankey_writer *writer;
    /* The objects that are being written, outermost first. One may stand for another, which adds
     * no level to the value, hence the room to spare. */
    PyObject *open[4 * PLANKEY_MAX_DEPTH];
    size_t depth;
    unsigned visited;
} walk;

/* The fields of a plankey._forms.Rule. */
enum { RULE_NAME, RULE_REDUCE, RULE_FIELDS, RULE_HAS_DICT };

static void write_value(walk *self, PyObject *value);

/* Sticks the Python exception to the writer. An InvalidError gives way to one with the path. */
static void fail_from_python(plankey_writer *writer) {
    if (!PyErr_ExceptionMatches(pk_py_invalid_error)) {
        pk_writer_fail(writer, pk_fail(PLANKEY_FAILED, "Python raised an exception"));
        return;
    }
    PyObject *type = NULL;
    PyObject *exception = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &exception, &traceback);
    PyObject *text = PyObject_Str(exception);
    PyObject *cause = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    pk_writer_fail(writer, pk_invalid(NULL, "%s", cause ? PyBytes_AsString(cause) : ""));
    Py_XDECREF(cause);
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(exception);
    Py_XDECREF(traceback);
}

static void write_bigint(plankey_writer *writer, PyObject *value, bool negative) {
    PyObject *magnitude = PyNumber_Absolute(value);
    PyObject *bits = magnitude ? PyObject_CallMethod(magnitude, "bit_length", NULL) : NULL;
    Py_ssize_t size = bits ? (PyLong_AsSsize_t(bits) + 7) / 8 : 0;
    PyObject *digits = size ? PyObject_CallMethod(magnitude, "to_bytes", "ns", size, "big") : NULL;
    if (digits) {
        plankey_write_bigint(writer, negative, PyBytes_AsString(digits), (size_t)size);
    } else {
        fail_from_python(writer);
    }
    Py_XDECREF(digits);
    Py_XDECREF(bits);
    Py_XDECREF(magnitude);
}

static void write_int(plankey_writer *writer, PyObject *value) {
    int overflow = 0;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) {
        write_bigint(writer, value, overflow < 0);
    } else {
        plankey_write_int(writer, number);
    }
}

/* Data is NULL if the writer has failed. */
static pk_span text_of(plankey_writer *writer, PyObject *string) {
    Py_ssize_t size = 0;
    const char *text = PyUnicode_AsUTF8AndSize(string, &size);
    if (!text && PyErr_ExceptionMatches(PyExc_UnicodeEncodeError)) {
        PyErr_Clear();
        pk_writer_fail(writer, pk_invalid(NULL, "the string has a lone surrogate, which UTF-8 "
                                                "cannot hold: pass bytes instead"));
    } else if (!text) {
        fail_from_python(writer);
    }
    return (pk_span){text, (size_t)size};
}

static void write_string(plankey_writer *writer, PyObject *value) {
    pk_span text = text_of(writer, value);
    if (text.data) {
        pk_write_span(writer, text);
    }
}

/* Takes over `value`, which is NULL if Python raised. */
static void write_new(walk *self, PyObject *value) {
    if (value) {
        write_value(self, value);
        Py_DECREF(value);
    } else {
        fail_from_python(self->writer);
    }
}

/* A hook may change the container, so the size is not trusted: PyList_GetItem checks it. */
static void write_array(walk *self, PyObject *array, Py_ssize_t size,
                        PyObject *(*item_at)(PyObject *, Py_ssize_t)) {
    plankey_write_array(self->writer);
    for (Py_ssize_t i = 0; i < size && pk_writer_ok(self->writer); i++) {
        PyObject *item = item_at(array, i);
        if (item) {
            write_value(self, item);
        } else {
            fail_from_python(self->writer);
        }
    }
    plankey_write_end(self->writer);
}

static void write_dict(walk *self, PyObject *dict) {
    Py_ssize_t at = 0;
    PyObject *key = NULL;
    PyObject *value = NULL;
    plankey_write_map(self->writer);
    while (pk_writer_ok(self->writer) && PyDict_Next(dict, &at, &key, &value)) {
        Py_INCREF(value);
        write_value(self, key);
        if (pk_writer_ok(self->writer)) {
            write_value(self, value);
        }
        Py_DECREF(value);
    }
    plankey_write_end(self->writer);
}

static void write_set(walk *self, PyObject *set) {
    PyObject *items = PySequence_Tuple(set);
    if (!items) {
        fail_from_python(self->writer);
        return;
    }
    pk_write_distinct_set(self->writer);
    for (Py_ssize_t i = 0; i < PyTuple_Size(items) && pk_writer_ok(self->writer); i++) {
        write_value(self, PyTuple_GetItem(items, i));
    }
    plankey_write_end(self->writer);
    Py_DECREF(items);
}

/* The object's values for `fields`, or NULL if they are not exactly its attributes. */
static PyObject *field_values(PyObject *object, PyObject *fields, bool has_dict) {
    Py_ssize_t count = Py_SIZE(fields);
    PyObject *dict = has_dict ? PyObject_GenericGetDict(object, NULL) : NULL;
    bool whole = !has_dict || (dict && PyDict_Size(dict) == count);
    PyObject *values = whole ? PyTuple_New(count) : NULL;
    for (Py_ssize_t i = 0; values && i < count; i++) {
        PyObject *name = PyTuple_GetItem(fields, i);
        PyObject *value =
            dict ? Py_XNewRef(PyDict_GetItem(dict, name)) : PyObject_GenericGetAttr(object, name);
        if (!value || PyTuple_SetItem(values, i, value) < 0) {
            Py_CLEAR(values);
        }
    }
    Py_XDECREF(dict);
    if (!values) {
        PyErr_Clear(); /* the rule's function takes over, and meets any real error again */
    }
    return values;
}

/* A shortcut for the usual dataclass: writes what the rule's function would return. */
static bool write_fields(walk *self, PyObject *object, PyObject *rule) {
    PyObject *fields = PyTuple_GetItem(rule, RULE_FIELDS);
    bool has_dict = PyTuple_GetItem(rule, RULE_HAS_DICT) == Py_True;
    PyObject *values = fields == Py_None ? NULL : field_values(object, fields, has_dict);
    if (!values) {
        return false;
    }
    plankey_write_map(self->writer);
    for (Py_ssize_t i = 0; i < Py_SIZE(fields) && pk_writer_ok(self->writer); i++) {
        write_string(self->writer, PyTuple_GetItem(fields, i));
        if (pk_writer_ok(self->writer)) {
            write_value(self, PyTuple_GetItem(values, i));
        }
    }
    plankey_write_end(self->writer);
    Py_DECREF(values);
    return true;
}

static void open_record(plankey_writer *writer, PyObject *name) {
    pk_span text = text_of(writer, name);
    if (text.data) {
        pk_write_record_n(writer, text);
    }
}

static void write_by_rule(walk *self, PyObject *object) {
    static PyObject *rules;
    PyObject *rule =
        pk_py_forms("rules", &rules) ? PyObject_GetItem(rules, (PyObject *)Py_TYPE(object)) : NULL;
    if (!rule) {
        fail_from_python(self->writer);
        return;
    }
    PyObject *name = PyTuple_GetItem(rule, RULE_NAME);
    if (name != Py_None) {
        open_record(self->writer, name);
    }
    if (pk_writer_ok(self->writer) && !write_fields(self, object, rule)) {
        PyObject *reduce = PyTuple_GetItem(rule, RULE_REDUCE);
        write_new(self, PyObject_CallFunctionObjArgs(reduce, object, NULL));
    }
    if (name != Py_None) {
        plankey_write_end(self->writer);
    }
    Py_DECREF(rule);
}

static void write_record(walk *self, PyObject *record) {
    PyObject *name = PyObject_GetAttrString(record, "name");
    if (name) {
        open_record(self->writer, name);
        Py_DECREF(name);
    } else {
        fail_from_python(self->writer);
    }
    if (pk_writer_ok(self->writer)) {
        write_new(self, PyObject_GetAttrString(record, "value"));
    }
    plankey_write_end(self->writer);
}

static void write_instance(walk *self, PyObject *object) {
    static PyObject *record_type;
    static PyObject *encoded_type;
    if (!pk_py_forms("Record", &record_type) || !pk_py_forms("Encoded", &encoded_type)) {
        fail_from_python(self->writer);
    } else if ((PyObject *)Py_TYPE(object) == record_type) {
        write_record(self, object);
    } else if ((PyObject *)Py_TYPE(object) == encoded_type) {
        plankey_write_msgpack(self->writer, PyBytes_AsString(object), (size_t)Py_SIZE(object));
    } else {
        write_by_rule(self, object);
    }
}

static bool can_open(walk *self, const PyObject *object) {
    for (size_t i = 0; i < self->depth; i++) {
        if (self->open[i] == object) {
            pk_writer_fail(self->writer, pk_invalid(NULL, "a cycle: the value contains itself"));
            return false;
        }
    }
    if (self->depth == PK_COUNT(self->open)) {
        pk_writer_fail(self->writer, pk_invalid(NULL, "nested too deep"));
    } else if (++self->visited % 65536 == 0 && PyErr_CheckSignals() < 0) {
        fail_from_python(self->writer);
    }
    return pk_writer_ok(self->writer);
}

/* Holds a reference, since Python code may run here and drop the container's. */
static void write_compound(walk *self, PyObject *object) {
    const PyTypeObject *type = Py_TYPE(object);
    Py_INCREF(object);
    if (can_open(self, object)) {
        self->open[self->depth++] = object;
        if (type == &PyDict_Type) {
            write_dict(self, object);
        } else if (type == &PyList_Type) {
            write_array(self, object, Py_SIZE(object), PyList_GetItem);
        } else if (type == &PyTuple_Type) {
            write_array(self, object, Py_SIZE(object), PyTuple_GetItem);
        } else if (type == &PySet_Type || type == &PyFrozenSet_Type) {
            write_set(self, object);
        } else {
            write_instance(self, object);
        }
        self->depth--;
    }
    Py_DECREF(object);
}

static void write_value(walk *self, PyObject *value) {
    const PyTypeObject *type = Py_TYPE(value);
    if (type == &PyUnicode_Type) {
        write_string(self->writer, value);
    } else if (type == &PyLong_Type) {
        write_int(self->writer, value);
    } else if (type == &PyFloat_Type) {
        plankey_write_float(self->writer, PyFloat_AsDouble(value));
    } else if (value == Py_None) {
        plankey_write_nil(self->writer);
    } else if (type == &PyBool_Type) {
        plankey_write_bool(self->writer, value == Py_True);
    } else if (type == &PyBytes_Type) {
        plankey_write_bytes(self->writer, PyBytes_AsString(value), (size_t)Py_SIZE(value));
    } else {
        write_compound(self, value);
    }
}

int pk_py_write(plankey_writer *writer, PyObject *value) {
    walk self; /* not zeroed, which would cost as much as writing a small value */
    self.writer = writer;
    self.depth = 0;
    self.visited = 0;
    if (pk_writer_ok(writer)) {
        write_value(&self, value);
    }
    return pk_writer_ok(writer) ? 0 : pk_py_check(pk_error_raise(&writer->error));
}
