/* plankey.encode, and the functions that hash. */
#include "ext/core.h"

#include "key/hash.h"

/* A value of fewer than LONG_HASH_BYTES is hashed with the GIL held, since releasing it would cost
 * more. A writer that has more than MAX_SPARE_BYTES is not kept. */
enum { LONG_HASH_BYTES = 1 << 16, MAX_SPARE_BYTES = 1 << 22 };

/* One writer keeps its memory between calls. The GIL guards it. */
static plankey_writer *spare;

static void give_back(plankey_writer *writer) {
    if (!spare && writer &&
        writer->out.capacity + writer->starts.capacity + writer->scratch.capacity <=
            MAX_SPARE_BYTES) {
        plankey_writer_reset(writer);
        spare = writer;
    } else {
        plankey_writer_free(writer);
    }
}

/* Returns a writer that holds `value`, for give_back; or NULL with an exception set. */
static plankey_writer *writer_holding(PyObject *value) {
    plankey_writer *writer = spare;
    spare = NULL;
    if ((!writer && pk_py_check(plankey_writer_new(&writer)) < 0) ||
        pk_py_write(writer, value) < 0) {
        give_back(writer);
        return NULL;
    }
    return writer;
}

PyObject *pk_py_writer_bytes(const plankey_writer *writer) {
    pk_span value;
    return pk_py_check(pk_writer_span(writer, &value)) == 0 ? pk_py_from_bytes(value) : NULL;
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *value) {
    plankey_writer *writer = writer_holding(value);
    PyObject *bytes = writer ? pk_py_writer_bytes(writer) : NULL;
    give_back(writer);
    return bytes;
}

static int hash_value(PyObject *value, plankey_key *out) {
    plankey_writer *writer = writer_holding(value);
    if (!writer) {
        return -1;
    }
    PyThreadState *thread = writer->out.size >= LONG_HASH_BYTES ? PyEval_SaveThread() : NULL;
    plankey_status status = plankey_key_of_value(writer, out);
    if (thread) {
        PyEval_RestoreThread(thread);
    }
    give_back(writer);
    return pk_py_check(status);
}

static PyObject *key(PyObject *Py_UNUSED(module), PyObject *value) {
    plankey_key digest;
    return hash_value(value, &digest) < 0 ? NULL : pk_py_from_key(&digest);
}

static PyObject *hash_sha256_to_int(PyObject *Py_UNUSED(module), PyObject *value) {
    plankey_key digest;
    return hash_value(value, &digest) < 0 ? NULL : pk_py_key_to_int(&digest);
}

static PyObject *checksum(PyObject *Py_UNUSED(module), PyObject *data) {
    uint8_t digest[PK_XXH128_SIZE];
    pk_span span;
    PyObject *owner = pk_py_borrow_bytes(data, &span);
    if (!owner) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    pk_xxh128(span, digest);
    PyEval_RestoreThread(thread);
    Py_DECREF(owner);
    return PyBytes_FromStringAndSize((const char *)digest, sizeof digest);
}

PyMethodDef pk_py_encode_functions[] = {
    {"encode", encode, METH_O,
     "encode(value, /)\n--\n\nThe canonical bytes of a value: a strict subset of msgpack."},
    {"key", key, METH_O, "key(value, /)\n--\n\nThe SHA-256 of a value's canonical bytes."},
    {"hash_sha256_to_int", hash_sha256_to_int, METH_O,
     "hash_sha256_to_int(value, /)\n--\n\nThe key of a value, as a 256-bit integer."},
    {"checksum", checksum, METH_O,
     "checksum(data, /)\n--\n\n"
     "The XXH3-128 of bytes, to stand for a large file in a key. Not cryptographic."},
    {0},
};
