/* plankey._store: what plankey._fsspec needs from the library. */
#include "ext/ext.h"

#include "store/remote.h"

int pk_py_add_store(PyObject *submodule) {
    bool added = PyModule_AddIntConstant(submodule, "PASSING", PK_FAULT_PASSING) == 0 &&
                 PyModule_AddIntConstant(submodule, "LASTING", PK_FAULT_LASTING) == 0 &&
                 PyModule_AddIntConstant(submodule, "REQUEST", PK_FAULT_REQUEST) == 0;
    return added ? 0 : -1;
}
