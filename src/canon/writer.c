/* The writer's state and its containers. Scalars are in scalars.c. */
#include "canon/writer.h"

#include "base/text.h"
#include "canon/emit.h"
#include "canon/scan.h"
#include "canon/sort.h"

#include <stdlib.h>

plankey_status plankey_writer_new(plankey_writer **out) {
    PK_NEED_OUT(out);
    *out = calloc(1, sizeof **out);
    return *out ? PLANKEY_OK : pk_no_memory();
}

void pk_writer_release(plankey_writer *writer) {
    pk_buffer_free(&writer->out);
    pk_buffer_free(&writer->previous);
    pk_buffer_free(&writer->starts);
    pk_buffer_free(&writer->scratch);
    plankey_writer_reset(writer);
}

void plankey_writer_free(plankey_writer *writer) {
    if (writer) {
        pk_writer_release(writer);
        free(writer);
    }
}

void plankey_writer_reset(plankey_writer *writer) {
    PK_NEED_OR(, writer);
    if (writer->lent) { /* the caller may write those bytes into the next value */
        pk_buffer spare = writer->previous;
        writer->previous = writer->out;
        writer->out = spare;
        writer->lent = false;
    }
    writer->reached_limit = false;
    pk_buffer_clear(&writer->out);
    pk_buffer_clear(&writer->starts);
    pk_buffer_clear(&writer->scratch);
    writer->depth = 0;
    writer->started = false;
    writer->error.status = PLANKEY_OK;
}

static plankey_status too_large(void) {
    return pk_invalid(NULL, "the value is over the limit of 512 MiB");
}

plankey_status pk_writer_span(const plankey_writer *writer, pk_span *out) {
    *out = (pk_span){NULL, 0};
    PK_TRY(pk_error_raise(&writer->error));
    if (!writer->started) {
        return pk_invalid(NULL, "the writer holds no value");
    }
    if (writer->depth) {
        return pk_invalid(NULL, "a container is still open: call plankey_write_end");
    }
    if (writer->out.size > PLANKEY_MAX_BYTES) {
        return too_large();
    }
    *out = pk_buffer_span(&writer->out);
    return PLANKEY_OK;
}

plankey_status plankey_writer_bytes(const plankey_writer *writer, const uint8_t **data,
                                    size_t *size) {
    PK_SET(size, 0);
    PK_NEED_OUT(data, size, writer);
    pk_span value;
    plankey_status status = pk_writer_span(writer, &value);
    if (status == PLANKEY_OK) { /* atomic, since many threads may share a const writer */
        __atomic_store_n(&((plankey_writer *)writer)->lent, true, __ATOMIC_RELAXED);
    }
    *data = (const uint8_t *)value.data;
    *size = value.size;
    return status;
}

plankey_status pk_writer_move(plankey_writer *writer, pk_buffer *out) {
    pk_span value;
    PK_TRY(pk_writer_span(writer, &value));
    *out = writer->out;
    writer->out = (pk_buffer){0};
    return PLANKEY_OK;
}

plankey_status pk_writer_finish(plankey_writer *writer, plankey_bytes **out) {
    pk_buffer value = {0};
    plankey_status status = pk_writer_move(writer, &value);
    *out = NULL;
    if (status == PLANKEY_OK) {
        status = pk_buffer_to_bytes(&value, out);
    }
    pk_writer_release(writer);
    return status;
}

static pk_span between(const plankey_writer *writer, size_t start, size_t end) {
    return (pk_span){(const char *)writer->out.data + start, end - start};
}

/* The path, for an error, of the value in entry `index` of a map. It names the entry by its encoded
 * `key` if that is a string or an integer from 0 up, and else by `index`. */
static pk_path entry_path(const pk_path *parent, pk_span key, size_t index) {
    pk_path place = {parent, {NULL, 0}, index};
    uint8_t tag = key.size ? (uint8_t)key.data[0] : 0xc0;
    if (tag < 0x80 || (tag >= 0xcc && tag <= 0xcf)) {
        place.index = 0;
        for (size_t i = tag < 0x80 ? 0 : 1; i < key.size; i++) {
            place.index = place.index << 8 | (uint8_t)key.data[i];
        }
    }
    pk_encoded_string(key, &place.field);
    return place;
}

/* Returns the path of the value to be written `next`, or else of the innermost open container.
 * `places` is the memory for it. */
static const pk_path *current_path(const plankey_writer *writer, bool next, pk_path *places) {
    const uint32_t *starts = PK_ITEMS(&writer->starts, const uint32_t);
    const pk_path *path = NULL;
    for (size_t level = 0; level + (next ? 0 : 1) < writer->depth; level++) {
        const pk_frame *frame = &writer->frames[level];
        bool innermost = level + 1 == writer->depth;
        size_t child = innermost ? frame->count : frame->count - 1;
        if (frame->kind == PK_RECORD || (frame->kind == PK_MAP && child % 2 == 0)) {
            continue;
        }
        places[level] = (pk_path){path, {NULL, 0}, child};
        if (frame->kind == PK_MAP) {
            const uint32_t *key = &starts[frame->first_start + child - 1];
            size_t end = innermost ? writer->out.size : key[1];
            places[level] = entry_path(path, between(writer, key[0], end), child / 2);
        }
        path = &places[level];
    }
    return path;
}

static void fail_here(plankey_writer *writer, bool next, plankey_status status) {
    pk_path places[PLANKEY_MAX_DEPTH];
    if (pk_writer_ok(writer)) {
        pk_error_nest(current_path(writer, next, places));
        pk_error_keep(&writer->error, status);
    }
}

void pk_writer_fail(plankey_writer *writer, plankey_status status) {
    fail_here(writer, true, status);
}

/* Makes room for a head and `size` more bytes. The capacity is capped just past the size limit. So
 * a value that outgrows the limit runs out of room and comes here, and pk_emit_begin needs no check
 * of its own. */
static bool make_room(plankey_writer *writer, size_t size) {
    if (size > PLANKEY_MAX_BYTES || writer->out.size > PLANKEY_MAX_BYTES - size) {
        return pk_error_keep(&writer->error, too_large());
    }
    if (!pk_buffer_grow(&writer->out, PK_HEAD_ROOM + size)) {
        return pk_error_keep(&writer->error, pk_no_memory());
    }
    if (writer->out.capacity > PLANKEY_MAX_BYTES + PK_HEAD_ROOM) {
        writer->out.capacity = PLANKEY_MAX_BYTES + PK_HEAD_ROOM;
    }
    return true;
}

uint8_t *pk_emit_begin_slowly(plankey_writer *writer, size_t size) {
    if (pk_writer_ok(writer) && writer->depth == 0 && writer->started) {
        pk_writer_fail(writer, pk_invalid(NULL, "a writer holds one value: reset it first"));
    }
    if (!pk_writer_ok(writer) || !make_room(writer, size)) {
        return NULL;
    }
    if (writer->depth == 0) {
        writer->started = true;
    } else if (pk_buffer_grow(&writer->starts, sizeof(uint32_t))) {
        pk_emit_count(writer, &writer->frames[writer->depth - 1]);
    } else {
        pk_error_keep(&writer->error, pk_no_memory());
        return NULL;
    }
    return writer->out.data + writer->out.size;
}

void pk_write_canonical(plankey_writer *writer, pk_span value) {
    uint8_t *at = pk_emit_begin(writer, value.size);
    if (at) {
        pk_emit_end(writer, pk_copy_short(at, value.data, value.size));
    }
}

PK_INLINE bool open_container(plankey_writer *writer, pk_container kind) {
    size_t levels = writer->outer_depth + writer->depth + 1;
    if (levels >= PLANKEY_MAX_DEPTH) {
        writer->reached_limit = true;
        if (levels > PLANKEY_MAX_DEPTH) {
            pk_writer_fail(writer,
                           pk_invalid(NULL, "nested deeper than %d levels", PLANKEY_MAX_DEPTH));
        }
    }
    uint8_t *at = pk_emit_begin(writer, 0);
    if (!at) {
        return false;
    }
    writer->frames[writer->depth++] =
        (pk_frame){kind, kind == PK_MAP, writer->out.size, 0, PK_LENGTH(&writer->starts, uint32_t)};
    *at++ = 0;
    if (kind == PK_SET || kind == PK_RECORD) {
        at = pk_put_marker(at, kind == PK_SET ? PK_EXT_SET : PK_EXT_RECORD);
    }
    pk_emit_end(writer, at);
    return true;
}

void plankey_write_array(plankey_writer *writer) {
    PK_NEED_OR(, writer);
    open_container(writer, PK_ARRAY);
}

void plankey_write_map(plankey_writer *writer) {
    PK_NEED_OR(, writer);
    open_container(writer, PK_MAP);
}

void plankey_write_set(plankey_writer *writer) {
    PK_NEED_OR(, writer);
    open_container(writer, PK_SET);
}

void pk_write_distinct_set(plankey_writer *writer) {
    if (open_container(writer, PK_SET)) {
        writer->frames[writer->depth - 1].distinct = true;
    }
}

void pk_write_open_record(plankey_writer *writer) {
    open_container(writer, PK_RECORD);
}

/* Fills `members` with the `count` members of the open map or set, and says whether they are in
 * order already. */
static bool list_members(const plankey_writer *writer, const pk_frame *frame, pk_member *members,
                         size_t count) {
    const uint32_t *start = PK_ITEMS(&writer->starts, const uint32_t) + frame->first_start;
    size_t stride = frame->kind == PK_MAP ? 2 : 1;
    bool ordered = true;
    for (size_t i = 0; i < count; i++, start += stride) {
        uint32_t end = i + 1 < count ? start[stride] : (uint32_t)writer->out.size;
        uint32_t key_end = frame->kind == PK_MAP ? start[1] : end;
        pk_member member = {0, writer->out.data + *start, key_end - *start, end - *start};
        member.word = pk_member_word(&member);
        ordered = ordered && (i == 0 || pk_member_compare(&members[i - 1], &member) < 0);
        members[i] = member;
    }
    return ordered;
}

static plankey_status repeated(const pk_frame *frame, const pk_member *member) {
    if (frame->kind == PK_SET) {
        return pk_invalid(NULL, "two items of the set have the same form");
    }
    pk_path place = entry_path(NULL, (pk_span){(const char *)member->data, member->key_size}, 0);
    return pk_invalid(place.field.data ? &place : NULL, "repeated key");
}

static pk_member *scratch_room(plankey_writer *writer, size_t size) {
    if (size > writer->scratch.capacity && !pk_buffer_grow(&writer->scratch, size)) {
        pk_error_keep(&writer->error, pk_no_memory());
        return NULL;
    }
    return PK_ITEMS(&writer->scratch, pk_member);
}

/* Sorts the `count` members of the open map or set, drops repeats, and returns how many are
 * left. */
static size_t order_members(plankey_writer *writer, const pk_frame *frame, size_t count) {
    size_t list_size = count * sizeof(pk_member);
    pk_member *members = count > 1 ? scratch_room(writer, list_size) : NULL;
    if (!members || list_members(writer, frame, members, count)) {
        return count;
    }
    size_t start = PK_ITEMS(&writer->starts, uint32_t)[frame->first_start];
    size_t size = writer->out.size - start;
    members = scratch_room(writer, list_size + size);
    if (!members) {
        return 0;
    }
    pk_members_sort(members, count);

    uint8_t *sorted = (uint8_t *)(members + count);
    uint8_t *at = sorted;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || pk_member_compare(&members[i - 1], &members[i])) {
            at = pk_copy_short(at, members[i].data, members[i].size);
            kept++;
        } else if (frame->distinct) {
            fail_here(writer, false, repeated(frame, &members[i]));
            return 0;
        }
    }
    pk_emit_end(writer, pk_copy_short(writer->out.data + start, sorted, (size_t)(at - sorted)));
    return kept;
}

/* The count is known only now. If its head takes more than the one byte that was kept for it, the
 * contents must move. */
PK_FLATTEN static void write_head(plankey_writer *writer, const pk_frame *frame, size_t count) {
    uint8_t head[5];
    uint8_t *at = head;
    if (frame->kind == PK_MAP) {
        msgpack_pack_map(PK_PACKER(at), count);
    } else {
        msgpack_pack_array(PK_PACKER(at), count);
    }
    uint8_t *start = writer->out.data + frame->start;
    size_t size = (size_t)(at - head);
    if (size > 1) {
        memmove(start + size, start + 1, writer->out.size - frame->start - 1);
        writer->out.size += size - 1;
        memcpy(start, head, size);
    }
    *start = head[0];
}

void plankey_write_end(plankey_writer *writer) {
    PK_NEED_OR(, writer);
    if (!pk_writer_ok(writer)) {
        return;
    }
    if (writer->depth == 0) {
        pk_writer_fail(writer, pk_invalid(NULL, "plankey_write_end with no open container"));
        return;
    }
    /* Room for the head to grow, and for the sort to read past the last key. */
    if (writer->out.capacity - writer->out.size < PK_HEAD_ROOM && !make_room(writer, 0)) {
        return;
    }
    const pk_frame *frame = &writer->frames[writer->depth - 1];
    size_t count = frame->count;
    if (frame->kind == PK_MAP && count % 2) {
        pk_writer_fail(writer, pk_invalid(NULL, "a key has no value"));
    } else if (frame->kind == PK_MAP) {
        count = writer->keeps_order ? count / 2 : order_members(writer, frame, count / 2);
    } else if (frame->kind == PK_SET) {
        count = 1 + order_members(writer, frame, count);
    } else if (frame->kind == PK_RECORD && ++count != 3) {
        fail_here(writer, false, pk_invalid(NULL, "a record holds exactly one value"));
    }
    if (pk_writer_ok(writer)) {
        write_head(writer, frame, count);
    }
    writer->starts.size = frame->first_start * sizeof(uint32_t);
    writer->depth--;
}
