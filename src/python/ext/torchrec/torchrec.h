/* What the files of plankey._torchrec share. */
#ifndef PK_EXT_TORCHREC_H
#define PK_EXT_TORCHREC_H

#include "ext/ext.h"

/* Borrows the plankey_context * in a capsule. Made for "O&", so 1 is success. */
int pk_py_to_context(PyObject *capsule, void *context);

/* Functions of the module; plankey/_torchrec.pyi describes them. */
PyObject *pk_py_add_search_space(PyObject *module, PyObject *arguments);
PyObject *pk_py_run_planner(PyObject *module, PyObject *arguments);
PyObject *pk_py_get_by_request(PyObject *module, PyObject *arguments);
PyObject *pk_py_put_by_request(PyObject *module, PyObject *arguments);
PyObject *pk_py_explain_miss(PyObject *module, PyObject *arguments);

#endif
