/* The shortcut for plain data. Each call returns false, with nothing written and no exception
 * set, if the value is not plain data or does not fit the memory that the writer has. */
#ifndef PK_EXT_PLAIN_H
#define PK_EXT_PLAIN_H

#include "ext/core.h"

enum { PK_PY_PLAIN_KEYS = 32 };

bool pk_py_write_plain(plankey_writer *writer, PyObject *value);

/* A record that holds a map of at most PK_PY_PLAIN_KEYS distinct keys. */
bool pk_py_write_plain_record(plankey_writer *writer, PyObject *name, PyObject *const *keys,
                              PyObject *const *values, size_t count);

#endif
