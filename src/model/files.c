#include "model/files.h"

#include "base/system.h"
#include "base/text.h"
#include "model/index.h"
#include "model/safetensors.h"
#include "tensor/rows.h"
#include "json/file.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define WEIGHTS "*.safetensors"
#define INDEX "*.safetensors.index*.json" /* a variant, such as fp16, comes before .json */

/* A path that is too long is cut at a length that the system still refuses. */
typedef struct path_text {
    char text[PATH_MAX + 1];
} path_text;

static const char *name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static path_text joined(pk_span first, const char *second, const char *third) {
    const pk_span parts[] = {first, pk_span_of(second), pk_span_of(third)};
    path_text made;
    size_t used = 0;
    for (size_t i = 0; i < PK_COUNT(parts); i++) {
        size_t size = pk_smaller(parts[i].size, PATH_MAX - used);
        memcpy(made.text + used, parts[i].data, size);
        used += size;
    }
    made.text[used] = '\0';
    return made;
}

static path_text beside(const char *path, const char *name) {
    return joined((pk_span){path, (size_t)(name_of(path) - path)}, "", name);
}

static path_text inside(const char *folder, const char *name) {
    return joined(pk_span_of(folder), *name_of(folder) ? "/" : "", name);
}

/* Hidden files match nothing: macOS leaves a ._NAME beside each file that it copies. */
static bool is_named(const char *path, const char *pattern) {
    return fnmatch(pattern, name_of(path), FNM_PERIOD | FNM_CASEFOLD) == 0;
}

static bool has_type(const char *path, mode_t type) {
    struct stat info;
    return stat(path, &info) == 0 && (info.st_mode & S_IFMT) == type;
}

static const char *item(const json_t *array, size_t index) {
    return json_string_value(json_array_get(array, index));
}

static plankey_status append(json_t *array, const char *text) {
    return json_array_append_new(array, json_string_nocheck(text)) ? pk_no_memory() : PLANKEY_OK;
}

/* For an object that serves as a set. */
static plankey_status include(json_t *set, const char *text) {
    return json_object_set_new_nocheck(set, text, json_null()) ? pk_no_memory() : PLANKEY_OK;
}

/* Gives the names that match, in order. Free *out whether or not it succeeds. */
static plankey_status list_folder(const char *folder, const char *pattern, json_t **out) {
    struct dirent **entries = NULL;
    *out = json_array();
    int count = scandir(*folder ? folder : ".", &entries, NULL, versionsort);
    plankey_status status =
        count < 0 ? pk_fail_errno(PLANKEY_INVALID, errno, "cannot list it") : PLANKEY_OK;
    for (int i = 0; i < count; i++) {
        if (status == PLANKEY_OK && is_named(entries[i]->d_name, pattern)) {
            status = append(*out, entries[i]->d_name);
        }
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

typedef struct finder {
    pk_model_files *files;
    json_t *named;  /* the set of the names, without folders, of the files in `files` */
    json_t *looked; /* the set of the folders whose indexes were checked */
    pk_buffer *note;
} finder;

static plankey_status add_path(finder *self, const char *path) {
    PK_TRY(include(self->named, name_of(path)));
    return append(self->files->paths, path);
}

static plankey_status add_listed(finder *self, const char *index, json_t *weight_map,
                                 json_t *added) {
    const char *tensor = NULL;
    const json_t *file = NULL;
    json_object_foreach(weight_map, tensor, file) {
        const char *name = json_string_value(file);
        path_text path = beside(index, name);
        if (json_object_set_new(self->files->listed, tensor, json_string_nocheck(path.text))) {
            return pk_no_memory();
        }
        if (json_object_get(added, name)) {
            continue;
        }
        if (access(path.text, F_OK) != 0) {
            return pk_fail_errno(PLANKEY_INVALID, errno, "it lists %.200s, which is not there",
                                 name);
        }
        PK_TRY(include(added, name));
        PK_TRY(add_path(self, path.text));
    }
    return PLANKEY_OK;
}

static plankey_status add_index(finder *self, const char *index) {
    json_t *weight_map = json_object();
    json_t *added = json_object();
    plankey_status status = pk_model_index_read(index, weight_map);
    if (status == PLANKEY_OK) {
        status = pk_in_file(index, add_listed(self, index, weight_map, added));
    }
    json_decref(weight_map);
    json_decref(added);
    return status;
}

static void leave_out(finder *self, const char *path, const char *why) {
    if (!self->note->size) {
        pk_text_escape(self->note, pk_span_of(path));
        pk_buffer_printf(self->note, " is left out, since %s", why);
    }
}

static plankey_status add_indexed_folder(finder *self, const char *folder, const char *index,
                                         const json_t *weights) {
    PK_TRY(add_index(self, inside(folder, index).text));
    for (size_t i = 0; i < json_array_size(weights); i++) {
        const char *name = item(weights, i);
        if (json_object_get(self->named, name)) {
            continue;
        }
        /* One is left over from an earlier save, and loaders differ on which they take. */
        if (strncmp(index, name, strlen(name)) == 0) {
            return pk_in_file(folder, pk_two_models(name, index));
        }
        leave_out(self, inside(folder, name).text, "the index does not list it");
    }
    return PLANKEY_OK;
}

/* Parts of a model may lie in folders of their own, but so may earlier checkpoints. */
static void note_inner_folders(finder *self, const char *folder) {
    json_t *names = NULL;
    (void)list_folder(folder, "*", &names);
    for (size_t i = 0; i < json_array_size(names) && !self->note->size; i++) {
        json_t *weights = NULL;
        path_text inner = inside(folder, item(names, i));
        if (list_folder(inner.text, WEIGHTS, &weights) == PLANKEY_OK && json_array_size(weights) &&
            !json_object_get(self->looked, inside(inner.text, "").text)) {
            leave_out(self, inside(inner.text, item(weights, 0)).text, "it is in another folder");
        }
        json_decref(weights);
    }
    json_decref(names);
}

plankey_status pk_two_models(const char *first, const char *second) {
    return pk_invalid(NULL, "it holds both %s and %s: name one of them", name_of(first),
                      name_of(second));
}

/* Whether its name tells a loader that the file, or its numbered set, is the whole model. */
static bool names_a_whole(const char *name) {
    static const char *const usual[] = {"model.*", "*pytorch_model.*", "open_clip_model.*",
                                        "consolidated.*"};
    bool whole = pk_is_numbered(name);
    for (size_t i = 0; i < PK_COUNT(usual); i++) {
        whole |= is_named(name, usual[i]);
    }
    return whole;
}

static bool same_but_for_digits(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "0123456789");
        b += strspn(b, "0123456789");
        if (*a != *b || !*a) {
            return *a == *b;
        }
    }
}

static plankey_status add_contents(finder *self, const char *folder, const json_t *indexes,
                                   const json_t *weights) {
    if (json_array_size(indexes) > 1) {
        return pk_in_file(folder, pk_two_models(item(indexes, 0), item(indexes, 1)));
    }
    if (json_array_size(indexes)) {
        return add_indexed_folder(self, folder, item(indexes, 0), weights);
    }
    if (!json_array_size(weights)) {
        return pk_in_file(folder, pk_invalid(NULL, "this folder holds no .safetensors file"));
    }
    const char *whole = NULL;
    for (size_t i = 0; i < json_array_size(weights); i++) {
        const char *name = item(weights, i);
        if (names_a_whole(name)) {
            whole = whole ? whole : name;
            if (!same_but_for_digits(whole, name)) {
                return pk_in_file(folder, pk_two_models(whole, name));
            }
        }
        PK_TRY(add_path(self, inside(folder, name).text));
    }
    self->files->guessed = true;
    return PLANKEY_OK;
}

static plankey_status add_folder(finder *self, const char *folder) {
    json_t *indexes = NULL;
    json_t *weights = NULL;
    plankey_status status = pk_in_file(folder, list_folder(folder, INDEX, &indexes));
    if (status == PLANKEY_OK) {
        status = pk_in_file(folder, list_folder(folder, WEIGHTS, &weights));
    }
    if (status == PLANKEY_OK) {
        status = add_contents(self, folder, indexes, weights);
    }
    json_decref(indexes);
    json_decref(weights);
    return status;
}

static plankey_status only_a_part(const char *path, const char *absent) {
    return pk_in_file(path, pk_invalid(NULL,
                                       "this is only a part of a model, which also needs %.200s: "
                                       "name all of its files, its index or its folder",
                                       absent));
}

/* The place of "2" in a name such as model-2-of-3.safetensors, with any leading zeros. */
typedef struct numbering {
    const char *name;
    const char *digits;
    int width;
} numbering;

static bool find_numbering(const char *name, numbering *out) {
    enum { MOST_DIGITS = 9 };
    for (const char *end = strstr(name, "-of-"); end; end = strstr(end + 1, "-of-")) {
        const char *start = end;
        while (start > name && isdigit((unsigned char)start[-1])) {
            start--;
        }
        *out = (numbering){name, start, (int)(end - start)};
        if (start < end && out->width <= MOST_DIGITS && isdigit((unsigned char)end[4])) {
            return true;
        }
    }
    return false;
}

bool pk_is_numbered(const char *path) {
    return find_numbering(name_of(path), &(numbering){0});
}

static path_text renumbered(const numbering *file, long number, int width) {
    char text[24];
    (void)snprintf(text, sizeof text, "%0*ld", width, number);
    return joined((pk_span){file->name, (size_t)(file->digits - file->name)}, text,
                  file->digits + file->width);
}

/* A name such as model-12-of-61 does not tell whether lower numbers have leading zeros. */
static bool has_number(const finder *self, const numbering *file, long number) {
    return json_object_get(self->named, renumbered(file, number, file->width).text) ||
           json_object_get(self->named, renumbered(file, number, 1).text);
}

/* Each numbered file needs the next, and the last needs the first. */
static plankey_status check_numbered(const finder *self, const char *path) {
    numbering file;
    if (!find_numbering(name_of(path), &file)) {
        return PLANKEY_OK;
    }
    long number = strtol(file.digits, NULL, 10);
    long total = strtol(file.digits + file.width + strlen("-of-"), NULL, 10);
    /* Some count from 0, to the total or to one less. */
    if (has_number(self, &file, 0) && number >= total - 1) {
        return PLANKEY_OK;
    }
    long next = number < total ? number + 1 : 1;
    return has_number(self, &file, next)
               ? PLANKEY_OK
               : only_a_part(path, renumbered(&file, next, file.width).text);
}

/* An index that nobody named and that cannot be read says nothing. */
static plankey_status check_index(const finder *self, const char *index) {
    json_t *weight_map = json_object();
    const char *tensor = NULL;
    const json_t *file = NULL;
    const char *present = NULL;
    const char *absent = NULL;
    if (has_type(index, S_IFREG) && pk_model_index_read(index, weight_map) == PLANKEY_OK) {
        json_object_foreach(weight_map, tensor, file) {
            const char *name = json_string_value(file);
            *(json_object_get(self->named, name_of(name)) ? &present : &absent) = name;
        }
    }
    plankey_status status =
        present && absent ? only_a_part(beside(index, present).text, absent) : PLANKEY_OK;
    json_decref(weight_map);
    return status;
}

static plankey_status check_indexes_beside(finder *self, const char *path) {
    json_t *indexes = NULL;
    path_text folder = beside(path, "");
    if (json_object_get(self->looked, folder.text)) {
        return PLANKEY_OK;
    }
    plankey_status status = include(self->looked, folder.text);
    (void)list_folder(folder.text, INDEX, &indexes);
    for (size_t i = 0; status == PLANKEY_OK && i < json_array_size(indexes); i++) {
        status = check_index(self, beside(path, item(indexes, i)).text);
    }
    json_decref(indexes);
    return status;
}

static plankey_status find(finder *self, char *const *operands, size_t count) {
    bool nameless = false;
    for (size_t i = 0; i < count; i++) {
        const char *path = operands[i];
        bool standard = strcmp(path, "-") == 0;
        nameless |= standard || has_type(path, S_IFIFO);
        if (!standard && has_type(path, S_IFDIR)) {
            PK_TRY(include(self->looked, inside(path, "").text));
            PK_TRY(add_folder(self, path));
        } else {
            PK_TRY(is_named(path, "*.json") ? add_index(self, path) : add_path(self, path));
        }
    }
    /* An index has the last word on what is whole, and a pipe may bring any of the files. */
    bool unchecked = !nameless && !json_object_size(self->files->listed);
    for (size_t i = 0; unchecked && i < json_array_size(self->files->paths); i++) {
        const char *path = item(self->files->paths, i);
        if (has_type(path, S_IFREG)) {
            PK_TRY(check_indexes_beside(self, path));
            PK_TRY(check_numbered(self, path));
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (has_type(operands[i], S_IFDIR)) {
            note_inner_folders(self, operands[i]);
        }
    }
    return pk_buffer_status(self->note);
}

plankey_status pk_model_files_find(char *const *operands, size_t count, pk_buffer *note,
                                   pk_model_files *out) {
    *out = (pk_model_files){json_array(), json_object(), false};
    finder self = {out, json_object(), json_object(), note};
    plankey_status status = find(&self, operands, count);
    json_decref(self.named);
    json_decref(self.looked);
    return status;
}

void pk_model_files_free(pk_model_files *files) {
    json_decref(files->paths);
    json_decref(files->listed);
    *files = (pk_model_files){0};
}

/* Download caches name a file by its hash. This is the end of the length, and the JSON's start. */
static bool starts_as_safetensors(const char *path) {
    uint8_t start[PK_SAFETENSORS_PREFIX + 2] = {0};
    size_t got = 0;
    int fd = has_type(path, S_IFREG) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0) {
        (void)pk_read_fully(fd, start, sizeof start, &got);
        close(fd);
    }
    return memcmp(start + 4, "\0\0\0\0{\"", 6) == 0;
}

bool pk_is_model(const char *path) {
    return strcmp(path, "-") != 0 && (is_named(path, WEIGHTS) || is_named(path, INDEX) ||
                                      has_type(path, S_IFDIR) || starts_as_safetensors(path));
}
