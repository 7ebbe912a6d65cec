/* Errors: a status, a cause and the path of the value at fault, kept for each thread. */
#ifndef PK_BASE_ERROR_H
#define PK_BASE_ERROR_H

#include "base/buffer.h"

/* A place in a value, as a chain of steps on the stack. NULL is the root. */
typedef struct pk_path {
    const struct pk_path *parent;
    pk_span field; /* with NULL data, the step is `index` */
    size_t index;
} pk_path;

#define PK_FIELD(parent, name) (&(const pk_path){(parent), pk_span_of(name), 0})
#define PK_SPAN_FIELD(parent, span) (&(const pk_path){(parent), (span), 0})
#define PK_INDEX(parent, index) (&(const pk_path){(parent), {NULL, 0}, (index)})

/* Appends `tables[3].shape` or `constraints["user id"]`. */
void pk_path_format(pk_buffer *out, const pk_path *path);

/* Appends the last step alone, with its dot if it `follows` another. */
void pk_path_step(pk_buffer *out, const pk_path *path, bool follows);

typedef struct pk_error {
    plankey_status status;
    char path[384];
    char message[1152];
    size_t cause_at; /* where the message goes on after the path; 0 if it does not start with it */
} pk_error;

/* Each sets this thread's error. Control characters are escaped, and arguments may point into the
 * current error. */
void pk_error_format(const pk_path *path, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void pk_error_format_at_byte(size_t offset, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void pk_error_format_errno(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Macros, so that static analysis sees which status comes back. */
#define pk_fail(status, ...) (pk_error_format(NULL, __VA_ARGS__), (plankey_status)(status))
#define pk_fail_at(status, path, ...)                                                              \
    (pk_error_format((path), __VA_ARGS__), (plankey_status)(status))
#define pk_invalid(path, ...) pk_fail_at(PLANKEY_INVALID, (path), __VA_ARGS__)
#define pk_invalid_at_byte(offset, ...)                                                            \
    (pk_error_format_at_byte((offset), __VA_ARGS__), (plankey_status)PLANKEY_INVALID)
#define pk_fail_errno(status, code, ...)                                                           \
    (pk_error_format_errno((code), __VA_ARGS__), (plankey_status)(status))
#define pk_no_memory() pk_fail(PLANKEY_NO_MEMORY, "out of memory")

/* For "%.*s": users' text, cut so that it cannot crowd the cause out of a message. */
#define PK_SPAN_ARGS(span) (int)((span).size < 200 ? (span).size : 200), (span).data

/* Returns from the function unless `call` gives PLANKEY_OK. Only for code with nothing to free. */
#define PK_TRY(call)                                                                               \
    do {                                                                                           \
        plankey_status pk_try_status = (call);                                                     \
        if (pk_try_status != PLANKEY_OK) {                                                         \
            return pk_try_status;                                                                  \
        }                                                                                          \
    } while (0)

/* The rule for NULL, at the top of each public function. PK_NEED returns PLANKEY_INVALID, and names
 * the first of up to four arguments that is NULL. PK_NEED_OUT first clears the output *out.
 * PK_NEED_OR is for a function that has no status, and PK_SET fills an output that may be NULL. */
#define PK_NEED(...) PK_NEED_FOUR(__VA_ARGS__, 1, 1, 1, 1)
#define PK_NEED_FOUR(a, b, c, d, ...)                                                              \
    PK_NEED_ONE(a);                                                                                \
    PK_NEED_ONE(b);                                                                                \
    PK_NEED_ONE(c);                                                                                \
    PK_NEED_ONE(d)
#define PK_NEED_ONE(argument)                                                                      \
    PK_NEED_OR(pk_invalid(NULL, "%s: the argument `%s` is NULL", __func__, #argument), argument)
#define PK_NEED_OUT(...)                                                                           \
    PK_CLEAR_FIRST(__VA_ARGS__, 1);                                                                \
    PK_NEED(__VA_ARGS__)
#define PK_CLEAR_FIRST(out, ...) PK_SET(out, NULL)
#define PK_NEED_OR(otherwise, present)                                                             \
    do {                                                                                           \
        if (!(present)) {                                                                          \
            return otherwise;                                                                      \
        }                                                                                          \
    } while (0)
#define PK_SET(out, value) ((out) ? (void)(*(out) = (value)) : (void)0)

/* Puts `outer` in front of the path of this thread's error. */
void pk_error_nest(const pk_path *outer);

/* Puts "`prefix`: " in front of this thread's message, and leaves its path. */
void pk_error_prefix(const char *prefix);

/* Keeps this thread's error in `sticky`, unless `status` is OK or `sticky` already has one.
 * Returns whether `sticky` is still free of errors. */
bool pk_error_keep(pk_error *sticky, plankey_status status);

/* Makes a kept error this thread's again, if there is one, and returns its status. */
plankey_status pk_error_raise(const pk_error *sticky);

/* PLANKEY_NO_MEMORY, with the error set, if the buffer has failed. */
plankey_status pk_buffer_status(const pk_buffer *buffer);

/* Copies a caller's struct that starts with its size into `out`, zeroing what it lacks. NULL gives
 * zeros. A longer struct is refused if it sets anything that this release does not know. */
plankey_status pk_sized_copy(void *out, size_t size, const void *in, const char *type);

#endif
