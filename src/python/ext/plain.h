/* The shortcut for plain data. A call gives up, with nothing written and no exception
 * set, if the value is not plain data or does not fit the memory that the writer has. */
#ifndef PK_EXT_PLAIN_H
#define PK_EXT_PLAIN_H

#include "ext/core.h"

enum { PK_PY_PLAIN_KEYS = 32 };

bool pk_py_write_plain(plankey_writer *writer, PyObject *value);

/* PyList_GetItem or PyTuple_GetItem. */
typedef PyObject *(*pk_py_item_fn)(PyObject *array, Py_ssize_t index);

/* Adds items to the writer's open array, and returns the index of the first that it left. */
Py_ssize_t pk_py_write_plain_items(plankey_writer *writer, PyObject *array, pk_py_item_fn item_at,
                                   Py_ssize_t from);

/* A record that holds a map of at most PK_PY_PLAIN_KEYS distinct keys. */
bool pk_py_write_plain_record(plankey_writer *writer, PyObject *name, PyObject *const *keys,
                              PyObject *const *values, size_t count);

#endif
