/* What a Python value has that its encoding lacks: the order of its dicts, and its classes. */
#ifndef PK_EXT_SURVEY_H
#define PK_EXT_SURVEY_H

#include "ext/core.h"

typedef struct pk_py_survey {
    PyObject *orders;  /* a list: the keys of each dict that has several, as a list */
    PyObject *classes; /* a set */
} pk_py_survey;

/* Adds the dicts that `value` is or holds through lists, tuples and dicts. It must have been
 * written, which bounds its size. Returns -1 with an exception set. */
int pk_py_survey_orders(const pk_py_survey *survey, PyObject *value);

/* pk_py_write, which also surveys each object of another class, and the form that stands for it. */
int pk_py_write_surveyed(plankey_writer *writer, PyObject *value, const pk_py_survey *survey);

#endif
