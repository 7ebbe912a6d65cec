/* Collects boxes: from memory, and from other ranks' exports. */
#include "tensor/fingerprint.h"

#include "base/text.h"
#include "canon/reader.h"

#include <inttypes.h>
#include <stdlib.h>

#define EXPORT_FORMAT "fingerprint-part/1"

/* The items of a box in an export. */
enum { NAME, DTYPE, SHAPE, OFFSET, SIZE, RANK, SUM, ITEMS };

plankey_status plankey_fingerprint_new(uint32_t rank, plankey_fingerprint **out) {
    PK_NEED_OUT(out);
    *out = calloc(1, sizeof **out);
    if (!*out) {
        return pk_no_memory();
    }
    (*out)->rank = rank;
    return PLANKEY_OK;
}

static void keep_first_boxes(plankey_fingerprint *fingerprint, size_t count) {
    for (size_t i = count; i < PK_LENGTH(&fingerprint->shards, pk_shard *); i++) {
        free(PK_ITEMS(&fingerprint->shards, pk_shard *)[i]);
    }
    fingerprint->shards.size = count * sizeof(pk_shard *);
}

void plankey_fingerprint_free(plankey_fingerprint *fingerprint) {
    if (fingerprint) {
        keep_first_boxes(fingerprint, 0);
        pk_buffer_free(&fingerprint->shards);
        free(fingerprint);
    }
}

static pk_shard *new_shard(pk_span name, uint32_t rank, const pk_box *box) {
    size_t ndim = box->whole.ndim;
    size_t bytes = ndim * sizeof(int64_t);
    pk_shard *shard = malloc(sizeof *shard + (3 * bytes) + name.size);
    if (shard) {
        shard->shape = memcpy(shard->numbers, box->whole.shape, bytes);
        shard->offset = memcpy(shard->numbers + ndim, box->offset, bytes);
        shard->size = memcpy(shard->numbers + (2 * ndim), box->part.shape, bytes);
        shard->name.data = memcpy(shard->numbers + (3 * ndim), name.data, name.size);
        shard->name.size = name.size;
        shard->dtype = box->whole.dtype;
        shard->ndim = ndim;
        shard->empty = box->part.bytes == 0;
        shard->rank = rank;
        memcpy(shard->sum, box->sum, sizeof shard->sum);
    }
    return shard;
}

plankey_status pk_fingerprint_keep(plankey_fingerprint *fingerprint, pk_span name, uint32_t rank,
                                   const pk_box *box) {
    if (pk_utf8_valid_prefix(name) < name.size) {
        return pk_invalid(NULL, "the name is not UTF-8");
    }
    if (box->added != box->part.bytes) {
        return pk_invalid(NULL, "a box of %" PRIu64 " bytes was given %" PRIu64, box->part.bytes,
                          box->added);
    }
    pk_shard *shard = new_shard(name, rank, box);
    if (!shard || !pk_buffer_append(&fingerprint->shards, &shard, sizeof(pk_shard *))) {
        fingerprint->shards.failed = false;
        free(shard);
        return pk_no_memory();
    }
    return PLANKEY_OK;
}

void pk_sum_bytes(pk_shared_sum *sum, const void *data, size_t size, uint64_t offset) {
    pk_shared_sum_add(sum, pk_kernel_at(0)->sum(&(pk_rows){data, size, 1, 0}, offset, 0));
}

plankey_status pk_fingerprint_add_sum(plankey_fingerprint *fingerprint, pk_span name,
                                      const pk_layout *layout, const pk_shared_sum *sum) {
    pk_box box;
    PK_TRY(pk_box_init(&box, layout, NULL, NULL));
    pk_box_add_sum(&box, sum, layout->bytes);
    return pk_fingerprint_keep(fingerprint, name, fingerprint->rank, &box);
}

static plankey_status add_view(plankey_fingerprint *fingerprint, pk_span name,
                               const plankey_tensor *tensor, const int64_t *shape,
                               const int64_t *offset) {
    pk_view view;
    pk_box box;
    PK_TRY(pk_view_init(&view, tensor));
    PK_TRY(pk_box_init(&box, &view.layout, shape, offset));
    PK_TRY(pk_box_add_view(&box, &view));
    return pk_fingerprint_keep(fingerprint, name, fingerprint->rank, &box);
}

plankey_status plankey_fingerprint_add(plankey_fingerprint *fingerprint, const char *name,
                                       const plankey_tensor *box, const int64_t *shape,
                                       const int64_t *offset) {
    PK_NEED(fingerprint, name);
    plankey_status status = add_view(fingerprint, pk_span_of(name), box, shape, offset);
    if (status != PLANKEY_OK) {
        pk_error_nest(PK_FIELD(NULL, name));
    }
    return status;
}

plankey_status plankey_fingerprint_export(const plankey_fingerprint *fingerprint,
                                          plankey_bytes **out) {
    PK_NEED_OUT(out, fingerprint);
    plankey_writer writer = {0};
    plankey_write_array(&writer);
    plankey_write_string(&writer, EXPORT_FORMAT);
    for (size_t i = 0; i < PK_LENGTH(&fingerprint->shards, pk_shard *); i++) {
        const pk_shard *shard = PK_ITEMS(&fingerprint->shards, pk_shard *)[i];
        plankey_write_array(&writer);
        pk_write_span(&writer, shard->name);
        plankey_write_string(&writer, shard->dtype->name);
        pk_write_ints(&writer, shard->shape, shard->ndim);
        pk_write_ints(&writer, shard->offset, shard->ndim);
        pk_write_ints(&writer, shard->size, shard->ndim);
        plankey_write_uint(&writer, shard->rank);
        plankey_write_bytes(&writer, shard->sum, sizeof shard->sum);
        plankey_write_end(&writer);
    }
    plankey_write_end(&writer);
    return pk_writer_finish(&writer, out);
}

static bool is_count(const msgpack_object *object, uint64_t limit) {
    return object->type == MSGPACK_OBJECT_POSITIVE_INTEGER && object->via.u64 <= limit;
}

static bool read_counts(const msgpack_object *array, size_t ndim, int64_t *out) {
    size_t count = 0;
    const msgpack_object *items = pk_object_items(array, &count);
    bool ok = pk_object_type(array) == PLANKEY_TYPE_ARRAY && count == ndim &&
              ndim <= PLANKEY_TENSOR_MAX_DIMS;
    for (size_t i = 0; ok && i < count; i++) {
        ok = is_count(&items[i], INT64_MAX);
        out[i] = ok ? (int64_t)items[i].via.u64 : 0;
    }
    return ok;
}

static plankey_status merge_box(plankey_fingerprint *fingerprint, const msgpack_object *object) {
    int64_t shape[PLANKEY_TENSOR_MAX_DIMS];
    int64_t offset[PLANKEY_TENSOR_MAX_DIMS];
    int64_t size[PLANKEY_TENSOR_MAX_DIMS];
    size_t count = 0;
    size_t ndim = 0;
    const msgpack_object *items = pk_object_items(object, &count);
    if (count == ITEMS) {
        pk_object_items(&items[SHAPE], &ndim);
    }
    if (pk_object_type(object) != PLANKEY_TYPE_ARRAY || count != ITEMS ||
        items[NAME].type != MSGPACK_OBJECT_STR || items[DTYPE].type != MSGPACK_OBJECT_STR ||
        !read_counts(&items[SHAPE], ndim, shape) || !read_counts(&items[OFFSET], ndim, offset) ||
        !read_counts(&items[SIZE], ndim, size) || !is_count(&items[RANK], UINT32_MAX) ||
        items[SUM].type != MSGPACK_OBJECT_BIN || items[SUM].via.bin.size != PK_BLOCK) {
        return pk_invalid(NULL, "expected [name, dtype, shape, offset, size, rank, sum]");
    }
    pk_layout part;
    pk_box box;
    PK_TRY(pk_layout_init(&part, pk_object_span(&items[DTYPE]), ndim, size));
    PK_TRY(pk_box_init(&box, &part, shape, offset));
    box.added = part.bytes;
    memcpy(box.sum, items[SUM].via.bin.ptr, sizeof box.sum);
    return pk_fingerprint_keep(fingerprint, pk_object_span(&items[NAME]),
                               (uint32_t)items[RANK].via.u64, &box);
}

static plankey_status merge_boxes(plankey_fingerprint *fingerprint, const msgpack_object *root) {
    size_t count = 0;
    const msgpack_object *items = pk_object_items(root, &count);
    if (pk_object_type(root) != PLANKEY_TYPE_ARRAY || !count || items->type != MSGPACK_OBJECT_STR ||
        !pk_span_equal(pk_object_span(items), pk_span_of(EXPORT_FORMAT))) {
        return pk_invalid(NULL, "not an exported fingerprint in the format " EXPORT_FORMAT);
    }
    for (size_t i = 1; i < count; i++) {
        plankey_status status = merge_box(fingerprint, &items[i]);
        if (status != PLANKEY_OK) {
            pk_error_nest(PK_INDEX(NULL, i));
            return status;
        }
    }
    return PLANKEY_OK;
}

plankey_status plankey_fingerprint_merge(plankey_fingerprint *fingerprint, const void *exported,
                                         size_t size) {
    PK_NEED(fingerprint);
    pk_document document = {0};
    size_t before = PK_LENGTH(&fingerprint->shards, pk_shard *);
    plankey_status status = pk_document_read(&document, (pk_span){exported, size});
    if (status == PLANKEY_OK) {
        status = merge_boxes(fingerprint, pk_document_root(&document));
    }
    if (status != PLANKEY_OK) {
        keep_first_boxes(fingerprint, before);
    }
    pk_document_free(&document);
    return status;
}
