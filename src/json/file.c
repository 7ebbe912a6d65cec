#include "json/file.h"

#include "base/system.h"
#include "json/parse.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

pk_file_format pk_file_format_named(const char *name) {
    if (strcasecmp(name, "json") == 0) {
        return PK_FILE_JSON;
    }
    return strcasecmp(name, "msgpack") == 0 || strcasecmp(name, "mpk") == 0 ? PK_FILE_MSGPACK
                                                                            : PK_FILE_ANY;
}

plankey_status pk_in_file(const char *path, plankey_status status) {
    if (status != PLANKEY_OK) {
        pk_error_prefix(strcmp(path, "-") == 0 ? "standard input" : path);
    }
    return status;
}

plankey_status pk_read_failure(int code) {
    if (code == ENOMEM) {
        return pk_no_memory();
    }
    return code == EFBIG ? pk_invalid(NULL, "larger than the limit of 512 MiB")
                         : pk_fail_errno(PLANKEY_INVALID, code, "cannot read it");
}

plankey_status pk_file_contents(const char *path, pk_buffer *out) {
    bool standard = strcmp(path, "-") == 0;
    int fd = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0) {
        return pk_fail_errno(PLANKEY_INVALID, errno, "cannot open it");
    }
    int code = pk_read_to_end(fd, PLANKEY_MAX_BYTES, out);
    if (!standard) {
        close(fd);
    }
    return code ? pk_read_failure(code) : PLANKEY_OK;
}

plankey_status pk_json_require_reader(void) {
#ifdef PK_HAVE_JANSSON
    return PLANKEY_OK;
#else
    return pk_invalid(NULL,
                      "this plankey was built without Jansson, so it reads msgpack and no JSON");
#endif
}

plankey_status pk_file_to_msgpack(pk_buffer *data, pk_file_format format, bool layout) {
    if (data->size == 0) {
        return pk_invalid(NULL, "it is empty");
    }
    /* A pin is JSON whatever it is called, and in msgpack this byte starts no map. */
    format = layout && data->data[0] == '{' ? PK_FILE_JSON : format;
    /* These bytes start most msgpack values, and no JSON text. */
    if (format == PK_FILE_MSGPACK ||
        (format == PK_FILE_ANY && data->data[0] >= 0x80 && data->data[0] <= 0xdf)) {
        return PLANKEY_OK;
    }
#ifdef PK_HAVE_JANSSON
    return pk_json_to_msgpack(data, layout);
#else
    return pk_json_require_reader();
#endif
}

plankey_status pk_file_read(const char *path, pk_file_format format, bool layout, pk_buffer *out) {
    const char *dot = strrchr(path, '.');
    if (format == PK_FILE_ANY && dot) {
        format = pk_file_format_named(dot + 1);
    }
    PK_TRY(pk_in_file(path, pk_file_contents(path, out)));
    return pk_in_file(path, pk_file_to_msgpack(out, format, layout));
}
