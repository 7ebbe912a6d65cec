/* The writer's state and its containers. Scalars are in scalars.c. */
#include "canon/writer.h"

#include "base/text.h"
#include "canon/reader.h"

#include <stdlib.h>

plankey_status plankey_writer_new(plankey_writer **out) {
    *out = calloc(1, sizeof **out);
    return *out ? PLANKEY_OK : pk_no_memory();
}

void pk_writer_release(plankey_writer *writer) {
    pk_buffer_free(&writer->out);
    pk_buffer_free(&writer->marks);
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
    pk_buffer_clear(&writer->out);
    pk_buffer_clear(&writer->marks);
    pk_buffer_clear(&writer->scratch);
    writer->depth = 0;
    writer->started = false;
    writer->error.status = PLANKEY_OK;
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
    *out = pk_buffer_span(&writer->out);
    return PLANKEY_OK;
}

plankey_status plankey_writer_bytes(const plankey_writer *writer, const uint8_t **data,
                                    size_t *size) {
    pk_span value;
    plankey_status status = pk_writer_span(writer, &value);
    *data = (const uint8_t *)value.data;
    *size = value.size;
    return status;
}

plankey_status pk_writer_finish(plankey_writer *writer, plankey_bytes **out) {
    pk_span value;
    plankey_status status = pk_writer_span(writer, &value);
    *out = NULL;
    if (status == PLANKEY_OK) {
        status = pk_buffer_to_bytes(&writer->out, out);
    }
    pk_writer_release(writer);
    return status;
}

static pk_span between(const plankey_writer *writer, size_t start, size_t end) {
    return (pk_span){(const char *)writer->out.data + start, end - start};
}

/* The step that leads to the value of the map entry `index`: its key, if that is a string. */
static pk_path entry_step(const pk_path *parent, pk_span key, size_t index) {
    pk_path step = {parent, {NULL, 0}, index};
    pk_encoded_string(key, &step.field);
    return step;
}

/* Fills `steps` with the path of the next value, or of the innermost open container. */
static const pk_path *current_path(const plankey_writer *writer, bool next, pk_path *steps) {
    const uint32_t *marks = PK_ITEMS(&writer->marks, const uint32_t);
    const pk_path *path = NULL;
    for (size_t level = 0; level + (next ? 0 : 1) < writer->depth; level++) {
        const pk_frame *frame = &writer->frames[level];
        bool innermost = level + 1 == writer->depth;
        size_t child = innermost ? frame->count : frame->count - 1;
        if (frame->kind == PK_RECORD || (frame->kind == PK_MAP && child % 2 == 0)) {
            continue;
        }
        steps[level] = (pk_path){path, {NULL, 0}, child};
        if (frame->kind == PK_MAP) {
            const uint32_t *key = &marks[frame->first_mark + child - 1];
            size_t end = innermost ? writer->out.size : key[1];
            steps[level] = entry_step(path, between(writer, key[0], end), child / 2);
        }
        path = &steps[level];
    }
    return path;
}

static void fail_here(plankey_writer *writer, bool next, plankey_status status) {
    pk_path steps[PLANKEY_MAX_DEPTH];
    if (pk_writer_ok(writer)) {
        pk_error_nest(current_path(writer, next, steps));
        pk_error_keep(&writer->error, status);
    }
}

void pk_writer_fail(plankey_writer *writer, plankey_status status) {
    fail_here(writer, true, status);
}

bool pk_writer_begin_value(plankey_writer *writer) {
    if (!pk_writer_ok(writer)) {
        return false;
    }
    if (writer->depth == 0) {
        if (writer->started) {
            pk_writer_fail(writer, pk_invalid(NULL, "a writer holds one value: reset it first"));
            return false;
        }
        writer->started = true;
        return true;
    }
    pk_frame *frame = &writer->frames[writer->depth - 1];
    if (frame->kind == PK_MAP || frame->kind == PK_SET) {
        uint32_t mark = (uint32_t)writer->out.size;
        if (!pk_buffer_append(&writer->marks, &mark, sizeof mark)) {
            return pk_error_keep(&writer->error, pk_no_memory());
        }
    }
    frame->count++;
    return true;
}

void pk_write_canonical(plankey_writer *writer, pk_span value) {
    if (pk_writer_begin_value(writer)) {
        pk_writer_append(writer, value.data, value.size);
    }
}

static bool open_container(plankey_writer *writer, pk_container kind) {
    if (writer->outer_depth + writer->depth >= PLANKEY_MAX_DEPTH) {
        pk_writer_fail(writer, pk_invalid(NULL, "nested deeper than %d levels", PLANKEY_MAX_DEPTH));
    }
    if (!pk_writer_begin_value(writer)) {
        return false;
    }
    writer->frames[writer->depth++] =
        (pk_frame){kind, kind == PK_MAP, writer->out.size, 0, PK_LENGTH(&writer->marks, uint32_t)};
    pk_writer_append(writer, "", 1);
    if (kind == PK_SET || kind == PK_RECORD) {
        msgpack_pack_ext(PK_PACKER(writer), 1, kind == PK_SET ? PK_EXT_SET : PK_EXT_RECORD);
        msgpack_pack_ext_body(PK_PACKER(writer), "", 1);
    }
    return true;
}

void plankey_write_array(plankey_writer *writer) {
    open_container(writer, PK_ARRAY);
}

void plankey_write_map(plankey_writer *writer) {
    open_container(writer, PK_MAP);
}

void plankey_write_set(plankey_writer *writer) {
    open_container(writer, PK_SET);
}

void pk_write_distinct_set(plankey_writer *writer) {
    if (open_container(writer, PK_SET)) {
        writer->frames[writer->depth - 1].distinct = true;
    }
}

void pk_write_record_n(plankey_writer *writer, pk_span name) {
    if (open_container(writer, PK_RECORD)) {
        pk_write_span(writer, name);
    }
}

void plankey_write_record(plankey_writer *writer, const char *name) {
    pk_write_record_n(writer, pk_span_of(name));
}

/* A map's entry or a set's item. */
typedef struct member {
    pk_span key;
    size_t size; /* with the value */
} member;

static int compare_members(const void *a, const void *b) {
    return pk_span_compare(((const member *)a)->key, ((const member *)b)->key);
}

static void sort_members(member *members, size_t count) {
    if (count > 16) {
        qsort(members, count, sizeof *members, compare_members);
        return;
    }
    /* Most maps are this small, and qsort's overhead would be most of their cost. */
    for (size_t i = 1; i < count; i++) {
        member moving = members[i];
        size_t at = i;
        for (; at && compare_members(&members[at - 1], &moving) > 0; at--) {
            members[at] = members[at - 1];
        }
        members[at] = moving;
    }
}

static member member_at(const plankey_writer *writer, const pk_frame *frame, size_t index) {
    const uint32_t *marks = PK_ITEMS(&writer->marks, const uint32_t) + frame->first_mark;
    size_t stride = frame->kind == PK_MAP ? 2 : 1;
    size_t child = index * stride;
    size_t end = child + stride < frame->count ? marks[child + stride] : writer->out.size;
    size_t key_end = frame->kind == PK_MAP ? marks[child + 1] : end;
    return (member){between(writer, marks[child], key_end), end - marks[child]};
}

static bool in_order(const plankey_writer *writer, const pk_frame *frame, size_t count) {
    for (size_t i = 1; i < count; i++) {
        if (pk_span_compare(member_at(writer, frame, i - 1).key, member_at(writer, frame, i).key) >=
            0) {
            return false;
        }
    }
    return true;
}

/* Puts the `count` members of the open map or set in order, and returns how many are left. */
static size_t order_members(plankey_writer *writer, const pk_frame *frame, size_t count) {
    if (in_order(writer, frame, count)) {
        return count;
    }
    size_t start = PK_ITEMS(&writer->marks, uint32_t)[frame->first_mark];
    if (!pk_buffer_grow(&writer->scratch, (count * sizeof(member)) + writer->out.size - start)) {
        pk_error_keep(&writer->error, pk_no_memory());
        return 0;
    }
    member *members = PK_ITEMS(&writer->scratch, member);
    for (size_t i = 0; i < count; i++) {
        members[i] = member_at(writer, frame, i);
    }
    sort_members(members, count);

    char *sorted = (char *)(members + count);
    size_t size = 0;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || !pk_span_equal(members[i - 1].key, members[i].key)) {
            memcpy(sorted + size, members[i].key.data, members[i].size);
            size += members[i].size;
            kept++;
        } else if (frame->kind == PK_MAP) {
            pk_path step = entry_step(NULL, members[i].key, 0);
            fail_here(writer, false, pk_invalid(step.field.data ? &step : NULL, "repeated key"));
            return 0;
        } else if (frame->distinct) {
            fail_here(writer, false, pk_invalid(NULL, "two items of the set have the same form"));
            return 0;
        }
    }
    memcpy(writer->out.data + start, sorted, size);
    writer->out.size = start + size;
    return kept;
}

/* Counts are known only at the end, so a header of more than one byte shifts the contents. */
static void write_header(plankey_writer *writer, const pk_frame *frame, size_t count) {
    size_t end = writer->out.size;
    if (frame->kind == PK_MAP) {
        msgpack_pack_map(PK_PACKER(writer), count);
    } else {
        msgpack_pack_array(PK_PACKER(writer), count);
    }
    if (!pk_writer_ok(writer)) {
        return;
    }
    uint8_t header[5];
    uint8_t *start = writer->out.data + frame->start;
    size_t size = writer->out.size - end;
    writer->out.size--;
    if (size == 1) {
        *start = writer->out.data[end];
        return;
    }
    memcpy(header, writer->out.data + end, size);
    memmove(start + size, start + 1, end - frame->start - 1);
    memcpy(start, header, size);
}

void plankey_write_end(plankey_writer *writer) {
    if (!pk_writer_ok(writer)) {
        return;
    }
    if (writer->depth == 0) {
        pk_writer_fail(writer, pk_invalid(NULL, "plankey_write_end with no open container"));
        return;
    }
    const pk_frame *frame = &writer->frames[writer->depth - 1];
    size_t count = frame->count;
    if (frame->kind == PK_MAP && count % 2) {
        pk_writer_fail(writer, pk_invalid(NULL, "a key has no value"));
    } else if (frame->kind == PK_MAP) {
        count = order_members(writer, frame, count / 2);
    } else if (frame->kind == PK_SET) {
        count = 1 + order_members(writer, frame, count);
    } else if (frame->kind == PK_RECORD && ++count != 3) {
        fail_here(writer, false, pk_invalid(NULL, "a record holds exactly one value"));
    }
    write_header(writer, frame, count);
    writer->marks.size = frame->first_mark * sizeof(uint32_t);
    writer->depth--;
}

void pk_write_int_field(plankey_writer *writer, const char *name, int64_t value) {
    plankey_write_string(writer, name);
    plankey_write_int(writer, value);
}

void pk_write_text_field(plankey_writer *writer, const char *name, pk_span text) {
    plankey_write_string(writer, name);
    pk_write_span(writer, text);
}

void pk_write_ints(plankey_writer *writer, const int64_t *values, size_t count) {
    plankey_write_array(writer);
    for (size_t i = 0; i < count; i++) {
        plankey_write_int(writer, values[i]);
    }
    plankey_write_end(writer);
}
