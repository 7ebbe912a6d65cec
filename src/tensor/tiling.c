/* Whether boxes cover a tensor exactly once, in n log n steps whatever their arrangement.
 *
 * Every coordinate of every dimension gets a pseudo-random mark modulo a prime, and a box weighs
 * the product of the differences between the marks at its ends. Weights add up as volumes do, but
 * a gap and an overlap of equal volume cancel only by a chance of under 2^-55. */
#include "tensor/fingerprint.h"

#include "base/text.h"

#include <stdlib.h>

static const uint64_t prime = (UINT64_C(1) << 61) - 1;

/* A face of a box: across it, the cover changes by `weight`. */
typedef struct face {
    int64_t at;
    uint64_t weight;
} face;

/* SplitMix64's mixing. */
static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static uint64_t mark(size_t dim, int64_t at) {
    return mix(mix(dim + 1) + (uint64_t)at) % prime;
}

/* The weight of a box's cross-section in the dimensions after `dim`. A NULL `offset` is zeros. */
static uint64_t section(const int64_t *offset, const int64_t *size, size_t dim, size_t ndim) {
    uint64_t weight = 1;
    for (size_t i = dim + 1; i < ndim; i++) {
        int64_t start = offset ? offset[i] : 0;
        __extension__ unsigned __int128 length = prime + mark(i, start + size[i]) - mark(i, start);
        weight = (uint64_t)(length * weight % prime);
    }
    return weight;
}

static int compare_faces(const void *a, const void *b) {
    int64_t first = ((const face *)a)->at;
    int64_t second = ((const face *)b)->at;
    return (first > second) - (first < second);
}

/* The first coordinate along `dim` whose cross-section is not covered exactly once, or -1. */
static int64_t first_fault(const pk_shard *layout, const pk_shard **shards, size_t count,
                           size_t dim, face *faces) {
    size_t used = 0;
    uint64_t whole = section(NULL, layout->shape, dim, layout->ndim);
    faces[used++] = (face){0, prime - whole};
    faces[used++] = (face){layout->shape[dim], whole};
    for (size_t i = 0; i < count; i++) {
        const pk_shard *shard = shards[i];
        uint64_t weight = section(shard->offset, shard->size, dim, shard->ndim);
        faces[used++] = (face){shard->offset[dim], weight};
        faces[used++] = (face){shard->offset[dim] + shard->size[dim], prime - weight};
    }
    qsort(faces, used, sizeof *faces, compare_faces);
    uint64_t excess = 0;
    for (size_t i = 0; i + 1 < used; i++) {
        excess = (excess + faces[i].weight) % prime;
        if (excess && faces[i].at != faces[i + 1].at) {
            return faces[i].at;
        }
    }
    return -1;
}

static size_t keep_those_at(const pk_shard **shards, size_t count, size_t dim, int64_t at) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (at >= shards[i]->offset[dim] && at - shards[i]->offset[dim] < shards[i]->size[dim]) {
            shards[kept++] = shards[i];
        }
    }
    return kept;
}

static plankey_status report(const int64_t *element, size_t ndim, const pk_shard **holders,
                             size_t count) {
    pk_buffer place = {0};
    pk_print_dims(&place, element, ndim);
    if (count < 2) {
        pk_error_format(NULL, "a gap: no rank holds the element %s", pk_buffer_string(&place));
    } else {
        pk_error_format(NULL,
                        "an overlap: the element %s is in a box of rank %u and one of rank %u",
                        pk_buffer_string(&place), holders[0]->rank, holders[1]->rank);
    }
    pk_buffer_free(&place);
    return PLANKEY_INVALID;
}

plankey_status pk_check_tiling(const pk_shard *layout, const pk_shard **shards, size_t count) {
    int64_t element[PLANKEY_TENSOR_MAX_DIMS];
    face *faces = calloc(count + 1, 2 * sizeof *faces);
    if (!faces) {
        return pk_no_memory();
    }
    /* Each dimension narrows a fault down, until the boxes that are left hold one element. */
    size_t dim = 0;
    for (; dim < layout->ndim; dim++) {
        element[dim] = first_fault(layout, shards, count, dim, faces);
        if (element[dim] < 0) {
            break;
        }
        count = keep_those_at(shards, count, dim, element[dim]);
    }
    free(faces);
    return dim < layout->ndim || count == 1 ? PLANKEY_OK : report(element, dim, shards, count);
}
