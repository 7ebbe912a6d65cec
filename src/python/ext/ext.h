/* What the parts of the extension share. Include it before any system header, as Python asks.
 *
 * The extension keeps to the stable ABI of Python 3.10, which lacks Py_buffer.
 * Unless a comment says otherwise, a function needs the GIL and fails as Python's
 * own do: NULL or -1, with an exception set. A PyObject * that it returns is a new reference. */
#ifndef PK_EXT_EXT_H
#define PK_EXT_EXT_H

#include <Python.h>

#include "canon/reader.h"

#include <plankey/cache.h>
#include <plankey/context.h>

/* Each fills the submodule of its name, such as plankey._tensor. */
int pk_py_add_placed(PyObject *submodule);
int pk_py_add_tensor(PyObject *submodule);
int pk_py_add_torchrec(PyObject *submodule);

/* For the table of a type's slots: ISO C has no conversion from a function to `void *`. */
#define PK_PY_SLOT(id, function) {(id), __extension__(void *)(function)}

/* The status of a call into the library, during which other threads may run Python. */
#define PK_PY_WITHOUT_GIL(call)                                                                    \
    __extension__({                                                                                \
        PyThreadState *pk_thread = PyEval_SaveThread();                                            \
        plankey_status pk_status = (call);                                                         \
        PyEval_RestoreThread(pk_thread);                                                           \
        pk_status;                                                                                 \
    })

/* Errors. */

/* Raises this thread's library error as the exception for `status`, and returns NULL. An exception
 * that is already set, as by a callback, stays instead. */
PyObject *pk_py_raise(plankey_status status);

/* For the end of a library call: 0 if `status` is PLANKEY_OK and no callback left an exception,
 * which may happen even in a call that succeeds. Otherwise raises as above. */
int pk_py_check(plankey_status status);

/* The other way: clears the exception, makes its text this thread's error, and returns `status`. */
plankey_status pk_py_take_exception(plankey_status status);

/* Brackets the Python code of a callback, with or without the GIL held. Entering sets aside the
 * exception of an earlier callback; leaving brings it back, in preference to a new one. Whichever
 * remains waits for pk_py_check. */
typedef struct pk_py_scope {
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback;
} pk_py_scope;

pk_py_scope pk_py_enter(void);
void pk_py_leave(pk_py_scope scope);

/* Values. */

/* Writes any Python value that has a form. A failure also sticks to the writer, and an error that
 * the writer already had is raised. */
int pk_py_write(plankey_writer *writer, PyObject *value);

/* The finished value of a writer, as bytes. */
PyObject *pk_py_writer_bytes(const plankey_writer *writer);

/* The value of canonical bytes. Arrays become lists and records plankey.Record. Raises where keys
 * would collapse in Python. */
PyObject *pk_py_decode(pk_span data);

/* Borrows the contents of a bytes-like object, for as long as the returned object lives. They do
 * not change, so they can be read without the GIL. */
PyObject *pk_py_borrow_bytes(PyObject *object, pk_span *out);

/* Arguments and results with a size. Never use the formats "s#", "y#" and "z#": when built with
 * Python 3.13's headers, they raise SystemError on earlier Pythons. */

/* These fill a pk_span, which is borrowed from the object. Made for "O&", so 1 is success. */
int pk_py_to_text(PyObject *str, void *span);
int pk_py_to_bytes(PyObject *bytes, void *span);
int pk_py_to_optional_bytes(PyObject *bytes_or_none, void *span);

/* A span whose data is NULL gives None. */
PyObject *pk_py_from_text(pk_span text);
PyObject *pk_py_from_bytes(pk_span bytes);

/* Ends a call that gives bytes: checks `status` as pk_py_check does, and frees them. */
PyObject *pk_py_take_bytes(plankey_status status, plankey_bytes *bytes);

/* Keys. */

PyObject *pk_py_from_key(const plankey_key *key);

/* Fills a plankey_key from whatever plankey.Key takes. Made for "O&", so 1 is success. */
int pk_py_to_key(PyObject *object, void *key);

/* Contexts. */

/* Borrows the plankey_context * of a plankey.Context. Made for "O&", so 1 is success. */
int pk_py_to_context(PyObject *object, void *context);

#endif
