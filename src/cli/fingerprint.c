/* plankey fingerprint: reads safetensors files once, from front to back, so pipes work too. */
#include "tensor/fingerprint.h"
#include "base/system.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/safetensors.h"
#include "diff/render.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHUNK = 1 << 18 }; /* still in the CPU's cache when it is summed */

typedef struct job {
    plankey_fingerprint *fingerprint;
    json_t *seen; /* from each tensor's name to the index of its file */
    char **paths;
    size_t index; /* of the current file */
    int fd;
    uint64_t position;
    uint8_t *chunk;
    pk_progress progress;
} job;

static plankey_status wrong_size(uint64_t size, uint64_t needed) {
    if (size > needed) {
        return pk_invalid(NULL, "it goes on past its last tensor, which ends at byte %" PRIu64,
                          needed);
    }
    return pk_invalid(NULL, "it is truncated: it has %" PRIu64 " bytes, and needs %" PRIu64, size,
                      needed);
}

static plankey_status read_some(job *self, size_t size) {
    size_t got = 0;
    int code = pk_read_fully(self->fd, self->chunk, size, &got);
    self->position += got;
    return code ? pk_fail_errno(PLANKEY_INVALID, code, "cannot read it") : PLANKEY_OK;
}

/* Hands the next `size` bytes to `sink`. The file is known to need `needed` bytes in all. */
static plankey_status stream(job *self, uint64_t size, uint64_t needed, pk_sink *sink, void *user) {
    for (uint64_t end = self->position + size; self->position < end;) {
        size_t step = pk_smaller(end - self->position, CHUNK);
        uint64_t next = self->position + step;
        PK_TRY(read_some(self, step));
        if (self->position < next) {
            return wrong_size(self->position, needed);
        }
        sink(user, (pk_rows){self->chunk, step, 1, 0});
    }
    return PLANKEY_OK;
}

static void append_to_buffer(void *buffer, pk_rows rows) {
    pk_buffer_append(buffer, rows.data, rows.size);
}

static plankey_status read_header(job *self, pk_buffer *text, pk_safetensors *header) {
    size_t size = 0;
    PK_TRY(stream(self, PK_SAFETENSORS_PREFIX, PK_SAFETENSORS_PREFIX, append_to_buffer, text));
    PK_TRY(pk_buffer_status(text));
    PK_TRY(pk_safetensors_header_size(text->data, &size));
    pk_buffer_clear(text);
    PK_TRY(stream(self, size, PK_SAFETENSORS_PREFIX + size, append_to_buffer, text));
    PK_TRY(pk_buffer_status(text));
    return pk_safetensors_parse(header, pk_buffer_span(text));
}

static plankey_status add_tensor(job *self, const pk_safetensor *tensor, uint64_t needed) {
    pk_layout layout;
    pk_box box;
    const json_t *earlier = json_object_get(self->seen, tensor->name);
    if (earlier) {
        return pk_invalid(PK_FIELD(NULL, tensor->name), "this tensor is also in %s",
                          self->paths[json_integer_value(earlier)]);
    }
    if (json_object_set_new(self->seen, tensor->name, json_integer((json_int_t)self->index))) {
        return pk_no_memory();
    }
    PK_TRY(pk_safetensor_layout(tensor, &layout));
    PK_TRY(pk_box_init(&box, &layout, NULL, NULL));
    PK_TRY(stream(self, layout.bytes, needed, pk_box_add, &box));
    return pk_fingerprint_keep(self->fingerprint, pk_span_of(tensor->name), 0, &box);
}

/* Finds a file of the wrong size before it is read, where its size can be known. */
static plankey_status check_size(const job *self, uint64_t needed) {
    struct stat file;
    off_t at = lseek(self->fd, 0, SEEK_CUR);
    if (at < 0 || fstat(self->fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size < at) {
        return PLANKEY_OK;
    }
    uint64_t size = self->position + (uint64_t)(file.st_size - at);
    return size == needed ? PLANKEY_OK : wrong_size(size, needed);
}

static plankey_status add_tensors(job *self, const pk_safetensors *header) {
    uint64_t needed = self->position + header->data_size;
    size_t count = PK_LENGTH(&header->tensors, pk_safetensor);
    PK_TRY(check_size(self, needed));
    for (size_t i = 0; i < count; i++) {
        PK_TRY(add_tensor(self, &PK_ITEMS(&header->tensors, pk_safetensor)[i], needed));
        pk_progress_report(&self->progress, i + 1, count);
    }
    PK_TRY(read_some(self, 1));
    return self->position == needed ? PLANKEY_OK : wrong_size(self->position, needed);
}

static plankey_status add_file(job *self, const char *path) {
    bool standard = strcmp(path, "-") == 0;
    self->fd = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    self->position = 0;
    if (self->fd < 0) {
        return pk_fail_errno(PLANKEY_INVALID, errno, "cannot open it");
    }
    (void)posix_fadvise(self->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    pk_buffer text = {0};
    pk_safetensors header = {0};
    plankey_status status = read_header(self, &text, &header);
    pk_buffer_free(&text);
    if (status == PLANKEY_OK) {
        status = add_tensors(self, &header);
    }
    pk_safetensors_free(&header);
    if (!standard) {
        close(self->fd);
    }
    return status;
}

static plankey_status print_result(pk_cli *cli, const plankey_fingerprint *fingerprint) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_bytes *tensors = NULL;
    PK_TRY(plankey_fingerprint_finish(fingerprint, hex, &tensors));
    if (cli->options[PK_OPT_JSON]) {
        pk_buffer_printf(&cli->out, "{\"format\": \"%s\", \"fingerprint\": \"%s\", \"tensors\": ",
                         PK_FINGERPRINT_FORMAT, hex);
        pk_render_encoded(&cli->out, pk_bytes_span(tensors), PK_JSON_STRICT);
        pk_buffer_puts(&cli->out, "}\n");
    } else {
        pk_buffer_printf(&cli->out, "%s\n", hex);
    }
    plankey_bytes_free(tensors);
    return PLANKEY_OK;
}

plankey_status pk_cli_fingerprint(pk_cli *cli) {
    job self = {.seen = json_object(),
                .paths = cli->operands,
                .chunk = malloc(CHUNK),
                .progress = pk_progress_begin("reading tensor")};
    plankey_status status =
        self.seen && self.chunk ? plankey_fingerprint_new(0, &self.fingerprint) : pk_no_memory();
    for (; status == PLANKEY_OK && self.index < cli->operand_count; self.index++) {
        const char *path = self.paths[self.index];
        status = pk_in_file(path, add_file(&self, path));
    }
    if (status == PLANKEY_OK) {
        status = print_result(cli, self.fingerprint);
    }
    plankey_fingerprint_free(self.fingerprint);
    json_decref(self.seen);
    free(self.chunk);
    return status;
}
