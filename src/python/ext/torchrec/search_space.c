/* Reads TorchRec's live ShardingOption and Shard objects into a context.
 *
 * It takes only objects that have exactly the expected classes and attributes. At anything else it
 * gives up, with no exception set, and Python describes the whole search space slowly.
 *
 * Each shard is added by itself, even in a regular split: only reading them all shows that it is
 * regular, and the reading is what takes the time. */
#include "ext/ext.h"

#include "context/context.h"

enum { MAX_PERF = 32, MAX_PARAMS = 64, BATCH = 16 };

/* The attributes that are read. TYPE to SHARDS are those of a ShardingOption that differ among one
 * table's options, SIZE to RANK are a Shard's, and HBM to SSD are a Storage's. */
enum { TYPE, KERNEL, PARTITION, SHARDS, SIZE, OFFSET, STORAGE, PERF, RANK, HBM, DDR, SSD, NAMES };

static const char *const name_texts[NAMES] = {
    "sharding_type", "compute_kernel", "partition_by", "shards", "size", "offset",
    "storage",       "perf",           "rank",         "hbm",    "ddr",  "ssd",
};

typedef struct reader {
    plankey_context *context;
    PyObject *describe, *shard_class, *storage_class, *perf_class; /* borrowed */
    PyObject *names[NAMES];
    PyObject *perf_names[MAX_PERF];
    size_t perf_count;
    Py_ssize_t tiers; /* Storage has no ssd before TorchRec 1.6 */

    /* The last option that was passed to the Python function `describe`, and what that returned.
     * The options that follow it mostly have the same table and params, and need no call. */
    PyObject *attributes;
    PyObject *description;
    pk_span fqn;
    size_t dims;
    pk_document params;
} reader;

/* One attribute of each shard in a batch. */
typedef PyObject *column[BATCH];

/* Sets out[j][i] to attribute j of object i, borrowed. Returns false unless each object is of
 * `class` and has exactly the attributes `names`, in that order. This is quicker than looking each
 * one up, and notices any that was added. */
static bool read_columns(PyObject *const *objects, size_t count, PyObject *class,
                         PyObject *const *names, size_t name_count, column *out) {
    column dictionaries = {0};
    for (size_t i = 0; i < count; i++) {
        if ((PyObject *)Py_TYPE(objects[i]) != class) {
            return false;
        }
        dictionaries[i] = PyObject_GenericGetDict(objects[i], NULL);
        if (!dictionaries[i]) {
            return false;
        }
        Py_DECREF(dictionaries[i]); /* The object still holds it. */
    }
    for (size_t i = 0; i < count; i++) {
        if ((size_t)PyDict_Size(dictionaries[i]) != name_count) {
            return false;
        }
    }
    Py_ssize_t positions[BATCH] = {0};
    for (size_t j = 0; j < name_count; j++) {
        for (size_t i = 0; i < count; i++) {
            PyObject *name = NULL;
            if (!PyDict_Next(dictionaries[i], &positions[i], &name, &out[j][i]) ||
                name != names[j]) {
                return false;
            }
            __builtin_prefetch(out[j][i]);
        }
    }
    return true;
}

/* Sets out[j][i] to item j of list i, borrowed. Returns false unless each list has `length`
 * items. */
static bool read_items(PyObject *const *lists, size_t count, size_t length, column *out) {
    for (size_t i = 0; i < count; i++) {
        if (!PyList_CheckExact(lists[i]) || (size_t)PyList_Size(lists[i]) != length) {
            return false;
        }
    }
    for (size_t j = 0; j < length; j++) {
        for (size_t i = 0; i < count; i++) {
            out[j][i] = PyList_GetItem(lists[i], (Py_ssize_t)j);
            __builtin_prefetch(out[j][i]);
        }
    }
    return true;
}

static bool to_int(PyObject *number, int64_t *out) {
    int overflow = 1;
    if (PyLong_CheckExact(number)) {
        *out = PyLong_AsLongLongAndOverflow(number, &overflow);
    }
    return overflow == 0;
}

static bool to_float(PyObject *number, double *out) {
    int64_t whole = 0;
    if (PyFloat_Check(number)) {
        *out = PyFloat_AsDouble(number);
        return true;
    }
    bool ok = to_int(number, &whole);
    *out = (double)whole;
    return ok;
}

/* Most of the time goes in waiting for Python's scattered objects to arrive from memory. Reading
 * one attribute of many shards before the next lets those waits overlap. */
static bool add_batch(const reader *self, PyObject *const *shards, size_t count) {
    column fields[NAMES];
    column perf[MAX_PERF];
    column sizes[PLANKEY_MAX_DIMS];
    column offsets[PLANKEY_MAX_DIMS];
    PyObject *const *names = self->names;
    bool ok =
        read_columns(shards, count, self->shard_class, &names[SIZE], HBM - SIZE, &fields[SIZE]) &&
        read_columns(fields[STORAGE], count, self->storage_class, &names[HBM], (size_t)self->tiers,
                     &fields[HBM]) &&
        read_columns(fields[PERF], count, self->perf_class, self->perf_names, self->perf_count,
                     perf) &&
        read_items(fields[SIZE], count, self->dims, sizes) &&
        read_items(fields[OFFSET], count, self->dims, offsets);
    for (size_t i = 0; ok && i < count; i++) {
        plankey_shard shard = {0};
        double estimates[MAX_PERF];
        ok = fields[RANK][i] == Py_None && to_int(fields[HBM][i], &shard.storage.hbm) &&
             to_int(fields[DDR][i], &shard.storage.ddr) &&
             (self->tiers < NAMES - HBM || to_int(fields[SSD][i], &shard.storage.ssd));
        for (size_t j = 0; ok && j < self->dims; j++) {
            ok = to_int(sizes[j][i], &shard.size[j]) && to_int(offsets[j][i], &shard.offset[j]);
        }
        for (size_t j = 0; ok && j < self->perf_count; j++) {
            ok = to_float(perf[j][i], &estimates[j]);
        }
        if (ok) {
            plankey_context_add_shard(self->context, &shard, estimates);
        }
    }
    return ok;
}

/* No Python code may run meanwhile, finalizers included: it could free what is borrowed. */
static bool add_shards(const reader *self, PyObject *list) {
    bool ok = list && PyList_CheckExact(list);
    size_t total = ok ? (size_t)PyList_Size(list) : 0;
    int collecting = PyGC_Disable();
    for (size_t first = 0; ok && first < total; first += BATCH) {
        column shards;
        size_t count = total - first < BATCH ? total - first : BATCH;
        for (size_t i = 0; i < count; i++) {
            shards[i] = PyList_GetItem(list, (Py_ssize_t)(first + i));
            __builtin_prefetch(shards[i]);
        }
        ok = add_batch(self, shards, count);
    }
    if (collecting) {
        PyGC_Enable();
    }
    return ok;
}

/* Whether two attributes are equal. It answers false wherever finding out would run Python code. */
static bool surely_same(PyObject *a, PyObject *b) {
    if (a == b) {
        return true;
    }
    if (PyUnicode_CheckExact(a) && PyUnicode_CheckExact(b)) {
        return PyUnicode_Compare(a, b) == 0;
    }
    /* The pair of a module's path and the module. */
    return PyTuple_CheckExact(a) && PyTuple_CheckExact(b) && PyTuple_Size(a) == 2 &&
           PyTuple_Size(b) == 2 && PyTuple_GetItem(a, 0) == PyTuple_GetItem(b, 0) &&
           PyTuple_GetItem(a, 1) == PyTuple_GetItem(b, 1);
}

/* Whether an option with these attributes has the same description as the last one that was
 * described. */
static bool is_described(const reader *self, PyObject *attributes) {
    if (!self->attributes || PyDict_Size(attributes) != PyDict_Size(self->attributes)) {
        return false;
    }
    Py_ssize_t position = 0;
    Py_ssize_t last_position = 0;
    PyObject *name, *value, *last_name, *last_value;
    while (PyDict_Next(attributes, &position, &name, &value) &&
           PyDict_Next(self->attributes, &last_position, &last_name, &last_value)) {
        bool varies = false;
        for (int i = 0; i < SIZE; i++) {
            varies = varies || name == self->names[i];
        }
        if (name != last_name || !(varies || surely_same(value, last_value))) {
            return false;
        }
    }
    return true;
}

static void forget_description(reader *self) {
    pk_document_free(&self->params);
    self->params = (pk_document){0};
    Py_CLEAR(self->attributes);
    Py_CLEAR(self->description);
}

static bool describe(reader *self, PyObject *option, PyObject *attributes) {
    forget_description(self);
    self->attributes = Py_NewRef(attributes);
    self->description = PyObject_CallFunctionObjArgs(self->describe, option, NULL);
    pk_span params;
    Py_ssize_t dims = 0;
    if (!self->description || !PyArg_ParseTuple(self->description, "O&nO&", pk_py_to_text,
                                                &self->fqn, &dims, pk_py_to_bytes, &params)) {
        return false;
    }
    self->dims = (size_t)dims;
    if (pk_py_check(pk_document_read(&self->params, params)) < 0) {
        return false;
    }
    const msgpack_object *map = pk_document_root(&self->params);
    return self->dims <= PLANKEY_MAX_DIMS && map->type == MSGPACK_OBJECT_MAP &&
           map->via.map.size < MAX_PARAMS;
}

static bool read_text(const reader *self, PyObject *attributes, int name, pk_span *out) {
    PyObject *text = PyDict_GetItemWithError(attributes, self->names[name]);
    Py_ssize_t size = 0;
    out->data = text && PyUnicode_CheckExact(text) ? PyUnicode_AsUTF8AndSize(text, &size) : NULL;
    out->size = (size_t)size;
    return out->data != NULL && out->size <= UINT32_MAX;
}

static msgpack_object string_object(pk_span text) {
    return (msgpack_object){MSGPACK_OBJECT_STR, {.str = {(uint32_t)text.size, text.data}}};
}

static bool start_option(const reader *self, PyObject *attributes) {
    pk_span type, kernel, partition;
    if (!read_text(self, attributes, TYPE, &type) ||
        !read_text(self, attributes, KERNEL, &kernel) ||
        !read_text(self, attributes, PARTITION, &partition)) {
        return false;
    }
    const msgpack_object_map *shared = &pk_document_root(&self->params)->via.map;
    msgpack_object_kv entries[MAX_PARAMS];
    for (uint32_t i = 0; i < shared->size; i++) {
        entries[i] = shared->ptr[i];
    }
    entries[shared->size].key = string_object(pk_span_of(name_texts[PARTITION]));
    entries[shared->size].val = string_object(partition);
    msgpack_object params = {MSGPACK_OBJECT_MAP, {.map = {shared->size + 1, entries}}};
    pk_context_add_option(self->context, self->fqn, type, kernel, &params);
    return true;
}

static bool add_option(reader *self, PyObject *option) {
    PyObject *attributes = PyObject_GenericGetDict(option, NULL);
    if (!attributes) {
        return false;
    }
    bool ok = (is_described(self, attributes) || describe(self, option, attributes)) &&
              start_option(self, attributes) &&
              add_shards(self, PyDict_GetItemWithError(attributes, self->names[SHARDS]));
    Py_DECREF(attributes);
    return ok;
}

static bool begin(reader *self, PyObject *perf_names) {
    for (int i = 0; i < NAMES; i++) {
        self->names[i] = PyUnicode_InternFromString(name_texts[i]);
        if (!self->names[i]) {
            return false;
        }
    }
    if (PyTuple_Size(perf_names) > MAX_PERF) {
        return false;
    }
    const char *texts[MAX_PERF] = {0};
    self->perf_count = (size_t)PyTuple_Size(perf_names);
    for (size_t i = 0; i < self->perf_count; i++) {
        texts[i] = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(perf_names, (Py_ssize_t)i), NULL);
        self->perf_names[i] = texts[i] ? PyUnicode_InternFromString(texts[i]) : NULL;
        if (!self->perf_names[i]) {
            return false;
        }
    }
    plankey_context_begin_search_space(self->context, texts, self->perf_count);
    return true;
}

static void end(reader *self) {
    forget_description(self);
    for (int i = 0; i < NAMES; i++) {
        Py_XDECREF(self->names[i]);
    }
    for (size_t i = 0; i < self->perf_count; i++) {
        Py_XDECREF(self->perf_names[i]);
    }
}

static PyObject *add_search_space(PyObject *Py_UNUSED(module), PyObject *arguments) {
    reader self = {0};
    PyObject *options = NULL;
    PyObject *perf_names = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O!OOOOO!n", pk_py_to_context, &self.context, &PyTuple_Type,
                          &options, &self.describe, &self.shard_class, &self.storage_class,
                          &self.perf_class, &PyTuple_Type, &perf_names, &self.tiers)) {
        return NULL;
    }
    bool ok = self.tiers >= SSD - HBM && self.tiers <= NAMES - HBM && begin(&self, perf_names);
    for (Py_ssize_t i = 0; ok && i < PyTuple_Size(options); i++) {
        ok = add_option(&self, PyTuple_GetItem(options, i));
    }
    end(&self);
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_AttributeError)) {
        PyErr_Clear(); /* An object has slots, and no dictionary. */
    }
    return pk_py_check(pk_context_status(self.context)) == 0 ? PyBool_FromLong(ok) : NULL;
}

int pk_py_add_torchrec(PyObject *submodule) {
    static PyMethodDef functions[] = {{"add_search_space", add_search_space, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(submodule, functions);
}
