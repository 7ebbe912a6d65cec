/* A shortcut for long lists and tuples of numbers. */
#ifndef PK_EXT_NUMBERS_H
#define PK_EXT_NUMBERS_H

#include "ext/core.h"

/* The shortcut does not pay for fewer items than this. */
enum { PK_PY_MANY_NUMBERS = 32 };

/* Turns the shortcut on if this Python suits it. Returns 0, or -1 with an exception set. */
int pk_py_numbers_init(void);

/* Encodes the items of `array`, an exact list or tuple, from the index *next on, into the memory at
 * `at`. The last place where a number may start is `end`. It stops there, or at the first item that
 * is no float or 64-bit integer, and may also stop sooner. Sets *next to the first item that is
 * left, and returns the end of the bytes. It never raises. */
uint8_t *pk_py_put_numbers(uint8_t *at, const uint8_t *end, PyObject *array, Py_ssize_t *next);

#endif
