#include "ext/ext.h"

#include "base/error.h"
#include "base/system.h"
#include "ext/store/opener.h"
#include "store/remote.h"
#include "store/url.h"

typedef struct object_store {
    PyObject *backend; /* a plankey._fsspec.Backend */
    pk_remote remote;
} object_store;

/* Turns the exception that is set into this thread's error. */
static plankey_status from_exception(plankey_status status) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) {
        return pk_fail(PLANKEY_INTERRUPTED, "interrupted");
    }
    if (PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        return pk_no_memory();
    }
    return pk_py_take_exception(status);
}

/* One operation of the back end. Its arguments are a name and either `limit` or `data`, or with
 * `old` all three. */
typedef struct call {
    object_store *store;
    const char *operation;
    const char *name;
    const size_t *limit;
    pk_span data;

    /* Reads the result, with the GIL. */
    plankey_status (*receive)(const struct call *self, PyObject *result);
    void *out;
    const plankey_bytes *old;
} call;

static PyObject *argument_of(const call *self) {
    pk_span data = self->data.data ? self->data : pk_span_of("");
    if (self->old) {
        return Py_BuildValue("nNN", (Py_ssize_t)*self->limit,
                             pk_py_from_bytes(pk_bytes_span(self->old)), pk_py_from_bytes(data));
    }
    return self->limit ? PyLong_FromSize_t(*self->limit) : pk_py_from_bytes(data);
}

static plankey_status try_with_gil(const call *self, pk_attempt *attempt) {
    PyObject *argument = argument_of(self);
    PyObject *answer = argument ? PyObject_CallMethod(self->store->backend, "attempt", "dssO",
                                                      attempt->deadline - pk_clock(),
                                                      self->operation, self->name, argument)
                                : NULL;
    Py_XDECREF(argument);
    PyObject *result = NULL;
    const char *failure = NULL;
    int fault = PK_FAULT_LASTING;
    plankey_status status = PLANKEY_OK;
    if (!answer) {
        status = pk_fail(PLANKEY_INTERRUPTED, "interrupted"); /* the exception is the program's */
    } else if (!PyArg_ParseTuple(answer, "Ozi", &result, &failure, &fault)) {
        status = from_exception(PLANKEY_STORE);
    } else {
        status = failure ? pk_fail(PLANKEY_STORE, "%s", failure) : self->receive(self, result);
    }
    attempt->fault = (pk_fault)fault;
    Py_XDECREF(answer);
    return status;
}

static plankey_status try_call(void *user, pk_attempt *attempt) {
    pk_py_scope scope = pk_py_enter();
    plankey_status status = try_with_gil(user, attempt);
    pk_py_leave(scope);
    return status;
}

static plankey_status run(call self) {
    pk_remote *remote = &self.store->remote;
    return pk_remote_report(remote, pk_remote_run(remote, try_call, &self));
}

static plankey_status receive_object(const call *self, PyObject *result) {
    pk_span data;
    if (result == Py_None) {
        return pk_fail(PLANKEY_MISS, "there is no such object");
    }
    PyObject *owner = pk_py_borrow_bytes(result, &data);
    if (!owner) {
        return from_exception(PLANKEY_STORE);
    }
    plankey_status status = plankey_bytes_new(
        data.data, data.size < *self->limit ? data.size : *self->limit, self->out);
    Py_DECREF(owner);
    return status;
}

static plankey_status store_get(void *store, const char *name, size_t limit, bool reserved,
                                plankey_bytes **out) {
    (void)reserved;
    return run((call){store, "get", name, &limit, .receive = receive_object, .out = out});
}

/* Of a write, False means that the name was taken, or that the object had changed. */
static plankey_status receive_change(const call *self, PyObject *result) {
    (void)self;
    return result == Py_False ? pk_fail(PLANKEY_EXISTS, "the name is taken") : PLANKEY_OK;
}

static plankey_status store_put(void *store, const char *name, const void *data, size_t size) {
    return run((call){store, "put", name, .data = {data, size}, .receive = receive_change});
}

static plankey_status store_remove(void *store, const char *name) {
    return run((call){store, "remove", name, .receive = receive_change});
}

static plankey_status store_replace(void *store, const char *name, size_t limit,
                                    const plankey_bytes *old, const void *data, size_t size) {
    plankey_status status =
        run((call){store, "replace", name, &limit, {data, size}, receive_change, .old = old});
    return status == PLANKEY_EXISTS ? PLANKEY_MISS : status;
}

typedef struct listed {
    char name[201];
    unsigned long long size;
    long long used;
} listed;

typedef struct page {
    pk_buffer objects; /* of listed */
    pk_buffer next;
} page;

static plankey_status receive_page(const call *self, PyObject *result) {
    page *out = self->out;
    PyObject *objects = NULL;
    const char *text = NULL;
    pk_span next;
    if (!PyArg_ParseTuple(result, "O!O&", &PyList_Type, &objects, pk_py_to_bytes, &next)) {
        return from_exception(PLANKEY_STORE);
    }
    pk_buffer_append(&out->next, next.data, next.size);
    for (Py_ssize_t i = 0; i < PyList_Size(objects); i++) {
        listed object = {0};
        if (!PyArg_ParseTuple(PyList_GetItem(objects, i), "sKL", &text, &object.size,
                              &object.used)) {
            return from_exception(PLANKEY_STORE);
        }
        memcpy(object.name, text, strnlen(text, sizeof object.name - 1));
        pk_buffer_append(&out->objects, &object, sizeof object);
    }
    PK_TRY(pk_buffer_status(&out->next));
    return pk_buffer_status(&out->objects);
}

/* The page is copied out first, so that `visit` runs without the GIL and is never retried. */
static plankey_status store_list(void *store, const char *prefix, const plankey_bytes *cursor,
                                 plankey_store_visit_fn visit, void *user, plankey_bytes **next) {
    page found = {0};
    pk_span from = cursor ? pk_bytes_span(cursor) : pk_span_of("");
    plankey_status status =
        run((call){store, "page", prefix, .data = from, .receive = receive_page, .out = &found});
    for (size_t i = 0; status == PLANKEY_OK && i < PK_LENGTH(&found.objects, listed); i++) {
        const listed *object = &PK_ITEMS(&found.objects, listed)[i];
        status = visit(user, object->name, object->size, object->used);
    }
    if (status == PLANKEY_OK && found.next.size) {
        status = pk_buffer_to_bytes(&found.next, next);
    }
    pk_buffer_free(&found.objects);
    pk_buffer_free(&found.next);
    return status;
}

static void store_set_timeout(void *store, double seconds) {
    ((object_store *)store)->remote.timeout = seconds;
}

static void store_close(void *store) {
    pk_py_scope scope = pk_py_enter();
    Py_DECREF(((object_store *)store)->backend);
    pk_py_leave(scope);
    free(store);
}

static const plankey_store_vtable vtable = {
    .size = sizeof vtable,
    .get = store_get,
    .put = store_put,
    .remove = store_remove,
    .list = store_list,
    .set_timeout = store_set_timeout,
    .close = store_close,
    .replace = store_replace,
};

/* The URL as fsspec reads it, which is without escapes. */
static plankey_status plain_url(const char *url, pk_buffer *out) {
    pk_url parts;
    PK_TRY(pk_url_parse(url, &parts));
    /* Azure writes a container where others write a user: abfs://container@account. */
    bool container = pk_url_has_scheme(url, "abfs") || pk_url_has_scheme(url, "abfss") ||
                     pk_url_has_scheme(url, "az");
    if ((parts.user.data && !container) || parts.password.data || parts.query.size) {
        return pk_invalid(NULL, "an object store's URL takes no credentials or options: they come "
                                "from the environment or from fsspec's configuration");
    }
    pk_buffer_append(out, url, (size_t)(parts.path.data - url));
    pk_url_decode(out, parts.path);
    return pk_buffer_status(out);
}

static plankey_status open_backend(pk_span url, PyObject **out) {
    pk_py_scope scope = pk_py_enter();
    PyObject *text = pk_py_from_text(url);
    PyObject *module = text ? PyImport_ImportModule("plankey._fsspec") : NULL;
    *out = module ? PyObject_CallMethod(module, "open_backend", "O", text) : NULL;
    plankey_status status = *out ? PLANKEY_OK : from_exception(PLANKEY_INVALID);
    Py_XDECREF(module);
    Py_XDECREF(text);
    pk_py_leave(scope);
    return status;
}

static plankey_status open_store(const char *url, pk_store *out) {
    pk_buffer plain = {0};
    object_store *store = malloc(sizeof *store);
    plankey_status status = store ? plain_url(url, &plain) : pk_no_memory();
    if (status == PLANKEY_OK) {
        status = pk_remote_init(&store->remote, url);
    }
    if (status == PLANKEY_OK) {
        status = open_backend(pk_buffer_span(&plain), &store->backend);
    }
    if (status == PLANKEY_OK) {
        *out = (pk_store){.vtable = &vtable, .self = store};
    } else {
        free(store);
    }
    pk_buffer_free(&plain);
    return status;
}

/* After a planner's own exception, the call still waits to give its lease back. */
static bool interrupted(void *Py_UNUSED(user)) {
    pk_py_scope scope = pk_py_enter();
    bool stop = scope.type ? !PyErr_GivenExceptionMatches(scope.type, PyExc_Exception)
                           : PyErr_CheckSignals() < 0;
    pk_py_leave(scope);
    return stop;
}

const pk_store_opener pk_py_store_opener = {.open = open_store, .interrupted = interrupted};
