/* The parts of plankey._core itself. */
#ifndef PK_EXT_CORE_H
#define PK_EXT_CORE_H

#include "ext/ext.h"

int pk_py_add_errors(PyObject *module);
int pk_py_add_key(PyObject *module);
int pk_py_add_encode(PyObject *module);
int pk_py_add_array(PyObject *module);
int pk_py_add_decode(PyObject *module);
int pk_py_add_cache(PyObject *module);
int pk_py_add_call(PyObject *module);

/* plankey.InvalidError. */
extern PyObject *pk_py_invalid_error;

/* Borrows a name from the module plankey._forms, which `slot` keeps from the first call on. */
PyObject *pk_py_forms(const char *name, PyObject **slot);

/* The key as a Python int. */
PyObject *pk_py_key_to_int(const plankey_key *key);

#endif
