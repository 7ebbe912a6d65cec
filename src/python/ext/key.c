/* plankey.Key. */
#include "ext/core.h"

typedef struct key_object {
    PyObject_HEAD
    plankey_key key;
} key_object;

static PyTypeObject *key_type;

static const plankey_key *key_of(PyObject *self) {
    return &((const key_object *)self)->key;
}

PyObject *pk_py_from_key(const plankey_key *key) {
    key_object *self = PyObject_New(key_object, key_type);
    if (self) {
        self->key = *key;
    }
    return (PyObject *)self;
}

static plankey_status key_from_bytes(PyObject *bytes, plankey_key *key) {
    if (PyBytes_Size(bytes) != PLANKEY_KEY_SIZE) {
        return pk_invalid(NULL, "a key is 32 bytes, not %zd: plankey.key(value) makes one",
                          PyBytes_Size(bytes));
    }
    memcpy(key->bytes, PyBytes_AsString(bytes), PLANKEY_KEY_SIZE);
    return PLANKEY_OK;
}

static plankey_status key_from_text(PyObject *text, plankey_key *key) {
    Py_ssize_t size = 0;
    const char *hex = PyUnicode_AsUTF8AndSize(text, &size);
    if (!hex || strlen(hex) != (size_t)size) {
        PyErr_Clear();
        return pk_invalid(NULL, "a key is 64 hex digits");
    }
    return plankey_key_from_hex(hex, key);
}

static plankey_status key_from_int(PyObject *number, plankey_key *key) {
    PyObject *bytes = PyObject_CallMethod(number, "to_bytes", "is", PLANKEY_KEY_SIZE, "big");
    if (!bytes && PyErr_ExceptionMatches(PyExc_OverflowError)) {
        PyErr_Clear();
        return pk_invalid(NULL, "a key is an integer from 0 to 2**256 - 1");
    }
    plankey_status status = bytes ? key_from_bytes(bytes, key) : PLANKEY_FAILED;
    Py_XDECREF(bytes);
    return status;
}

int pk_py_to_key(PyObject *object, void *key) {
    plankey_status status = PLANKEY_OK;
    if (Py_IS_TYPE(object, key_type)) {
        *(plankey_key *)key = *key_of(object);
    } else if (PyBytes_Check(object)) {
        status = key_from_bytes(object, key);
    } else if (PyUnicode_Check(object)) {
        status = key_from_text(object, key);
    } else if (PyLong_CheckExact(object)) {
        status = key_from_int(object, key);
    } else {
        status = pk_invalid(NULL, "a key is a Key, or its hex digits, bytes or integer: "
                                  "plankey.key(value) makes one");
    }
    return pk_py_check(status) == 0;
}

static PyObject *key_new(PyTypeObject *Py_UNUSED(type), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"", NULL};
    plankey_key key;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O&:Key", names, pk_py_to_key, &key)) {
        return NULL;
    }
    return pk_py_from_key(&key);
}

static PyObject *key_str(PyObject *self) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_key_to_hex(key_of(self), hex);
    return PyUnicode_FromString(hex);
}

static PyObject *key_repr(PyObject *self) {
    return PyUnicode_FromFormat("Key('%S')", self);
}

PyObject *pk_py_key_to_int(const plankey_key *key) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_key_to_hex(key, hex);
    return PyLong_FromString(hex, NULL, 16);
}

static PyObject *key_int(PyObject *self) {
    return pk_py_key_to_int(key_of(self));
}

/* The last bytes, since a key made from a small integer has only those. */
static Py_hash_t key_hash(PyObject *self) {
    Py_hash_t hash = 0;
    memcpy(&hash, key_of(self)->bytes + PLANKEY_KEY_SIZE - sizeof hash, sizeof hash);
    return hash == -1 ? -2 : hash;
}

static PyObject *key_compare(PyObject *self, PyObject *other, int operation) {
    if (!Py_IS_TYPE(other, key_type)) {
        return Py_NewRef(Py_NotImplemented);
    }
    int order = memcmp(key_of(self), key_of(other), PLANKEY_KEY_SIZE);
    const bool holds[] = {[Py_LT] = (order < 0),  [Py_LE] = (order <= 0), [Py_EQ] = (order == 0),
                          [Py_NE] = (order != 0), [Py_GT] = (order > 0),  [Py_GE] = (order >= 0)};
    return PyBool_FromLong(holds[operation]);
}

static PyObject *key_hex(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return key_str(self);
}

static PyObject *key_u64(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(plankey_key_to_u64(key_of(self)));
}

static PyObject *key_bytes(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyBytes_FromStringAndSize((const char *)key_of(self)->bytes, PLANKEY_KEY_SIZE);
}

static PyObject *key_reduce(PyObject *self, PyObject *unused) {
    return Py_BuildValue("O(N)", key_type, key_bytes(self, unused));
}

int pk_py_add_key(PyObject *module) {
    static PyMethodDef methods[] = {
        {"hex", key_hex, METH_NOARGS, "hex($self, /)\n--\n\nThe 64 hex digits."},
        {"u64", key_u64, METH_NOARGS,
         "u64($self, /)\n--\n\nThe first 8 bytes, read as a big-endian integer."},
        {"__bytes__", key_bytes, METH_NOARGS, NULL},
        {"__reduce__", key_reduce, METH_NOARGS, NULL},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_doc, "Key(digest, /)\n--\n\n"
                    "A SHA-256 digest, from 64 hex digits, 32 bytes or a 256-bit integer."},
        {Py_tp_methods, methods},
        PK_PY_SLOT(Py_tp_new, key_new),
        PK_PY_SLOT(Py_tp_str, key_str),
        PK_PY_SLOT(Py_tp_repr, key_repr),
        PK_PY_SLOT(Py_tp_hash, key_hash),
        PK_PY_SLOT(Py_tp_richcompare, key_compare),
        PK_PY_SLOT(Py_nb_int, key_int),
        {0},
    };
    static PyType_Spec spec = {"plankey.Key", sizeof(key_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, slots};
    key_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return key_type ? PyModule_AddType(module, key_type) : -1;
}
