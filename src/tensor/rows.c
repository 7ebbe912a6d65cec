#include "tensor/rows.h"

#include <stdlib.h>

enum {
    GATHER_SIZE = 1 << 21, /* holds enough rows of a transposed matrix to use whole cache lines */
    TILE = 16
};

void pk_runs_init(pk_runs *runs, const pk_layout *layout, const int64_t *strides) {
    size_t used = 0;
    runs->size = layout->dtype->size;
    runs->offset = 0;
    for (size_t i = layout->ndim; i--;) {
        int64_t span = 0;
        if (layout->shape[i] == 1) {
            continue;
        }
        if (!used && strides[i] == (int64_t)runs->size) {
            runs->size *= (uint64_t)layout->shape[i];
        } else if (used &&
                   !__builtin_mul_overflow(runs->count[used - 1], runs->stride[used - 1], &span) &&
                   strides[i] == span) {
            runs->count[used - 1] *= layout->shape[i];
        } else {
            runs->count[used] = layout->shape[i];
            runs->stride[used++] = strides[i];
        }
    }
    for (; used < 2; used++) {
        runs->count[used] = 1;
        runs->stride[used] = 0;
    }
    runs->ndim = used;
    memset(runs->index, 0, used * sizeof *runs->index);
}

bool pk_runs_advance(pk_runs *runs, size_t dim, int64_t steps) {
    for (; dim < runs->ndim; dim++, steps = 1) {
        if (runs->index[dim] + steps < runs->count[dim]) {
            runs->index[dim] += steps;
            runs->offset += steps * runs->stride[dim];
            return true;
        }
        runs->offset -= runs->index[dim] * runs->stride[dim];
        runs->index[dim] = 0;
    }
    return false;
}

void pk_runs_seek(pk_runs *runs, uint64_t number) {
    runs->offset = 0;
    for (size_t dim = 0; dim < runs->ndim; dim++) {
        runs->index[dim] = (int64_t)(number % (uint64_t)runs->count[dim]);
        runs->offset += runs->index[dim] * runs->stride[dim];
        number /= (uint64_t)runs->count[dim];
    }
}

/* Copies `height` lines of `width` runs. It goes by strips, so that a transposed source is read
 * from a few cache lines at a time. */
static inline __attribute__((always_inline)) void copy_runs(uint8_t *out, const uint8_t *in,
                                                            const pk_runs *runs, size_t height,
                                                            size_t width, size_t size) {
    ptrdiff_t across = runs->stride[0];
    ptrdiff_t down = runs->stride[1];
    size_t strip = height > 1 && llabs(down) < llabs(across) ? TILE : width;
    for (size_t left = 0; left < width; left += strip) {
        size_t right = pk_smaller(left + strip, width);
        for (size_t y = 0; y < height; y++) {
            const uint8_t *line = in + ((ptrdiff_t)y * down);
            for (size_t x = left; x < right; x++) {
                memcpy(out + (((y * width) + x) * size), line + ((ptrdiff_t)x * across), size);
            }
        }
    }
}

/* A constant size turns each memcpy into one move. */
static void gather(uint8_t *out, const uint8_t *in, const pk_runs *runs, size_t height,
                   size_t width) {
    switch (runs->size) {
    case 1:
        copy_runs(out, in, runs, height, width, 1);
        break;
    case 2:
        copy_runs(out, in, runs, height, width, 2);
        break;
    case 4:
        copy_runs(out, in, runs, height, width, 4);
        break;
    case 8:
        copy_runs(out, in, runs, height, width, 8);
        break;
    default:
        copy_runs(out, in, runs, height, width, runs->size);
    }
}

static plankey_status read_gathered(const pk_view *view, pk_runs *runs, pk_sink *sink, void *user) {
    size_t capacity = pk_smaller(view->layout.bytes, GATHER_SIZE);
    size_t line = (size_t)runs->count[0] * runs->size;
    size_t used = 0;
    uint8_t *buffer = malloc(capacity);
    if (!buffer) {
        return pk_no_memory();
    }
    /* By whole lines, unless one is too long for the buffer. */
    size_t dim = line <= capacity ? 1 : 0;
    size_t unit = dim ? line : runs->size;
    for (bool more = true; more;) {
        size_t left = (size_t)(runs->count[dim] - runs->index[dim]);
        size_t steps = pk_smaller((capacity - used) / unit, left);
        gather(buffer + used, view->data + runs->offset, runs, dim ? steps : 1,
               dim ? (size_t)runs->count[0] : steps);
        used += steps * unit;
        more = pk_runs_advance(runs, dim, (int64_t)steps);
        if (!more || capacity - used < unit) {
            sink(user, (pk_rows){buffer, used, 1, 0});
            used = 0;
        }
    }
    free(buffer);
    return PLANKEY_OK;
}

plankey_status pk_view_read(const pk_view *view, pk_sink *sink, void *user) {
    pk_runs runs;
    if (!view->layout.bytes) {
        return PLANKEY_OK;
    }
    pk_runs_init(&runs, &view->layout, view->strides);
    if (runs.size < PK_SHORT_RUN && runs.size < view->layout.bytes) {
        return read_gathered(view, &runs, sink, user);
    }
    do {
        sink(user,
             (pk_rows){view->data + runs.offset, runs.size, (size_t)runs.count[0], runs.stride[0]});
    } while (pk_runs_advance(&runs, 1, 1));
    return PLANKEY_OK;
}
