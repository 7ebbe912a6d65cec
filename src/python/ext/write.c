/* Writes Python objects into a writer. Exact built-in types are written here. For any other class,
 * plankey._forms gives a rule that reduces its instances to those. */
#include "ext/plain.h"
#include "ext/survey.h"

/* A plankey._rules.Rule, unpacked. The last four fields borrow from `tuple`. */
typedef struct rule {
    PyObject *tuple;
    PyObject *type;     /* the class; this reference keeps another from taking its address */
    PyObject *name;     /* of the record to write, or None to write no record */
    PyObject *reduce;   /* a function from an instance to the value that stands for it */
    PyObject *fields;   /* for a dataclass, the names of its attributes; else empty */
    PyObject *has_dict; /* whether those are in the instance's __dict__ */
} rule;

typedef struct encoder {
    plankey_writer *writer;
    /* The objects that are being written, outermost first, for finding cycles. A rule may reduce
     * one object to another without nesting the value, so there can be more than PLANKEY_MAX_DEPTH.
     */
    PyObject *open[4 * PLANKEY_MAX_DEPTH];
    size_t depth;
    size_t polled;              /* the size of the value when signals were last checked */
    rule last;                  /* kept, since the next instance is often of the same class */
    const pk_py_survey *survey; /* or NULL */
    size_t sets;                /* how many are open; their items come in no fixed order */
} encoder;

static void write_value(encoder *self, PyObject *value);
static void write_by_type(encoder *self, PyObject *value);

/* Makes the Python exception the writer's error. An InvalidError is cleared and only its text kept,
 * so that it is raised again with the path of the value. */
static void fail_from_python(plankey_writer *writer) {
    pk_writer_fail(writer, PyErr_ExceptionMatches(pk_py_invalid_error)
                               ? pk_py_take_exception(PLANKEY_INVALID)
                               : pk_py_callback_failed());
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

/* Writes a str with `write`, as a string or as the name of a record. */
static void write_text(plankey_writer *writer, PyObject *string,
                       void (*write)(plankey_writer *, pk_span)) {
    Py_ssize_t size = 0;
    const char *text = PyUnicode_AsUTF8AndSize(string, &size);
    if (text) {
        write(writer, (pk_span){text, (size_t)size});
    } else if (PyErr_ExceptionMatches(PyExc_UnicodeEncodeError)) {
        PyErr_Clear();
        pk_writer_fail(writer, pk_invalid(NULL, "the string has a lone surrogate, which UTF-8 "
                                                "cannot hold: pass bytes instead"));
    } else {
        fail_from_python(writer);
    }
}

static void survey_form(encoder *self, PyObject *form) {
    if (self->survey && !self->sets && pk_writer_ok(self->writer) &&
        pk_py_survey_orders(self->survey, form) < 0) {
        fail_from_python(self->writer);
    }
}

static void survey_class(encoder *self, PyObject *type) {
    if (self->survey && PySet_Add(self->survey->classes, type) < 0) {
        fail_from_python(self->writer);
    }
}

/* Writes `value` and releases it. It is a new reference, or NULL if Python raised. */
static void write_new(encoder *self, PyObject *value) {
    if (value) {
        write_value(self, value);
        survey_form(self, value);
        Py_DECREF(value);
    } else {
        fail_from_python(self->writer);
    }
}

/* A hook may change a list, so its size is read anew each time. */
static void write_array(encoder *self, PyObject *array, pk_py_item_fn item_at) {
    plankey_write_array(self->writer);
    for (Py_ssize_t i = 0; pk_writer_ok(self->writer); i++) {
        i = pk_py_write_plain_items(self->writer, array, item_at, i);
        if (i >= Py_SIZE(array)) {
            break;
        }
        PyObject *item = Py_NewRef(item_at(array, i));
        write_by_type(self, item);
        Py_DECREF(item);
    }
    plankey_write_end(self->writer);
}

static void write_dict(encoder *self, PyObject *dict) {
    Py_ssize_t at = 0;
    PyObject *key = NULL;
    PyObject *value = NULL;
    plankey_write_map(self->writer);
    while (pk_writer_ok(self->writer) && PyDict_Next(dict, &at, &key, &value)) {
        Py_INCREF(value);
        write_value(self, key);
        write_value(self, value);
        Py_DECREF(value);
    }
    plankey_write_end(self->writer);
}

static void write_set(encoder *self, PyObject *set) {
    PyObject *items = PySequence_Tuple(set);
    if (!items) {
        fail_from_python(self->writer);
        return;
    }
    pk_write_distinct_set(self->writer);
    self->sets++;
    for (Py_ssize_t i = 0; i < PyTuple_Size(items) && pk_writer_ok(self->writer); i++) {
        write_value(self, PyTuple_GetItem(items, i));
    }
    self->sets--;
    plankey_write_end(self->writer);
    Py_DECREF(items);
}

/* Fills `names` with the rule's fields, and `values` with new references to the object's values for
 * them. Returns how many it got, which is too few if the object lacks a field or has other
 * attributes. */
static size_t get_fields(PyObject *object, const rule *how, PyObject **names, PyObject **values) {
    PyObject *dict = how->has_dict == Py_True ? PyObject_GenericGetDict(object, NULL) : NULL;
    bool whole = dict ? PyDict_Size(dict) == Py_SIZE(how->fields) : how->has_dict != Py_True;
    Py_ssize_t position = 0;
    Py_ssize_t got = 0;
    for (; whole && got < Py_SIZE(how->fields); got++) {
        PyObject *name = NULL;
        names[got] = PyTuple_GetItem(how->fields, got);
        if (!dict) {
            values[got] = PyObject_GenericGetAttr(object, names[got]);
        } else if (PyDict_Next(dict, &position, &name, &values[got]) && name == names[got]) {
            Py_INCREF(values[got]);
        } else {
            values[got] = Py_XNewRef(PyDict_GetItemWithError(dict, names[got]));
        }
        if (!values[got]) {
            break;
        }
    }
    Py_XDECREF(dict);
    return (size_t)got;
}

/* Writes a usual dataclass without calling its rule's function, which is slow. Returns false, with
 * nothing written, if the object is not that simple. */
static bool write_fields(encoder *self, PyObject *object, const rule *how) {
    PyObject *names[PK_PY_PLAIN_KEYS];
    PyObject *values[PK_PY_PLAIN_KEYS];
    size_t count = (size_t)Py_SIZE(how->fields);
    if (count == 0 || count > PK_PY_PLAIN_KEYS) {
        return false;
    }
    size_t got = get_fields(object, how, names, values);
    if (got < count) {
        PyErr_Clear(); /* the rule's function takes over, and meets any real error again */
    } else if (!pk_py_write_plain_record(self->writer, how->name, names, values, count)) {
        write_text(self->writer, how->name, pk_write_record_n);
        plankey_write_map(self->writer);
        for (size_t i = 0; i < count; i++) {
            write_value(self, names[i]);
            write_value(self, values[i]);
        }
        plankey_write_end(self->writer);
        plankey_write_end(self->writer);
    }
    for (size_t i = 0; i < got; i++) {
        if (got == count) {
            survey_form(self, values[i]);
        }
        Py_DECREF(values[i]);
    }
    return got == count;
}

static void forget_rule(encoder *self) {
    Py_CLEAR(self->last.tuple);
    Py_CLEAR(self->last.type);
}

static bool find_rule(encoder *self, PyObject *type) {
    static PyObject *rules;
    if (self->last.type == type) {
        return true;
    }
    forget_rule(self);
    survey_class(self, type);
    PyObject *tuple = pk_py_forms("rules", &rules) ? PyObject_GetItem(rules, type) : NULL;
    if (tuple) {
        self->last = (rule){tuple,
                            Py_NewRef(type),
                            PyTuple_GetItem(tuple, 0),
                            PyTuple_GetItem(tuple, 1),
                            PyTuple_GetItem(tuple, 2),
                            PyTuple_GetItem(tuple, 3)};
    }
    return tuple != NULL;
}

static void write_by_rule(encoder *self, PyObject *object) {
    if (!find_rule(self, (PyObject *)Py_TYPE(object))) {
        fail_from_python(self->writer);
        return;
    }
    if (PyType_Check(object)) {
        survey_class(self, object);
    }
    const rule how = self->last;
    Py_INCREF(how.tuple);
    if (how.name == Py_None) {
        write_new(self, PyObject_CallFunctionObjArgs(how.reduce, object, NULL));
    } else if (!write_fields(self, object, &how)) {
        write_text(self->writer, how.name, pk_write_record_n);
        if (pk_writer_ok(self->writer)) {
            write_new(self, PyObject_CallFunctionObjArgs(how.reduce, object, NULL));
        }
        plankey_write_end(self->writer);
    }
    Py_DECREF(how.tuple);
}

static void write_record(encoder *self, PyObject *record) {
    PyObject *name = PyObject_GetAttrString(record, "name");
    if (name) {
        write_text(self->writer, name, pk_write_record_n);
        Py_DECREF(name);
    } else {
        fail_from_python(self->writer);
    }
    if (pk_writer_ok(self->writer)) {
        write_new(self, PyObject_GetAttrString(record, "value"));
    }
    plankey_write_end(self->writer);
}

static void write_instance(encoder *self, PyObject *object) {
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

/* Says whether `object` can be entered: it closes no cycle, and is not too deep. After each
 * megabyte, this also gives Ctrl-C a chance. */
static bool can_open(encoder *self, const PyObject *object) {
    for (size_t i = 0; i < self->depth; i++) {
        if (self->open[i] == object) {
            pk_writer_fail(self->writer, pk_invalid(NULL, "a cycle: the value contains itself"));
            return false;
        }
    }
    if (self->depth == PK_COUNT(self->open)) {
        pk_writer_fail(self->writer, pk_invalid(NULL, "nested too deep"));
    } else if (self->writer->out.size - self->polled > 1 << 20) {
        self->polled = self->writer->out.size;
        if (PyErr_CheckSignals() < 0) {
            fail_from_python(self->writer);
        }
    }
    return pk_writer_ok(self->writer);
}

static void write_compound(encoder *self, PyObject *object) {
    const PyTypeObject *type = Py_TYPE(object);
    if (can_open(self, object)) {
        self->open[self->depth++] = object;
        if (type == &PyDict_Type) {
            write_dict(self, object);
        } else if (type == &PyList_Type) {
            write_array(self, object, PyList_GetItem);
        } else if (type == &PyTuple_Type) {
            write_array(self, object, PyTuple_GetItem);
        } else if (type == &PySet_Type || type == &PyFrozenSet_Type) {
            write_set(self, object);
        } else {
            write_instance(self, object);
        }
        self->depth--;
    }
}

static void write_by_type(encoder *self, PyObject *value) {
    const PyTypeObject *type = Py_TYPE(value);
    if (type == &PyUnicode_Type) {
        write_text(self->writer, value, pk_write_span);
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

/* Holds a reference to `value` meanwhile, since a hook may run and remove it from its container. */
static void write_value(encoder *self, PyObject *value) {
    Py_INCREF(value);
    if (pk_writer_ok(self->writer) && !pk_py_write_plain(self->writer, value)) {
        write_by_type(self, value);
    }
    Py_DECREF(value);
}

int pk_py_write_surveyed(plankey_writer *writer, PyObject *value, const pk_py_survey *survey) {
    encoder self; /* not zeroed, which would cost as much as writing a small value */
    self.writer = writer;
    self.depth = 0;
    self.survey = survey;
    self.sets = 0;
    self.polled = writer->out.size;
    self.last = (rule){0};
    write_value(&self, value);
    forget_rule(&self);
    return pk_writer_ok(writer) ? 0 : pk_py_check(pk_error_raise(&writer->error));
}

int pk_py_write(plankey_writer *writer, PyObject *value) {
    return pk_py_write_surveyed(writer, value, NULL);
}
