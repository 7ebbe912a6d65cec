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
int pk_py_add_manage(PyObject *module);
int pk_py_add_diff(PyObject *module);
int pk_py_add_call(PyObject *module);

/* plankey.InvalidError. */
extern PyObject *pk_py_invalid_error;

/* Borrows a name from the module plankey._forms, which `slot` keeps from the first call on. */
PyObject *pk_py_forms(const char *name, PyObject **slot);

/* The status of a callback in which Python raised. */
#define pk_py_callback_failed() pk_fail(PLANKEY_FAILED, "Python raised an exception")

/* Fills a plankey_cache * from a handle, for "O&". */
int pk_py_to_cache(PyObject *handle, void *cache);

/* pk_py_result, with another conversion of the result, such as to its payload alone. */
PyObject *pk_py_end_call(plankey_status status, plankey_result *result,
                         PyObject *(*convert)(const plankey_result *));
PyObject *pk_py_payload(const plankey_result *result);

/* The key as a Python int. */
PyObject *pk_py_key_to_int(const plankey_key *key);

#endif
