/* The parts of plankey._core itself. */
#ifndef PK_EXT_CORE_H
#define PK_EXT_CORE_H

#include "ext/ext.h"

/* The functions of each file, and the classes. */
extern PyMethodDef pk_py_array_functions[], pk_py_cache_functions[], pk_py_conditions_functions[],
    pk_py_decode_functions[], pk_py_diff_functions[], pk_py_encode_functions[],
    pk_py_manage_functions[], pk_py_pin_functions[], pk_py_planner_functions[];
int pk_py_add_errors(PyObject *module);
int pk_py_add_key(PyObject *module);
int pk_py_add_context(PyObject *module);

/* plankey.InvalidError. */
extern PyObject *pk_py_invalid_error;

/* plankey.UnfitError. */
extern PyObject *pk_py_unfit_error;

/* Borrows a name from the module plankey._forms, which `slot` keeps from the first call on. */
PyObject *pk_py_forms(const char *name, PyObject **slot);

/* The status of a callback in which Python raised. */
#define pk_py_callback_failed() pk_fail(PLANKEY_FAILED, "Python raised an exception")

/* Fills a plankey_cache * from a handle, for "O&". */
int pk_py_to_cache(PyObject *handle, void *cache);

/* pk_py_to_context, for a context that is to be used without the GIL. It computes beforehand all
 * that the library would remember in it, so that threads only read it. */
int pk_py_to_shared_context(PyObject *object, void *context);

/* pk_py_borrow_bytes, for a context or plan that is given as msgpack or else as a Python value. */
PyObject *pk_py_borrow_source(PyObject *source, pk_span *out);

/* Options under which a wait is logged and Ctrl-C ends it; set the other fields as needed. */
plankey_call_options pk_py_call_options(void);

/* The callbacks for conditions, on an object with the methods of plankey._core._Conditions. The
 * second calls `method`, which the object may lack if it is `optional`. Neither needs the GIL. */
plankey_status pk_py_condition(PyObject *conditions, const char *name, plankey_key *digest);
plankey_status pk_py_record(PyObject *conditions, const char *method, bool optional,
                            plankey_conditions *out);

/* plankey._core.audit: sets the function that gets audit events, or None. */
PyObject *pk_py_audit(PyObject *module, PyObject *function);

/* A plankey_compute_fn whose `user` is a Python function that returns bytes. Needs no GIL. */
plankey_status pk_py_compute(void *function, plankey_bytes **out);

/* Ends a call that gives a result: checks `status` as pk_py_check does, and frees `result`. Returns
 * what `convert` makes of it. */
PyObject *pk_py_end_call(plankey_status status, plankey_result *result,
                         PyObject *(*convert)(const plankey_result *));
PyObject *pk_py_payload(const plankey_result *result);

/* The key as a Python int. */
PyObject *pk_py_key_to_int(const plankey_key *key);

#endif
