#include "ext/tensor/modules.h"

#include <math.h>

/* What an entry of a module's __dict__ is. _repeats.py has the same numbers. */
typedef enum role { PARAMETERS, BUFFERS, CHILDREN, NOT_PERSISTENT, HOOKS, IGNORED, SETTING } role;

typedef struct comparer {
    PyObject *roles;
    PyObject *ids;
    PyObject *tensors;
} comparer;

static role role_of(const comparer *self, PyObject *name) {
    PyObject *number = PyDict_GetItem(self->roles, name);
    return number ? (role)PyLong_AsLong(number) : SETTING;
}

/* `known` is None, a bool, an int, a float, text, bytes or a tuple of those, so no Python code
 * runs. */
static bool same_setting(PyObject *known, PyObject *other) {
    if (known == other || Py_TYPE(known) != Py_TYPE(other)) {
        return known == other;
    }
    if (PyFloat_CheckExact(known)) {
        double a = PyFloat_AsDouble(known);
        double b = PyFloat_AsDouble(other);
        return a == b && !signbit(a) == !signbit(b);
    }
    if (!PyTuple_CheckExact(known)) {
        return (PyLong_CheckExact(known) || PyUnicode_CheckExact(known)) &&
               PyObject_RichCompareBool(known, other, Py_EQ) == 1;
    }
    bool same = PyTuple_Size(known) == PyTuple_Size(other);
    for (Py_ssize_t i = 0; same && i < PyTuple_Size(known); i++) {
        same = same_setting(PyTuple_GetItem(known, i), PyTuple_GetItem(other, i));
    }
    return same;
}

/* Goes through two dicts together: one of the module that is already described, which is called
 * "known" throughout, and one of the other module. */
typedef struct pairing {
    PyObject *dicts[2];
    Py_ssize_t places[2];
    PyObject *name, *known, *other;
    bool same; /* so far, in their size, their names and the order of those */
} pairing;

/* A subclass, such as OrderedDict, may keep an order of its own, so it passes only if empty. */
static pairing pair(PyObject *known, PyObject *other) {
    pairing made = {.dicts = {known, other}};
    if (known && other && PyDict_Check(known) && PyDict_Check(other)) {
        Py_ssize_t size = PyDict_Size(known);
        made.same = size == PyDict_Size(other) &&
                    (!size || (PyDict_CheckExact(known) && PyDict_CheckExact(other)));
    }
    return made;
}

static bool next_pair(pairing *self) {
    PyObject *name = NULL;
    if (!self->same || !PyDict_Next(self->dicts[0], &self->places[0], &self->name, &self->known)) {
        return false;
    }
    self->same = PyDict_Next(self->dicts[1], &self->places[1], &name, &self->other) &&
                 same_setting(self->name, name);
    return self->same;
}

static bool same_tensor_names(comparer *self, PyObject *known, PyObject *other) {
    pairing tensors = pair(known, other);
    while (next_pair(&tensors)) {
        tensors.same = tensors.known == Py_None ? tensors.other == Py_None
                                                : PyList_Append(self->tensors, tensors.other) == 0;
    }
    return tensors.same;
}

static bool same_module(comparer *self, PyObject *template, PyObject *module);

static bool same_children(comparer *self, PyObject *templates, PyObject *known, PyObject *other) {
    pairing children = pair(known, other);
    for (Py_ssize_t i = 0; next_pair(&children); i++) {
        PyObject *template = PyTuple_GetItem(templates, i);
        children.same = template && same_module(self, template, children.other);
    }
    return children.same;
}

static bool same_contents(comparer *self, PyObject *template, PyObject *held) {
    PyObject *known[HOOKS] = {0};
    PyObject *other[HOOKS] = {0};
    pairing entries = pair(PyTuple_GetItem(template, 1), held);
    while (next_pair(&entries)) {
        role kind = role_of(self, entries.name);
        if (kind < HOOKS) {
            known[kind] = entries.known;
            other[kind] = entries.other;
        } else if (kind == HOOKS) {
            entries.same = PyDict_Check(entries.other) && PyDict_Size(entries.other) == 0;
        } else if (kind == SETTING) {
            entries.same = same_setting(entries.known, entries.other);
        }
    }
    return entries.same && same_tensor_names(self, known[PARAMETERS], other[PARAMETERS]) &&
           same_tensor_names(self, known[BUFFERS], other[BUFFERS]) &&
           (!PyDict_Size(known[BUFFERS]) ||
            PyObject_RichCompareBool(known[NOT_PERSISTENT], other[NOT_PERSISTENT], Py_EQ) == 1) &&
           same_children(self, PyTuple_GetItem(template, 2), known[CHILDREN], other[CHILDREN]);
}

static bool same_module(comparer *self, PyObject *template, PyObject *module) {
    if ((PyObject *)Py_TYPE(module) != PyTuple_GetItem(template, 0)) {
        return false;
    }
    PyObject *held = PyObject_GenericGetDict(module, NULL);
    PyObject *id = held ? PyLong_FromVoidPtr(module) : NULL;
    bool same = id && PyList_Append(self->ids, id) == 0 && same_contents(self, template, held);
    Py_XDECREF(id);
    Py_XDECREF(held);
    return same;
}

PyObject *pk_py_alike(PyObject *module, PyObject *arguments) {
    comparer self = {0};
    PyObject *template = NULL;
    PyObject *other = NULL;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!OO!O!O!", &PyTuple_Type, &template, &other, &PyDict_Type,
                          &self.roles, &PyList_Type, &self.ids, &PyList_Type, &self.tensors)) {
        return NULL;
    }
    bool same = same_module(&self, template, other);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(same);
}
