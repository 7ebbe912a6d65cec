/* A shortcut for plain data: scalars, lists, tuples and small dicts with string keys.
 *
 * Their sizes are known beforehand and no Python code runs among them, so they are encoded straight
 * into the writer's spare memory, and become part of its value only once that has worked. At
 * anything else, an error included, the shortcut gives up and write.c takes over. Each put function
 * returns the end of what it encoded, or NULL to give up. */
#include "ext/plain.h"

#include "canon/emit.h"
#include "canon/sort.h"

/* These bound the work that is lost by giving up. write.c opens a longer array itself, and hands
 * its items to pk_py_write_plain_items. */
enum { MOST_BYTES = 1 << 18, MOST_ITEMS = 1024 };

typedef struct bounds {
    const uint8_t *end; /* the last place where a head or a number may start */
    size_t levels;      /* how many more containers may nest */
} bounds;

/* The sorted order of one dict's keys, kept to spare sorting the next dict that has the same ones.
 * Dicts mostly share their key objects, so keys are recognised by address, and the references held
 * here keep those addresses from being reused. The GIL guards this. */
typedef struct key_order {
    size_t count;
    PyObject *keys[PK_PY_PLAIN_KEYS]; /* in the dict's order */
    pk_span texts[PK_PY_PLAIN_KEYS];  /* their UTF-8, in canonical order */
    uint8_t order[PK_PY_PLAIN_KEYS];  /* for each of `texts`, its index in `keys` */
} key_order;

static key_order key_orders[64];

__attribute__((noinline)) static uint8_t *put_other(uint8_t *at, bounds limit, PyObject *value);

PK_INLINE uint8_t *put_text(uint8_t *at, bounds limit, pk_span text) {
    return limit.end - at >= (ptrdiff_t)text.size ? pk_put_text(at, text) : NULL;
}

PK_INLINE bool get_text(PyObject *string, pk_span *out) {
    Py_ssize_t size = 0;
    const char *text = PyUnicode_AsUTF8AndSize(string, &size);
    if (!text) {
        PyErr_Clear();
    }
    *out = (pk_span){text, (size_t)size};
    return text != NULL;
}

PK_INLINE uint8_t *put(uint8_t *at, bounds limit, PyObject *value) {
    const PyTypeObject *type = Py_TYPE(value);
    if (at > limit.end) {
        return NULL;
    }
    if (type == &PyLong_Type) {
        int overflow = 0;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return overflow ? NULL : pk_put_int(at, number);
    }
    if (type == &PyFloat_Type) {
        return pk_put_float(at, PyFloat_AsDouble(value));
    }
    if (type == &PyUnicode_Type) {
        pk_span text;
        return get_text(value, &text) ? put_text(at, limit, text) : NULL;
    }
    return put_other(at, limit, value);
}

PK_FLATTEN static uint8_t *put_array(uint8_t *at, bounds limit, PyObject *array,
                                     pk_py_item_fn item_at) {
    Py_ssize_t size = Py_SIZE(array);
    if (limit.levels-- == 0 || size > MOST_ITEMS) {
        return NULL;
    }
    msgpack_pack_array(PK_PACKER(at), (size_t)size);
    for (Py_ssize_t i = 0; at && i < size; i++) {
        at = put(at, limit, item_at(array, i));
    }
    return at;
}

/* Fills `known` for these keys, using the spare memory at `at` to encode them. Each member's
 * `size` carries its key's index through the sort. */
__attribute__((noinline)) static bool sort_keys(key_order *known, uint8_t *at, bounds limit,
                                                PyObject *const *keys, size_t count) {
    pk_member members[PK_PY_PLAIN_KEYS];
    pk_span texts[PK_PY_PLAIN_KEYS];
    for (size_t i = 0; i < count; i++) {
        bool text = PyUnicode_CheckExact(keys[i]) && get_text(keys[i], &texts[i]);
        uint8_t *end = text && texts[i].size <= 256 ? put_text(at, limit, texts[i]) : NULL;
        if (!end) {
            return false;
        }
        members[i] = (pk_member){0, at, (uint32_t)(end - at), (uint32_t)i};
        members[i].word = pk_member_word(&members[i]);
        at = end;
    }
    pk_members_sort(members, count);
    while (known->count) {
        Py_DECREF(known->keys[--known->count]);
    }
    for (size_t i = 0; i < count; i++) {
        known->keys[i] = Py_NewRef(keys[i]);
        known->order[i] = (uint8_t)members[i].size;
        known->texts[i] = texts[members[i].size];
    }
    known->count = count;
    return true;
}

PK_FLATTEN static uint8_t *put_map(uint8_t *at, bounds limit, PyObject *const *keys,
                                   PyObject *const *values, size_t count) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        hash = (hash << 7 | hash >> 57) + (uintptr_t)keys[i];
    }
    key_order *known = &key_orders[(hash * 0x9e3779b97f4a7c15U) >> 58];
    bool same = known->count == count;
    for (size_t i = 0; same && i < count; i++) {
        same = known->keys[i] == keys[i];
    }
    if (limit.levels-- == 0 || at > limit.end ||
        (!same && !sort_keys(known, at, limit, keys, count))) {
        return NULL;
    }
    /* Copied out, since a dict among the values may replace this entry of key_orders. */
    struct {
        pk_span key;
        PyObject *value;
    } entries[PK_PY_PLAIN_KEYS];
    for (size_t i = 0; i < count; i++) {
        entries[i].key = known->texts[i];
        entries[i].value = values[known->order[i]];
    }
    msgpack_pack_map(PK_PACKER(at), count);
    for (size_t i = 0; at && i < count; i++) {
        at = put_text(at, limit, entries[i].key);
        at = at ? put(at, limit, entries[i].value) : NULL;
    }
    return at;
}

static uint8_t *put_dict(uint8_t *at, bounds limit, PyObject *dict) {
    PyObject *keys[PK_PY_PLAIN_KEYS];
    PyObject *values[PK_PY_PLAIN_KEYS];
    Py_ssize_t position = 0;
    size_t count = (size_t)PyDict_Size(dict);
    if (count > PK_PY_PLAIN_KEYS) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        PyDict_Next(dict, &position, &keys[i], &values[i]);
    }
    return put_map(at, limit, keys, values, count);
}

static uint8_t *put_other(uint8_t *at, bounds limit, PyObject *value) {
    const PyTypeObject *type = Py_TYPE(value);
    if (type == &PyList_Type) {
        return put_array(at, limit, value, PyList_GetItem);
    }
    if (type == &PyDict_Type) {
        return put_dict(at, limit, value);
    }
    if (type == &PyTuple_Type) {
        return put_array(at, limit, value, PyTuple_GetItem);
    }
    if (value == Py_None) {
        msgpack_pack_nil(PK_PACKER(at));
    } else if (value == Py_True) {
        msgpack_pack_true(PK_PACKER(at));
    } else if (value == Py_False) {
        msgpack_pack_false(PK_PACKER(at));
    } else {
        return NULL;
    }
    return at;
}

/* Returns where the writer's next value would go and sets *limit, or returns NULL if the shortcut
 * does not suit this writer. */
static uint8_t *start(plankey_writer *writer, bounds *limit) {
    size_t depth = writer->outer_depth + writer->depth;
    if (writer->numbers != PK_NUMBERS_EXACT || depth > PLANKEY_MAX_DEPTH ||
        writer->out.capacity - writer->out.size < PK_HEAD_ROOM) {
        return NULL;
    }
    uint8_t *at = writer->out.data + writer->out.size;
    size_t spare = writer->out.capacity - writer->out.size - PK_HEAD_ROOM;
    *limit = (bounds){at + (spare < MOST_BYTES ? spare : MOST_BYTES), PLANKEY_MAX_DEPTH - depth};
    return at;
}

/* Makes the bytes up to `at` the writer's next value. */
static bool commit(plankey_writer *writer, const uint8_t *at) {
    if (at && pk_emit_begin(writer, 0)) {
        pk_emit_end(writer, at);
    }
    return at != NULL;
}

PK_FLATTEN bool pk_py_write_plain(plankey_writer *writer, PyObject *value) {
    bounds limit;
    uint8_t *at = start(writer, &limit);
    return at && commit(writer, put(at, limit, value));
}

PK_FLATTEN Py_ssize_t pk_py_write_plain_items(plankey_writer *writer, PyObject *array,
                                              pk_py_item_fn item_at, Py_ssize_t from) {
    bounds limit;
    uint8_t *at = start(writer, &limit);
    Py_ssize_t next = from;
    if (!at) {
        return from;
    }
    for (Py_ssize_t size = Py_SIZE(array); next < size; next++) {
        uint8_t *end = put(at, limit, item_at(array, next));
        if (!end) {
            break;
        }
        at = end;
    }
    pk_emit_end(writer, at);
    writer->frames[writer->depth - 1].count += (size_t)(next - from);
    return next;
}

bool pk_py_write_plain_record(plankey_writer *writer, PyObject *name, PyObject *const *keys,
                              PyObject *const *values, size_t count) {
    bounds limit;
    uint8_t *at = start(writer, &limit);
    if (!at || limit.levels-- == 0) {
        return false;
    }
    msgpack_pack_array(PK_PACKER(at), 3);
    at = put(pk_put_marker(at, PK_EXT_RECORD), limit, name);
    return at && commit(writer, put_map(at, limit, keys, values, count));
}
