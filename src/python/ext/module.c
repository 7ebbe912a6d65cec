/* The module, its submodules and the command. */
#include "ext/core.h"

#include "cli/cli.h"
#include "ext/store/opener.h"
#include "store/remote.h"

#include <limits.h>

static PyObject *run_command(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t count = PyTuple_Size(arguments);
    char **argv = count < INT_MAX ? PyMem_Calloc((size_t)count + 1, sizeof *argv) : NULL;
    if (!argv) {
        return PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(arguments, i), &argv[i], NULL) < 0) {
            PyMem_Free(argv);
            return NULL;
        }
    }
    PyThreadState *thread = PyEval_SaveThread();
    int status = pk_cli_main((int)count, argv, &pk_py_store_opener);
    PyEval_RestoreThread(thread);
    PyMem_Free(argv);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(status);
}

static bool add_submodule(const char *name, int (*add)(PyObject *)) {
    PyObject *package = PyImport_AddModule("plankey");
    PyObject *submodule = package ? PyImport_AddModule(name) : NULL;
    return submodule && add(submodule) == 0 &&
           PyModule_AddObjectRef(package, strchr(name, '.') + 1, submodule) == 0;
}

static bool fill(PyObject *module) {
    PyMethodDef *tables[] = {
        pk_py_array_functions,  pk_py_cache_functions, pk_py_conditions_functions,
        pk_py_decode_functions, pk_py_diff_functions,  pk_py_encode_functions,
        pk_py_manage_functions, pk_py_pin_functions,   pk_py_planner_functions};
    bool ok = PyModule_AddStringConstant(module, "version", plankey_version()) == 0 &&
              PyModule_AddIntConstant(module, "PASSING", PK_FAULT_PASSING) == 0 &&
              PyModule_AddIntConstant(module, "LASTING", PK_FAULT_LASTING) == 0 &&
              PyModule_AddIntConstant(module, "REQUEST", PK_FAULT_REQUEST) == 0;
    for (size_t i = 0; ok && i < PK_COUNT(tables); i++) {
        ok = PyModule_AddFunctions(module, tables[i]) == 0;
    }
    return ok && pk_py_add_errors(module) == 0 && pk_py_add_key(module) == 0 &&
           pk_py_add_context(module) == 0 && add_submodule("plankey._placed", pk_py_add_placed) &&
           add_submodule("plankey._tensor", pk_py_add_tensor) &&
           add_submodule("plankey._torchrec", pk_py_add_torchrec);
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {{"run_command", run_command, METH_VARARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "plankey._core", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module)) {
        Py_CLEAR(module);
    }
    return module;
}
