/* From canonical values to Python objects. */
#include "ext/core.h"

/* With `hashable`, arrays become tuples and sets frozensets, as a key or a set's item needs. */
static PyObject *convert(const msgpack_object *object, const pk_path *path, bool hashable);

static PyObject *convert_bigint(const msgpack_object *object) {
    PyObject *digits = pk_py_from_bytes(pk_object_span(object));
    PyObject *number =
        digits ? PyObject_CallMethod((PyObject *)&PyLong_Type, "from_bytes", "Os", digits, "big")
               : NULL;
    Py_XDECREF(digits);
    if (!number || object->via.ext.type == PK_EXT_POSITIVE) {
        return number;
    }
    PyObject *negative = PyNumber_Negative(number);
    Py_DECREF(number);
    return negative;
}

static PyObject *convert_array(const msgpack_object *object, const pk_path *path, bool hashable) {
    size_t count = 0;
    const msgpack_object *items = pk_object_items(object, &count);
    PyObject *array = (hashable ? PyTuple_New : PyList_New)((Py_ssize_t)count);
    for (size_t i = 0; array && i < count; i++) {
        PyObject *item = convert(&items[i], PK_INDEX(path, i), hashable);
        if (!item ||
            (hashable ? PyTuple_SetItem : PyList_SetItem)(array, (Py_ssize_t)i, item) < 0) {
            Py_CLEAR(array);
        }
    }
    return array;
}

/* Returns the set or dict if it has all `count` members. It has fewer if two are distinct values
 * here but equal in Python, and that raises. */
static PyObject *require_all_members(PyObject *container, size_t count, const pk_path *path) {
    if (!container || (size_t)PyObject_Size(container) == count) {
        return container;
    }
    Py_DECREF(container);
    return pk_py_raise(
        pk_invalid(path, "two keys or items are equal in Python, as 1 and True are"));
}

static PyObject *convert_set(const msgpack_object *object, const pk_path *path, bool hashable) {
    PyObject *items = convert_array(object, path, true);
    if (!items) {
        return NULL;
    }
    size_t count = (size_t)PyTuple_Size(items);
    PyObject *set = (hashable ? PyFrozenSet_New : PySet_New)(items);
    Py_DECREF(items);
    return require_all_members(set, count, path);
}

static PyObject *convert_map(const msgpack_object *object, const pk_path *path, bool hashable) {
    if (hashable) {
        return pk_py_raise(pk_invalid(path, "in Python a map cannot be in a key or a set"));
    }
    PyObject *map = PyDict_New();
    for (size_t i = 0; map && i < object->via.map.size; i++) {
        const msgpack_object_kv *entry = &object->via.map.ptr[i];
        pk_path step = {path, {NULL, 0}, i};
        if (entry->key.type == MSGPACK_OBJECT_STR) {
            step.field = pk_object_span(&entry->key);
        }
        PyObject *key = convert(&entry->key, path, true);
        PyObject *value = key ? convert(&entry->val, &step, false) : NULL;
        if (!value || PyDict_SetItem(map, key, value) < 0) {
            Py_CLEAR(map);
        }
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return require_all_members(map, object->via.map.size, path);
}

static PyObject *convert_record(const msgpack_object *object, const pk_path *path) {
    static PyObject *record_type;
    pk_span name = pk_object_span(&object->via.array.ptr[1]);
    if (!pk_py_forms("Record", &record_type)) {
        return NULL;
    }
    return PyObject_CallFunction(record_type, "NN", pk_py_from_text(name),
                                 convert(&object->via.array.ptr[2], path, false));
}

static PyObject *convert(const msgpack_object *object, const pk_path *path, bool hashable) {
    switch (pk_object_type(object)) {
    case PLANKEY_TYPE_NIL:
        return Py_NewRef(Py_None);
    case PLANKEY_TYPE_BOOL:
        return PyBool_FromLong(object->via.boolean);
    case PLANKEY_TYPE_INT:
        return object->type == MSGPACK_OBJECT_POSITIVE_INTEGER
                   ? PyLong_FromUnsignedLongLong(object->via.u64)
                   : PyLong_FromLongLong(object->via.i64);
    case PLANKEY_TYPE_BIGINT:
        return convert_bigint(object);
    case PLANKEY_TYPE_FLOAT:
        return PyFloat_FromDouble(object->via.f64);
    case PLANKEY_TYPE_STRING:
        return PyUnicode_FromStringAndSize(pk_object_span(object).data, object->via.str.size);
    case PLANKEY_TYPE_BYTES:
        return PyBytes_FromStringAndSize(pk_object_span(object).data, object->via.bin.size);
    case PLANKEY_TYPE_ARRAY:
        return convert_array(object, path, hashable);
    case PLANKEY_TYPE_MAP:
        return convert_map(object, path, hashable);
    case PLANKEY_TYPE_SET:
        return convert_set(object, path, hashable);
    case PLANKEY_TYPE_RECORD:
        return convert_record(object, path);
    default:
        return pk_py_raise(pk_invalid(path, "this msgpack extension has no canonical form"));
    }
}

static PyObject *decode_with(plankey_status (*read)(pk_document *, pk_span), pk_span data) {
    pk_document document;
    plankey_status status = read(&document, data);
    PyObject *value = status == PLANKEY_OK ? convert(pk_document_root(&document), NULL, false)
                                           : pk_py_raise(status);
    pk_document_free(&document);
    return value;
}

PyObject *pk_py_decode(pk_span data) {
    return decode_with(pk_document_read_strict, data);
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *data) {
    pk_span span;
    PyObject *owner = pk_py_borrow_bytes(data, &span);
    PyObject *value = owner ? pk_py_decode(span) : NULL;
    Py_XDECREF(owner);
    return value;
}

/* The engine has read these bytes as a plan, which need not be canonical. */
static PyObject *decode_plan(PyObject *Py_UNUSED(module), PyObject *data) {
    pk_span span;
    return pk_py_to_bytes(data, &span) ? decode_with(pk_document_read, span) : NULL;
}

PyMethodDef pk_py_decode_functions[] = {
    {"decode", decode, METH_O,
     "decode(data, /)\n--\n\n"
     "The value of canonical bytes. Arrays become lists, and records become Record."},
    {"decode_plan", decode_plan, METH_O, NULL},
    {0},
};
