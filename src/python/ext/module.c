/* The module, its submodules and the command. */
#include "ext/core.h"

#include "cli/cli.h"
#include "ext/store/opener.h"

#include <limits.h>

static PyObject *run_command(PyObject *module, PyObject *arguments) {
    (void)module;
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

static bool add_submodule(const char *name, int (*fill)(PyObject *)) {
    PyObject *package = PyImport_AddModule("plankey");
    PyObject *submodule = package ? PyImport_AddModule(name) : NULL;
    return submodule && fill(submodule) == 0 &&
           PyModule_AddObjectRef(package, strchr(name, '.') + 1, submodule) == 0;
}

static int add_submodules(PyObject *module) {
    (void)module;
    bool added = add_submodule("plankey._placed", pk_py_add_placed) &&
                 add_submodule("plankey._store", pk_py_add_store) &&
                 add_submodule("plankey._tensor", pk_py_add_tensor) &&
                 add_submodule("plankey._torchrec", pk_py_add_torchrec);
    return added ? 0 : -1;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {{"run_command", run_command, METH_VARARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "plankey._core", .m_size = -1,
                                     .m_methods = functions};
    static int (*const parts[])(PyObject *) = {
        pk_py_add_errors, pk_py_add_key,     pk_py_add_encode,     pk_py_add_decode,
        pk_py_add_array,  pk_py_add_context, pk_py_add_planner,    pk_py_add_cache,
        pk_py_add_manage, pk_py_add_diff,    pk_py_add_conditions, pk_py_add_pin,
        add_submodules};
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "version", plankey_version()) < 0) {
        Py_CLEAR(module);
    }
    for (size_t i = 0; module && i < PK_COUNT(parts); i++) {
        if (parts[i](module) < 0) {
            Py_CLEAR(module);
        }
    }
    return module;
}
