#include "model/reader.h"

#include "base/spread.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CHUNK = 1 << 17,     /* still in the CPU's cache when it is summed */
    STRETCH = 1 << 22,   /* what one thread reads in a row */
    BATCH = 64 * STRETCH /* between two reports of progress */
};

static plankey_status wrong_size(uint64_t size, uint64_t needed) {
    if (size > needed) {
        return pk_invalid(NULL, "it goes on past its last tensor, which ends at byte %" PRIu64,
                          needed);
    }
    return pk_invalid(NULL, "it is truncated: it has %" PRIu64 " bytes, and needs %" PRIu64, size,
                      needed);
}

/* Reads until `size` bytes or the end. Only a regular file may be read out of order. */
static plankey_status read_at(const pk_model_reader *self, uint64_t position, uint8_t *data,
                              size_t size, size_t *got) {
    for (*got = 0; *got < size;) {
        ssize_t step = self->regular
                           ? pread(self->fd, data + *got, size - *got, (off_t)(position + *got))
                           : read(self->fd, data + *got, size - *got);
        if (step == 0) {
            break;
        }
        if (step < 0 && errno != EINTR) {
            return pk_fail_errno(PLANKEY_INVALID, errno, "cannot read it");
        }
        *got += step < 0 ? 0 : (size_t)step;
    }
    return PLANKEY_OK;
}

/* The file is known to need `needed` bytes in all. */
static plankey_status read_exactly(const pk_model_reader *self, uint64_t position, uint8_t *data,
                                   size_t size, uint64_t needed) {
    size_t got = 0;
    PK_TRY(read_at(self, position, data, size, &got));
    return got < size ? wrong_size(position + got, needed) : PLANKEY_OK;
}

static plankey_status read_header(pk_model_reader *self, pk_buffer *text) {
    uint8_t prefix[PK_SAFETENSORS_PREFIX];
    size_t size = 0;
    PK_TRY(read_exactly(self, 0, prefix, sizeof prefix, sizeof prefix));
    PK_TRY(pk_safetensors_header_size(prefix, &size));
    self->data_start = sizeof prefix + size;
    while (text->size < size) {
        size_t step = pk_smaller(size - text->size, CHUNK);
        if (step > text->capacity - text->size && !pk_buffer_grow(text, step)) {
            return pk_no_memory();
        }
        PK_TRY(read_exactly(self, sizeof prefix + text->size, text->data + text->size, step,
                            self->data_start));
        text->size += step;
    }
    return pk_safetensors_parse(&self->header, pk_buffer_span(text));
}

static uint64_t whole_size(const pk_model_reader *self) {
    return self->data_start + self->header.data_size;
}

static bool is_standard_input(const pk_model_reader *self) {
    return strcmp(self->path, "-") == 0;
}

static plankey_status open_file(pk_model_reader *self) {
    self->fd =
        is_standard_input(self) ? STDIN_FILENO : open(self->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return self->fd < 0 ? pk_fail_errno(PLANKEY_INVALID, errno, "cannot open it") : PLANKEY_OK;
}

static void close_file(pk_model_reader *self) {
    if (self->fd >= 0 && !is_standard_input(self)) {
        close(self->fd);
    }
    self->fd = -1;
}

plankey_status pk_model_reader_open(pk_model_reader *reader, const char *path) {
    struct stat info = {0};
    pk_buffer text = {0};
    *reader = (pk_model_reader){.path = path};
    PK_TRY(open_file(reader));
    reader->regular =
        fstat(reader->fd, &info) == 0 && S_ISREG(info.st_mode) && !is_standard_input(reader);
    plankey_status status = read_header(reader, &text);
    pk_buffer_free(&text);
    if (status != PLANKEY_OK || !reader->regular) {
        return status;
    }
    close_file(reader);
    uint64_t size = (uint64_t)info.st_size;
    return size == whole_size(reader) ? PLANKEY_OK : wrong_size(size, whole_size(reader));
}

void pk_model_reader_free(pk_model_reader *reader) {
    close_file(reader);
    pk_safetensors_free(&reader->header);
}

/* The work on one file. Offsets count from the end of its header. */
typedef struct summing {
    const pk_model_reader *reader;
    const pk_safetensor *tensors;
    size_t count;
    pk_shared_sum *sums; /* of each tensor */
    uint64_t batch_start;
} summing;

/* How many tensors end at or before `place`. */
static size_t ended_by(const summing *self, uint64_t place) {
    size_t low = 0;
    for (size_t high = self->count; low < high;) {
        size_t middle = low + ((high - low) / 2);
        if (self->tensors[middle].end <= place) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static void sum_chunk(const summing *self, const uint8_t *chunk, uint64_t start, uint64_t end) {
    size_t index = ended_by(self, start);
    for (uint64_t at = start; at < end; index++) {
        const pk_safetensor *tensor = &self->tensors[index];
        size_t size = pk_smaller(end, tensor->end) - at;
        pk_sum_bytes(&self->sums[index], chunk + (at - start), size, at - tensor->start);
        at += size;
    }
}

static plankey_status sum_stretch(void *user, size_t index) {
    const summing *self = user;
    const pk_model_reader *reader = self->reader;
    uint64_t start = self->batch_start + ((uint64_t)index * STRETCH);
    uint64_t end = pk_smaller(start + STRETCH, reader->header.data_size);
    uint8_t *chunk = malloc(CHUNK);
    plankey_status status = chunk ? PLANKEY_OK : pk_no_memory();
    for (; status == PLANKEY_OK && start < end; start += CHUNK) {
        size_t size = pk_smaller(end - start, CHUNK);
        status = read_exactly(reader, reader->data_start + start, chunk, size, whole_size(reader));
        if (status == PLANKEY_OK) {
            sum_chunk(self, chunk, start, start + size);
        }
    }
    free(chunk);
    return status;
}

static plankey_status sum_data(summing *self, pk_model_watch *watch) {
    const pk_model_reader *reader = self->reader;
    uint64_t size = reader->header.data_size;
    uint8_t beyond = 0;
    size_t got = 0;
    for (; self->batch_start < size; self->batch_start += BATCH) {
        size_t bytes = pk_smaller(size - self->batch_start, BATCH);
        PK_TRY(pk_spread(sum_stretch, self, ((bytes - 1) / STRETCH) + 1,
                         reader->regular ? PK_MOST_THREADS : 1));
        PK_TRY(watch(ended_by(self, self->batch_start + bytes), self->count));
    }
    PK_TRY(read_at(reader, whole_size(reader), &beyond, 1, &got));
    return got ? wrong_size(whole_size(reader) + 1, whole_size(reader)) : PLANKEY_OK;
}

static plankey_status keep_tensor(const summing *self, size_t index,
                                  plankey_fingerprint *fingerprint) {
    pk_layout layout;
    PK_TRY(pk_safetensor_layout(&self->tensors[index], &layout));
    return pk_fingerprint_add_sum(fingerprint, pk_span_of(self->tensors[index].name), &layout,
                                  &self->sums[index]);
}

plankey_status pk_model_reader_sum(pk_model_reader *reader, pk_model_watch *watch,
                                   plankey_fingerprint *fingerprint) {
    summing self = {.reader = reader,
                    .tensors = PK_ITEMS(&reader->header.tensors, pk_safetensor),
                    .count = PK_LENGTH(&reader->header.tensors, pk_safetensor)};
    if (reader->regular) {
        PK_TRY(open_file(reader));
    }
    (void)posix_fadvise(reader->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    self.sums = calloc(self.count + 1, sizeof *self.sums);
    plankey_status status = self.sums ? sum_data(&self, watch) : pk_no_memory();
    for (size_t i = 0; status == PLANKEY_OK && i < self.count; i++) {
        status = keep_tensor(&self, i, fingerprint);
    }
    free(self.sums);
    close_file(reader);
    return status;
}
