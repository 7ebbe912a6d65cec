/* Turns a stored table plan straight into PyTorch's ShardMetadata, with no dict for each shard. */
#include "ext/ext.h"

#include "plan/plan.h"

typedef struct maker {
    PyObject *metadata_class, *device_class, *device_state; /* borrowed */
    PyObject *offsets_name, *sizes_name, *placement_name;
    PyObject *states; /* what `device_state` gave, by rank */
} maker;

static PyObject *numbers(const int64_t *items, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(items[i]);
        if (!number || PyList_SetItem(list, (Py_ssize_t)i, number) < 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

/* Takes over `value`, which is NULL if making it failed. */
static bool set(PyObject *object, PyObject *name, PyObject *value) {
    bool ok = value && PyObject_SetAttr(object, name, value) == 0;
    Py_XDECREF(value);
    return ok;
}

/* Borrowed. */
static PyObject *state_of(const maker *self, PyObject *rank) {
    PyObject *state = PyDict_GetItemWithError(self->states, rank);
    if (state || PyErr_Occurred()) {
        return state;
    }
    state = PyObject_CallFunctionObjArgs(self->device_state, rank, NULL);
    bool ok = state && PyDict_SetItem(self->states, rank, state) == 0;
    Py_XDECREF(state);
    return ok ? state : NULL;
}

/* Sharding changes a shard's device in place, so none is shared. */
static PyObject *make_device(const maker *self, PyObject *rank) {
    PyObject *shared = state_of(self, rank);
    PyObject *state = shared ? PyDict_Copy(shared) : NULL;
    PyObject *device = state ? PyType_GenericAlloc((PyTypeObject *)self->device_class, 0) : NULL;
    if (device && PyObject_GenericSetDict(device, state, NULL) < 0) {
        Py_CLEAR(device);
    }
    Py_XDECREF(state);
    return device;
}

static PyObject *make_metadata(const maker *self, const plankey_shard *shard, size_t dims,
                               PyObject *rank) {
    PyObject *metadata = PyType_GenericAlloc((PyTypeObject *)self->metadata_class, 0);
    if (metadata && !(set(metadata, self->offsets_name, numbers(shard->offset, dims)) &&
                      set(metadata, self->sizes_name, numbers(shard->size, dims)) &&
                      set(metadata, self->placement_name, make_device(self, rank)))) {
        Py_CLEAR(metadata);
    }
    return metadata;
}

static PyObject *make_table(const maker *self, const plankey_plan *plan, size_t table,
                            const char *replicated) {
    const char *type = plankey_plan_table_sharding_type(plan, table);
    size_t dims = plankey_plan_table_dims(plan, table);
    size_t count = plankey_plan_shard_count(plan, table);
    size_t size = 0;
    bool placed = strcmp(type, replicated) != 0;
    PyObject *ranks = PyList_New((Py_ssize_t)count);
    PyObject *shards = placed ? PyList_New((Py_ssize_t)count) : Py_NewRef(Py_None);
    bool ok = ranks && shards;
    for (size_t i = 0; ok && i < count; i++) {
        int64_t number = 0;
        const plankey_shard *shard = plankey_plan_shard(plan, table, i, &number);
        PyObject *rank = PyLong_FromLongLong(number);
        ok = rank && PyList_SetItem(ranks, (Py_ssize_t)i, rank) == 0;
        if (ok && placed) {
            PyObject *metadata = make_metadata(self, shard, dims, rank);
            ok = metadata && PyList_SetItem(shards, (Py_ssize_t)i, metadata) == 0;
        }
    }
    const uint8_t *params = plankey_plan_table_params(plan, table, &size);
    PyObject *made =
        ok ? Py_BuildValue("sssNOO", plankey_plan_table_fqn(plan, table), type,
                           plankey_plan_table_compute_kernel(plan, table),
                           pk_py_from_bytes((pk_span){(const char *)params, size}), ranks, shards)
           : NULL;
    Py_XDECREF(ranks);
    Py_XDECREF(shards);
    return made;
}

static PyObject *make_plan(const maker *self, const plankey_plan *plan, const char *replicated) {
    size_t count = plankey_plan_table_count(plan);
    size_t size = 0;
    const uint8_t *params = plankey_plan_params(plan, &size);
    PyObject *tables = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; tables && i < count; i++) {
        PyObject *table = make_table(self, plan, i, replicated);
        if (!table || PyList_SetItem(tables, (Py_ssize_t)i, table) < 0) {
            Py_CLEAR(tables);
        }
    }
    return tables ? Py_BuildValue("zNN", plankey_plan_producer(plan),
                                  pk_py_from_bytes((pk_span){(const char *)params, size}), tables)
                  : NULL;
}

static PyObject *read_tables(PyObject *Py_UNUSED(module), PyObject *arguments) {
    maker self = {0};
    plankey_plan *plan = NULL;
    pk_span data;
    const char *replicated = NULL;
    if (!PyArg_ParseTuple(arguments, "O&sO!O!O", pk_py_to_bytes, &data, &replicated, &PyType_Type,
                          &self.metadata_class, &PyType_Type, &self.device_class,
                          &self.device_state)) {
        return NULL;
    }
    self.offsets_name = PyUnicode_InternFromString("shard_offsets");
    self.sizes_name = PyUnicode_InternFromString("shard_sizes");
    self.placement_name = PyUnicode_InternFromString("placement");
    self.states = PyDict_New();
    bool ok = self.offsets_name && self.sizes_name && self.placement_name && self.states &&
              pk_py_check(plankey_plan_new(&plan)) == 0 &&
              pk_py_check(pk_plan_read_encoded(plan, data)) == 0;
    PyObject *made = ok ? make_plan(&self, plan, replicated) : NULL;
    plankey_plan_free(plan);
    Py_XDECREF(self.offsets_name);
    Py_XDECREF(self.sizes_name);
    Py_XDECREF(self.placement_name);
    Py_XDECREF(self.states);
    return made;
}

int pk_py_add_placed(PyObject *submodule) {
    static PyMethodDef functions[] = {{"read_tables", read_tables, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(submodule, functions);
}
