#include "tensor/box.h"

#include <inttypes.h>

plankey_status pk_box_init(pk_box *box, const pk_layout *part, const int64_t *shape,
                           const int64_t *offset) {
    int64_t strides[PLANKEY_TENSOR_MAX_DIMS];
    PK_TRY(pk_layout_init(&box->whole, pk_span_of(part->dtype->name), part->ndim,
                          shape ? shape : part->shape));
    for (size_t i = 0; i < part->ndim; i++) {
        box->offset[i] = offset ? offset[i] : 0;
        if (box->offset[i] < 0 || box->offset[i] > box->whole.shape[i] - part->shape[i]) {
            return pk_invalid(NULL,
                              "a box of size %" PRId64 " at offset %" PRId64
                              " lies outside dimension %zu, whose size is %" PRId64,
                              part->shape[i], box->offset[i], i, box->whole.shape[i]);
        }
    }
    box->part = *part;
    box->kernel = pk_kernel_at(0)->sum;
    box->start = box->in_run = box->added = 0;
    memset(box->sum, 0, sizeof box->sum);
    if (part->bytes) {
        pk_layout_strides(&box->whole, strides);
        pk_runs_init(&box->runs, part, strides);
        for (size_t i = 0; i < part->ndim; i++) {
            box->start += (uint64_t)(box->offset[i] * strides[i]);
        }
    }
    return PLANKEY_OK;
}

/* Adds whole runs along the innermost dimension, or one row that is a part of a run. */
static void add_runs(pk_box *box, pk_rows rows) {
    pk_gf sum;
    uint64_t position = box->start + (uint64_t)box->runs.offset + box->in_run;
    memcpy(&sum, box->sum, sizeof sum);
    sum ^= box->kernel(&rows, position, (uint64_t)box->runs.stride[0]);
    memcpy(box->sum, &sum, sizeof sum);
    box->in_run += rows.size;
    if (box->in_run == box->runs.size) {
        box->in_run = 0;
        pk_runs_advance(&box->runs, 0, (int64_t)rows.count);
    }
}

static size_t runs_in_line(const pk_box *box) {
    return (size_t)(box->runs.count[0] - box->runs.index[0]);
}

static void add_bytes(pk_box *box, const uint8_t *data, size_t size) {
    size_t run = box->runs.size;
    while (size) {
        pk_rows rows = {data, pk_smaller(size, run - box->in_run), 1, (ptrdiff_t)run};
        if (rows.size == run) {
            rows.count = pk_smaller(size / run, runs_in_line(box));
        }
        add_runs(box, rows);
        data += rows.size * rows.count;
        size -= rows.size * rows.count;
    }
}

void pk_box_add(void *box, pk_rows rows) {
    pk_box *self = box;
    self->added += rows.size * rows.count;
    if (self->added > self->part.bytes) {
        return;
    }
    for (size_t done = 0, count = 1; done < rows.count; done += count) {
        pk_rows next = {pk_row(&rows, done), rows.size, rows.count - done, rows.stride};
        if (rows.size == self->runs.size && self->in_run == 0) {
            count = next.count = pk_smaller(next.count, runs_in_line(self));
            add_runs(self, next);
        } else {
            count = 1;
            add_bytes(self, next.data, next.size);
        }
    }
}
