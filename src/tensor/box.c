#include "tensor/box.h"

#include "base/spread.h"

#include <inttypes.h>

enum {
    LEAST_SLICE = 1 << 20,             /* bytes; summing them takes longer than starting a thread */
    MOST_SLICES = 4 * PK_MOST_THREADS, /* several each, so that a late thread holds nothing up */
    GATHERING_THREADS = 4              /* each needs a buffer */
};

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

static pk_gf sum_of(const pk_box *box) {
    pk_gf sum;
    memcpy(&sum, box->sum, sizeof sum);
    return sum;
}

static void add_to_sum(pk_box *box, pk_gf part) {
    pk_gf sum = sum_of(box) ^ part;
    memcpy(box->sum, &sum, sizeof sum);
}

/* Adds whole runs along the innermost dimension, or one row that is a part of a run. */
static void add_runs(pk_box *box, pk_rows rows) {
    uint64_t position = box->start + (uint64_t)box->runs.offset + box->in_run;
    add_to_sum(box, box->kernel(&rows, position, (uint64_t)box->runs.stride[0]));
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

static void skip(pk_box *box, uint64_t size) {
    box->added += size;
    if (box->added < box->part.bytes) {
        box->in_run = box->added % box->runs.size;
        pk_runs_seek(&box->runs, box->added / box->runs.size);
    }
}

void pk_box_add_sum(pk_box *box, const pk_shared_sum *sum, uint64_t size) {
    add_to_sum(box, (pk_gf){sum->halves[0], sum->halves[1]});
    skip(box, size);
}

/* A view of bytes, which is cut along its first dimension. */
typedef struct slicing {
    const pk_box *box;
    pk_view view;
    size_t step;
    pk_shared_sum sum;
} slicing;

/* The same bytes in the fewest dimensions, so that the first is as long as it can be. Each has 2
 * or more items, so there are fewer than 64. */
static plankey_status view_as_bytes(const pk_runs *runs, const uint8_t *data, pk_view *out) {
    int64_t shape[PLANKEY_TENSOR_MAX_DIMS];
    size_t ndim = 0;
    for (size_t i = runs->ndim; i--;) {
        if (runs->count[i] > 1) {
            shape[ndim] = runs->count[i];
            out->strides[ndim++] = runs->stride[i];
        }
    }
    shape[ndim] = (int64_t)runs->size;
    out->strides[ndim++] = 1;
    out->data = data;
    return pk_layout_init(&out->layout, pk_span_of("uint8"), ndim, shape);
}

static plankey_status add_slice(void *user, size_t index) {
    slicing *self = user;
    pk_view slice = self->view;
    pk_box box = *self->box;
    size_t length = (size_t)slice.layout.shape[0];
    size_t each = slice.layout.bytes / length;
    size_t first = index * self->step;
    size_t count = pk_smaller(self->step, length - first);
    slice.data += (ptrdiff_t)first * slice.strides[0];
    slice.layout.shape[0] = (int64_t)count;
    slice.layout.bytes = count * each;
    memset(box.sum, 0, sizeof box.sum);
    skip(&box, first * each);
    PK_TRY(pk_view_read(&slice, pk_box_add, &box));
    pk_shared_sum_add(&self->sum, sum_of(&box));
    return PLANKEY_OK;
}

plankey_status pk_box_add_view(pk_box *box, const pk_view *view) {
    pk_runs runs;
    size_t slices = pk_smaller(view->layout.bytes / LEAST_SLICE, MOST_SLICES);
    if (slices < 2) {
        return pk_view_read(view, pk_box_add, box);
    }
    slicing self = {.box = box};
    pk_runs_init(&runs, &view->layout, view->strides);
    PK_TRY(view_as_bytes(&runs, view->data, &self.view));
    size_t length = (size_t)self.view.layout.shape[0];
    self.step = ((length - 1) / slices) + 1;
    PK_TRY(pk_spread(add_slice, &self, ((length - 1) / self.step) + 1,
                     runs.size < PK_SHORT_RUN ? GATHERING_THREADS : PK_MOST_THREADS));
    pk_box_add_sum(box, &self.sum, view->layout.bytes);
    return PLANKEY_OK;
}
