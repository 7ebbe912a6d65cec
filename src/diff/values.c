/* What differs between two canonical values. Equal values have equal bytes, so this compares bytes,
 * and looks inside a container only where they differ. */
#include "diff/alike.h"
#include "diff/diff.h"
#include "key/hide.h"

/* Strings whose first SKIP_FROM bytes are equal are printed from KEPT_BEFORE bytes before their
 * first difference. */
enum { KEPT_BEFORE = 24, SKIP_FROM = 100 };

/* An unmatched key is a string key that only one of two maps or sets has. This many on each side
 * are searched for look-alikes. Searching them all would take quadratic time. */
enum { MAX_UNMATCHED_KEYS = 16 };

typedef struct unmatched_keys {
    pk_span texts[2][MAX_UNMATCHED_KEYS];
    size_t counts[2];
} unmatched_keys;

/* If two strings, or two byte strings, have a long start in common, drops most of it from both and
 * returns true. */
static bool skip_common_start(msgpack_object *a, msgpack_object *b) {
    if (a->type != b->type || (a->type != MSGPACK_OBJECT_STR && a->type != MSGPACK_OBJECT_BIN)) {
        return false;
    }
    pk_span left = pk_object_span(a);
    pk_span right = pk_object_span(b);
    bool text = a->type == MSGPACK_OBJECT_STR;
    size_t same = 0;
    while (same < left.size && same < right.size && left.data[same] == right.data[same]) {
        same++;
    }
    if (same < (text ? SKIP_FROM : SKIP_FROM / 2)) {
        return false;
    }
    for (same -= KEPT_BEFORE; text && (left.data[same] & 0xc0) == 0x80;) {
        same--;
    }
    /* This serves for bytes too, since `str` and `bin` have the same layout. */
    a->via.str = (msgpack_object_str){(uint32_t)(left.size - same), left.data + same};
    b->via.str = (msgpack_object_str){(uint32_t)(right.size - same), right.data + same};
    return true;
}

/* Two strings that may look the same when printed. A change then spells out where they differ. */
typedef struct look_alikes {
    pk_span texts[2];
    const char *subject; /* starts that note: "its key has ", or nothing */
} look_alikes;

static void add_change(plankey_diff *diff, pk_span a, pk_span b, const look_alikes *alike) {
    const pk_span sides[] = {a, b};
    pk_document documents[2] = {0};
    msgpack_object objects[2] = {0};
    pk_buffer texts[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        if (sides[i].size) {
            texts[i].failed = pk_document_read(&documents[i], sides[i]) != PLANKEY_OK;
            objects[i] = texts[i].failed ? objects[i] : *pk_document_root(&documents[i]);
        }
    }
    bool skipped = skip_common_start(&objects[0], &objects[1]);
    for (size_t i = 0; i < 2; i++) {
        if (!sides[i].size) {
            continue;
        }
        pk_buffer_puts(&texts[i], skipped ? "..." : "");
        pk_render(&texts[i], &objects[i], diff->notation);
        if (alike) {
            pk_buffer_printf(&texts[i], " (%s", alike->subject);
            pk_describe_difference(&texts[i], alike->texts[i], alike->texts[1 - i]);
            pk_buffer_puts(&texts[i], ")");
        }
        pk_document_free(&documents[i]);
    }
    pk_diff_add_buffers(diff, texts);
}

/* What has taken a secret's place is one too, even if only the process that hid the other can tell.
 */
static void add_secrets(plankey_diff *diff, const pk_span texts[2]) {
    pk_buffer shown[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        pk_text_quote(&shown[i],
                      pk_is_hidden(texts[i]) ? texts[i] : pk_span_of(pk_hidden(texts[i]).text));
    }
    pk_diff_add_buffers(diff, shown);
}

static void add_pair(plankey_diff *diff, pk_span a, pk_span b) {
    look_alikes pair = {.subject = ""};
    bool strings = pk_encoded_string(a, &pair.texts[0]) && pk_encoded_string(b, &pair.texts[1]);
    if (strings && (pk_is_hidden(pair.texts[0]) || pk_is_hidden(pair.texts[1]))) {
        add_secrets(diff, pair.texts);
    } else {
        add_change(diff, a, b,
                   strings && pk_may_look_alike(pair.texts[0], pair.texts[1]) ? &pair : NULL);
    }
}

pk_merge pk_merge_open(pk_span a, pk_span b) {
    pk_merge merge = {{pk_cursor_open(a), pk_cursor_open(b)},
                      .maps = pk_encoded_type(a) == PLANKEY_TYPE_MAP};
    for (size_t side = 0; side < 2; side++) {
        merge.keys[side] = pk_cursor_next(&merge.cursors[side]);
    }
    return merge;
}

bool pk_merge_next(pk_merge *merge, pk_span *key, pk_span values[2]) {
    pk_span *keys = merge->keys;
    if (!keys[0].size && !keys[1].size) {
        return false;
    }
    int order = keys[0].size ? -1 : 1;
    if (keys[0].size && keys[1].size) {
        order = pk_span_compare(keys[0], keys[1]);
    }
    *key = keys[order > 0];
    for (size_t side = 0; side < 2; side++) {
        values[side] = (pk_span){"", 0};
        if (side ? order >= 0 : order <= 0) {
            values[side] = merge->maps ? pk_cursor_next(&merge->cursors[side]) : keys[side];
            keys[side] = pk_cursor_next(&merge->cursors[side]);
        }
    }
    return true;
}

static void find_unmatched_keys(pk_merge merge, unmatched_keys *out) {
    pk_span key;
    pk_span values[2];
    out->counts[0] = out->counts[1] = 0;
    while (pk_merge_next(&merge, &key, values)) {
        size_t side = values[0].size == 0;
        if (!values[1 - side].size && out->counts[side] < MAX_UNMATCHED_KEYS &&
            pk_encoded_string(key, &key)) {
            out->texts[side][out->counts[side]++] = key;
        }
    }
}

/* Looks on the other side for a look-alike of the encoded `key`, which only `side` has. */
static bool find_look_alike(const unmatched_keys *unmatched, size_t side, pk_span key,
                            look_alikes *out) {
    bool text = pk_encoded_string(key, &out->texts[side]);
    for (size_t i = 0; text && i < unmatched->counts[1 - side]; i++) {
        out->texts[1 - side] = unmatched->texts[1 - side][i];
        if (pk_is_look_alike_key(out->texts[0], out->texts[1])) {
            return true;
        }
    }
    return false;
}

size_t pk_diff_enter_key(plankey_diff *diff, pk_span key) {
    size_t mark = diff->path.size;
    if (pk_encoded_string(key, &key)) {
        return pk_diff_enter(diff, key);
    }
    pk_buffer_puts(&diff->path, "[");
    pk_render_encoded(&diff->path, key, PK_FOR_PEOPLE);
    pk_buffer_puts(&diff->path, "]");
    return mark;
}

/* For two maps or two sets. The marker that starts a set needs no care, since both sets have it. */
static void diff_members(plankey_diff *diff, pk_span a, pk_span b) {
    pk_merge merge = pk_merge_open(a, b);
    pk_span key;
    pk_span values[2];
    unmatched_keys unmatched;
    find_unmatched_keys(merge, &unmatched);
    while (pk_merge_next(&merge, &key, values)) {
        size_t mark = diff->path.size;
        if (pk_span_equal(values[0], values[1])) {
            continue;
        }
        look_alikes pair = {.subject = merge.maps ? "its key has " : ""};
        bool has_look_alike = (!values[0].size || !values[1].size) &&
                              find_look_alike(&unmatched, values[0].size == 0, key, &pair);
        if (merge.maps) {
            pk_diff_enter_key(diff, key);
        }
        if (has_look_alike) {
            add_change(diff, values[0], values[1], &pair);
        } else {
            pk_diff_values(diff, values[0], values[1]);
        }
        pk_diff_leave(diff, mark);
    }
}

/* How many items at the ends of two arrays of different lengths are equal. */
static size_t common_tail(pk_cursor longer, pk_cursor shorter) {
    size_t tail = 0;
    while (longer.left > shorter.left) {
        pk_cursor_next(&longer);
    }
    while (longer.left) {
        pk_span item = pk_cursor_next(&longer);
        tail = pk_span_equal(item, pk_cursor_next(&shorter)) ? tail + 1 : 0;
    }
    return tail;
}

/* Leaves out the items that both arrays start with and end with, so that one inserted item is one
 * change. */
static void diff_arrays(plankey_diff *diff, pk_span a, pk_span b) {
    pk_cursor left = pk_cursor_open(a);
    pk_cursor right = pk_cursor_open(b);
    size_t index = 0;
    for (; left.left && right.left; index++) {
        pk_cursor next_left = left;
        pk_cursor next_right = right;
        if (!pk_span_equal(pk_cursor_next(&next_left), pk_cursor_next(&next_right))) {
            break;
        }
        left = next_left;
        right = next_right;
    }
    size_t tail = 0;
    if (left.left != right.left) {
        tail = left.left > right.left ? common_tail(left, right) : common_tail(right, left);
    }
    for (; left.left > tail || right.left > tail; index++) {
        pk_span x = left.left > tail ? pk_cursor_next(&left) : (pk_span){"", 0};
        pk_span y = right.left > tail ? pk_cursor_next(&right) : (pk_span){"", 0};
        if (!pk_span_equal(x, y)) {
            size_t mark = pk_diff_enter_range(diff, index, index);
            pk_diff_values(diff, x, y);
            pk_diff_leave(diff, mark);
        }
    }
}

/* A number of this type, from its little-endian bytes; or else the bytes. */
static msgpack_object element(pk_span dtype, pk_span bytes) {
    uint64_t bits = 0;
    uint64_t sign = (uint64_t)1 << ((8 * bytes.size - 1) % 64);
    for (size_t i = bytes.size; i-- > 0;) {
        bits = bits << 8 | (uint8_t)bytes.data[i];
    }
    union {
        uint32_t bits;
        float number;
    } single = {(uint32_t)bits};
    if (pk_span_equal(dtype, pk_span_of("float32"))) {
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = single.number}};
    }
    if (pk_span_equal(dtype, pk_span_of("float64"))) {
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.u64 = bits}};
    }
    if (!memmem(dtype.data, dtype.size, "int", 3)) {
        return (msgpack_object){MSGPACK_OBJECT_BIN, {.bin = {(uint32_t)bytes.size, bytes.data}}};
    }
    return dtype.data[0] == 'i' && (bits & sign)
               ? (msgpack_object){MSGPACK_OBJECT_NEGATIVE_INTEGER, {.u64 = bits | -sign}}
               : (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = bits}};
}

/* Names the first element that differs, in arrays of one type and shape. False if it cannot. */
static bool diff_data(plankey_diff *diff, const msgpack_object *a, const msgpack_object *b) {
    const msgpack_object *fields[] = {pk_object_field(a, "data"), pk_object_field(b, "data")};
    const msgpack_object *dtype = pk_object_field(a, "dtype");
    size_t dims = 0;
    const msgpack_object *shape = pk_object_items(pk_object_field(a, "shape"), &dims);
    if (!fields[0] || !fields[1] || !dtype || dtype->type != MSGPACK_OBJECT_STR ||
        fields[0]->type != MSGPACK_OBJECT_BIN || fields[1]->type != MSGPACK_OBJECT_BIN) {
        return false;
    }
    pk_span data[] = {pk_object_span(fields[0]), pk_object_span(fields[1])};
    size_t size = data[0].size == data[1].size ? data[0].size : 0;
    size_t at = 0;
    while (at < size && data[0].data[at] == data[1].data[at]) {
        at++;
    }
    if (at == size) {
        return false;
    }
    size_t mark = diff->path.size;
    size_t start = 0;
    for (size_t i = 0; i < dims && shape[i].type == MSGPACK_OBJECT_POSITIVE_INTEGER &&
                       shape[i].via.u64 && size % shape[i].via.u64 == 0;
         i++) {
        size /= shape[i].via.u64;
        pk_diff_enter_range(diff, (at - start) / size, (at - start) / size);
        start = at - (at % size);
    }
    pk_buffer texts[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        msgpack_object number =
            element(pk_object_span(dtype), (pk_span){data[i].data + start, size});
        pk_render(&texts[i], &number, size == sizeof(float) ? PK_FOR_PEOPLE_SINGLE : PK_FOR_PEOPLE);
    }
    pk_diff_add_buffers(diff, texts);
    pk_diff_leave(diff, mark);
    return true;
}

/* For the arrays of general plans. Their bytes are not compared if their type or shape differs. */
static void diff_elements(plankey_diff *diff, pk_span a, pk_span b) {
    pk_document documents[2] = {0};
    size_t before = plankey_diff_count(diff);
    pk_diff_field(diff, a, b, "dtype");
    pk_diff_field(diff, a, b, "shape");
    if (plankey_diff_count(diff) == before &&
        !(pk_document_read(&documents[0], a) == PLANKEY_OK &&
          pk_document_read(&documents[1], b) == PLANKEY_OK &&
          diff_data(diff, pk_document_root(&documents[0]), pk_document_root(&documents[1])))) {
        pk_diff_values(diff, a, b);
    }
    pk_document_free(&documents[0]);
    pk_document_free(&documents[1]);
}

static void diff_records(plankey_diff *diff, pk_span a, pk_span b) {
    pk_cursor left = pk_cursor_open(a);
    pk_cursor right = pk_cursor_open(b);
    pk_cursor_next(&left);
    pk_cursor_next(&right);
    pk_span name = pk_cursor_next(&left);
    if (pk_span_equal(name, pk_cursor_next(&right))) {
        bool array = pk_encoded_string(name, &name) && pk_span_equal(name, pk_span_of("elements"));
        (array ? diff_elements : pk_diff_values)(diff, pk_cursor_next(&left),
                                                 pk_cursor_next(&right));
    } else {
        add_pair(diff, a, b);
    }
}

void pk_diff_values(plankey_diff *diff, pk_span a, pk_span b) {
    if (pk_span_equal(a, b)) {
        return;
    }
    plankey_type type = pk_encoded_type(a);
    switch (type == pk_encoded_type(b) ? type : PLANKEY_TYPE_NIL) {
    case PLANKEY_TYPE_MAP:
    case PLANKEY_TYPE_SET:
        diff_members(diff, a, b);
        break;
    case PLANKEY_TYPE_ARRAY:
        diff_arrays(diff, a, b);
        break;
    case PLANKEY_TYPE_RECORD:
        diff_records(diff, a, b);
        break;
    default:
        add_pair(diff, a, b);
    }
}

void pk_diff_field(plankey_diff *diff, pk_span a, pk_span b, const char *name) {
    size_t mark = pk_diff_enter(diff, pk_span_of(name));
    pk_diff_values(diff, pk_encoded_field(a, name), pk_encoded_field(b, name));
    pk_diff_leave(diff, mark);
}

plankey_status plankey_diff_values(const void *a, size_t a_size, const void *b, size_t b_size,
                                   plankey_diff **out) {
    PK_NEED_OUT(out);
    plankey_writer writers[2] = {0};
    pk_span values[2];
    pk_buffer hidden[2] = {0};
    plankey_diff *diff = NULL;
    plankey_write_msgpack(&writers[0], a, a_size);
    plankey_write_msgpack(&writers[1], b, b_size);
    plankey_status status = pk_writer_span(&writers[0], &values[0]);
    if (status == PLANKEY_OK) {
        status = pk_writer_span(&writers[1], &values[1]);
    }
    if (status == PLANKEY_OK) {
        status = pk_hide(NULL, values, 2, hidden);
    }
    if (status == PLANKEY_OK) {
        status = pk_diff_new(&diff);
    }
    if (status == PLANKEY_OK) {
        for (size_t i = 0; i < 2; i++) {
            values[i] = (pk_span){(const char *)hidden[i].data, hidden[i].size};
        }
        pk_diff_values(diff, values[0], values[1]);
    }
    pk_buffer_free(&hidden[0]);
    pk_buffer_free(&hidden[1]);
    pk_writer_release(&writers[0]);
    pk_writer_release(&writers[1]);
    return pk_diff_finish(diff, status, out);
}
