#include "model/model.h"

#include "canon/writer.h"
#include "key/hash.h"
#include "model/files.h"
#include "json/file.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct model {
    const pk_model_request *request;
    pk_model_files files;
    pk_model_reader *readers;
    size_t opened;
    json_t *seen;                     /* from each tensor's name to the path of its file */
    plankey_fingerprint *fingerprint; /* NULL if the tensors are only listed */
} model;

static plankey_status open_next(model *self, json_t *path) {
    pk_model_reader *reader = &self->readers[self->opened++];
    PK_TRY(pk_model_reader_open(reader, json_string_value(path)));
    for (size_t i = 0; i < PK_LENGTH(&reader->header.tensors, pk_safetensor); i++) {
        const char *name = PK_ITEMS(&reader->header.tensors, pk_safetensor)[i].name;
        const char *earlier = json_string_value(json_object_get(self->seen, name));
        if (earlier) {
            return pk_invalid(PK_FIELD(NULL, name), "this tensor is also in %s", earlier);
        }
        if (json_object_set_nocheck(self->seen, name, path)) {
            return pk_no_memory();
        }
    }
    if (reader->regular) {
        return PLANKEY_OK;
    }
    /* At once, since whatever writes to this pipe may fill the next only afterwards. */
    return self->fingerprint
               ? pk_model_reader_sum(reader, self->request->watch, self->fingerprint)
               : pk_invalid(NULL, "only a regular file can be compared element by element");
}

/* Sums over a file's tensors, so their order plays no part. */
typedef struct outline {
    uint64_t shapes;
    uint64_t names; /* without their digits */
    const char *path;
} outline;

static outline outline_of(const pk_model_reader *reader) {
    outline made = {.path = reader->path};
    for (size_t i = 0; i < PK_LENGTH(&reader->header.tensors, pk_safetensor); i++) {
        const pk_safetensor *tensor = &PK_ITEMS(&reader->header.tensors, pk_safetensor)[i];
        pk_layout layout;
        if (pk_safetensor_layout(tensor, &layout) == PLANKEY_OK) {
            made.shapes += XXH3_64bits(layout.shape, layout.ndim * sizeof *layout.shape);
        }
        for (const char *letter = tensor->name; *letter; letter++) {
            made.names += isdigit((unsigned char)*letter) ? 0 : XXH3_64bits(letter, 1);
        }
    }
    return made;
}

static int by_shapes(const void *a, const void *b) {
    const outline *sides[] = {a, b};
    int order = (sides[0]->shapes > sides[1]->shapes) - (sides[0]->shapes < sides[1]->shapes);
    return order ? order : strcmp(sides[0]->path, sides[1]->path);
}

/* Two files with the same shapes are one model in two formats, unless they are two of its layers,
 * whose names differ only in their numbers, or are too small to tell. */
static plankey_status refuse_copies(const model *self) {
    enum { FEWEST_TENSORS = 3 };
    pk_buffer outlines = {0};
    for (size_t i = 0; i < self->opened; i++) {
        const pk_model_reader *reader = &self->readers[i];
        if (!pk_is_numbered(reader->path) &&
            PK_LENGTH(&reader->header.tensors, pk_safetensor) >= FEWEST_TENSORS) {
            outline made = outline_of(reader);
            pk_buffer_append(&outlines, &made, sizeof made);
        }
    }
    pk_buffer_sort(&outlines, sizeof(outline), by_shapes);
    const outline *all = PK_ITEMS(&outlines, outline);
    plankey_status status = pk_buffer_status(&outlines);
    for (size_t i = 1; status == PLANKEY_OK && i < PK_LENGTH(&outlines, outline); i++) {
        if (all[i].shapes == all[i - 1].shapes && all[i].names != all[i - 1].names) {
            status = pk_two_models(all[i - 1].path, all[i].path);
        }
    }
    pk_buffer_free(&outlines);
    return pk_in_file(self->request->operands[0], status);
}

static plankey_status open_model(model *self) {
    const pk_model_request *request = self->request;
    const char *name = NULL;
    json_t *path = NULL;
    PK_TRY(pk_model_files_find(request->operands, request->count, request->note, &self->files));
    self->readers = calloc(json_array_size(self->files.paths), sizeof *self->readers);
    self->seen = json_object();
    if (!self->readers || !self->seen) {
        return pk_no_memory();
    }
    while ((path = json_array_get(self->files.paths, self->opened))) {
        PK_TRY(pk_in_file(json_string_value(path), open_next(self, path)));
    }
    json_object_foreach(self->files.listed, name, path) {
        if (!json_object_get(self->seen, name)) {
            return pk_in_file(json_string_value(path),
                              pk_invalid(PK_FIELD(NULL, name),
                                         "the index lists this tensor, but the file lacks it"));
        }
    }
    return self->files.guessed && request->count == 1 ? refuse_copies(self) : PLANKEY_OK;
}

static void close_model(model *self) {
    for (size_t i = 0; i < self->opened; i++) {
        pk_model_reader_free(&self->readers[i]);
    }
    free(self->readers);
    json_decref(self->seen);
    pk_model_files_free(&self->files);
    plankey_fingerprint_free(self->fingerprint);
}

plankey_status pk_model_fingerprint(const pk_model_request *request, char hex[PLANKEY_HEX_SIZE],
                                    plankey_bytes **tensors) {
    model self = {.request = request};
    PK_TRY(plankey_fingerprint_new(0, &self.fingerprint));
    plankey_status status = open_model(&self);
    for (size_t i = 0; status == PLANKEY_OK && i < self.opened; i++) {
        pk_model_reader *reader = &self.readers[i];
        if (reader->regular) {
            status = pk_in_file(reader->path,
                                pk_model_reader_sum(reader, request->watch, self.fingerprint));
        }
    }
    if (status == PLANKEY_OK) {
        status = plankey_fingerprint_finish(self.fingerprint, hex, tensors);
    }
    close_model(&self);
    return status;
}

static plankey_status list_file(plankey_writer *writer, const pk_model_reader *reader) {
    for (size_t i = 0; i < PK_LENGTH(&reader->header.tensors, pk_safetensor); i++) {
        const pk_safetensor *tensor = &PK_ITEMS(&reader->header.tensors, pk_safetensor)[i];
        pk_layout layout;
        PK_TRY(pk_safetensor_layout(tensor, &layout));
        plankey_write_string(writer, tensor->name);
        plankey_write_array(writer);
        plankey_write_string(writer, layout.dtype->name);
        pk_write_ints(writer, layout.shape, layout.ndim);
        plankey_write_bytes(writer, reader->path, strlen(reader->path));
        plankey_write_uint(writer, reader->data_start + tensor->start);
        plankey_write_end(writer);
    }
    return PLANKEY_OK;
}

plankey_status pk_model_list(const pk_model_request *request, plankey_bytes **out) {
    model self = {.request = request};
    plankey_writer writer = {0};
    plankey_status status = open_model(&self);
    plankey_write_map(&writer);
    for (size_t i = 0; status == PLANKEY_OK && i < self.opened; i++) {
        status = list_file(&writer, &self.readers[i]);
    }
    plankey_write_end(&writer);
    if (status == PLANKEY_OK) {
        status = pk_writer_finish(&writer, out);
    }
    pk_writer_release(&writer);
    close_model(&self);
    return status;
}
