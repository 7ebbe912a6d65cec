/* Reads a strided tensor in row-major order: in place where it can, else through a small buffer. */
#ifndef PK_TENSOR_ROWS_H
#define PK_TENSOR_ROWS_H

#include "tensor/layout.h"

/* `count` rows of `size` bytes, which start `stride` bytes apart. */
typedef struct pk_rows {
    const uint8_t *data;
    size_t size;
    size_t count;
    ptrdiff_t stride;
} pk_rows;

static inline const uint8_t *pk_row(const pk_rows *rows, size_t index) {
    return rows->data + ((ptrdiff_t)index * rows->stride);
}

/* Takes the next bytes of a tensor's contents. */
typedef void pk_sink(void *user, pk_rows rows);

/* Shorter runs are gathered in a buffer, which costs less than handing each one over. */
enum { PK_SHORT_RUN = 64 };

/* Fails only for want of memory, and then before it gives anything to `sink`. */
plankey_status pk_view_read(const pk_view *view, pk_sink *sink, void *user);

/* The bytes of a row-major array, as runs that are unbroken in some larger space. */
typedef struct pk_runs {
    uint64_t size; /* of each run */
    size_t ndim;   /* of the grid of runs, innermost first; unused dimensions have a count of 1 */
    int64_t count[PLANKEY_TENSOR_MAX_DIMS];
    int64_t stride[PLANKEY_TENSOR_MAX_DIMS];
    int64_t index[PLANKEY_TENSOR_MAX_DIMS];
    int64_t offset; /* of the run at `index` */
} pk_runs;

/* Finds the longest runs and the fewest dimensions, but 2 at least. `layout` is not empty. */
void pk_runs_init(pk_runs *runs, const pk_layout *layout, const int64_t *strides);

/* Moves `steps` along dimension `dim`, to its end at most. False once past the last run. */
bool pk_runs_advance(pk_runs *runs, size_t dim, int64_t steps);

/* Moves to the run with this number, counting from 0 in row-major order. */
void pk_runs_seek(pk_runs *runs, uint64_t number);

#endif
