/* The shortcut for plain data: scalars, lists, tuples and small dicts with string keys. A call
 * gives up, with nothing written and no exception set, if the value is anything else or does not
 * fit the memory that the writer has already. */
#ifndef PK_EXT_PLAIN_H
#define PK_EXT_PLAIN_H

#include "ext/core.h"

/* The most keys that a small dict has. */
enum { PK_PY_PLAIN_KEYS = 32 };

/* Writes `value` and returns true, or gives up. */
bool pk_py_write_plain(plankey_writer *writer, PyObject *value);

/* PyList_GetItem or PyTuple_GetItem. */
typedef PyObject *(*pk_py_item_fn)(PyObject *array, Py_ssize_t index);

/* Adds the items of `array`, from the index `from` on, to the array that the writer has open.
 * Returns the index of the first that it gave up on, or the length if there is none. */
Py_ssize_t pk_py_write_plain_items(plankey_writer *writer, PyObject *array, pk_py_item_fn item_at,
                                   Py_ssize_t from);

/* Writes a record called `name` that holds the map of `count` distinct `keys`, at most
 * PK_PY_PLAIN_KEYS, and their `values`. Returns false if it gives up. */
bool pk_py_write_plain_record(plankey_writer *writer, PyObject *name, PyObject *const *keys,
                              PyObject *const *values, size_t count);

#endif
