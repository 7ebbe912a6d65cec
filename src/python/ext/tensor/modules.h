/* Compares PyTorch modules as `structure` sees them, several times as fast as Python can. */
#ifndef PK_EXT_TENSOR_MODULES_H
#define PK_EXT_TENSOR_MODULES_H

#include "ext/ext.h"

/* plankey._tensor.alike. The stub has its signature. */
PyObject *pk_py_alike(PyObject *module, PyObject *arguments);

#endif
