/* The stable ABI takes one call to get an item and another to get its value, and those cost more
 * than all the rest of encoding a number. So this file, and no other, reads items and floats from
 * the objects' memory, as the public macros PyList_GET_ITEM, PyTuple_GET_ITEM and PyFloat_AS_DOUBLE
 * do in an extension for one version of Python. It does that only on versions whose layouts are
 * known, and after checking them. On any other, the caller's usual path gives the same bytes. */
#include "ext/numbers.h"

#include "canon/emit.h"

#include <stdlib.h>

/* Raise this once the three layouts below have been compared with the headers of a newer 3.x. */
enum { NEWEST_KNOWN_MINOR = 13 };

typedef struct list_layout {
    PyVarObject head;
    PyObject **items;
} list_layout;

typedef struct tuple_layout {
    PyVarObject head;
    PyObject *items[];
} tuple_layout;

typedef struct float_layout {
    PyObject head;
    double value;
} float_layout;

static bool layouts_known;

static PyObject *const *items_of(PyObject *array) {
    return PyList_CheckExact(array) ? ((list_layout *)array)->items
                                    : ((tuple_layout *)array)->items;
}

static double value_of(PyObject *number) {
    return ((float_layout *)number)->value;
}

int pk_py_numbers_init(void) {
    const char *version = Py_GetVersion();
    if (strncmp(version, "3.", 2) != 0 || strtol(version + 2, NULL, 10) > NEWEST_KNOWN_MINOR) {
        return 0;
    }
    PyObject *list = Py_BuildValue("[d]", 0.1);
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    if (tuple) {
        PyObject *item = PyList_GetItem(list, 0);
        layouts_known =
            items_of(list)[0] == item && items_of(tuple)[0] == item && value_of(item) == 0.1;
    }
    Py_XDECREF(list);
    Py_XDECREF(tuple);
    return tuple ? 0 : -1;
}

PK_FLATTEN uint8_t *pk_py_put_numbers(uint8_t *at, const uint8_t *end, PyObject *array,
                                      Py_ssize_t *next) {
    enum { AHEAD = 24 }; /* how early to fetch an item, since a long array outgrows the cache */
    if (!layouts_known) {
        return at;
    }
    PyObject *const *items = items_of(array);
    Py_ssize_t i = *next;
    Py_ssize_t stop = Py_SIZE(array) - AHEAD; /* the last few are left to the caller */
    /* A loop for each type is quicker than one for both. They take turns until neither moves. */
    for (Py_ssize_t before = -1; before < i;) {
        before = i;
        for (; i < stop && at <= end && PyFloat_CheckExact(items[i]); i++) {
            __builtin_prefetch(items[i + AHEAD]);
            at = pk_put_float(at, value_of(items[i]));
        }
        for (; i < stop && at <= end && PyLong_CheckExact(items[i]); i++) {
            __builtin_prefetch(items[i + AHEAD]);
            int overflow;
            long long number = PyLong_AsLongLongAndOverflow(items[i], &overflow);
            if (__builtin_expect(overflow, 0)) {
                stop = i;
                break;
            }
            at = pk_put_int(at, number);
        }
    }
    *next = i;
    return at;
}
