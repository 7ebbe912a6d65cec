#include "cli/input.h"

#include "base/system.h"
#include "cli/json.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

typedef enum format { UNKNOWN, JSON, MSGPACK } format;

plankey_status pk_in_file(const char *path, plankey_status status) {
    if (status != PLANKEY_OK) {
        pk_error_prefix(strcmp(path, "-") == 0 ? "standard input" : path);
    }
    return status;
}

static format format_named(const char *name) {
    if (strcasecmp(name, "json") == 0) {
        return JSON;
    }
    return strcasecmp(name, "msgpack") == 0 || strcasecmp(name, "mpk") == 0 ? MSGPACK : UNKNOWN;
}

static plankey_status to_msgpack(pk_buffer *data, format kind, bool plain) {
    if (data->size == 0) {
        return pk_invalid(NULL, "it is empty");
    }
    /* These bytes start most msgpack values and no JSON text in any encoding. */
    if (kind == MSGPACK || (kind == UNKNOWN && data->data[0] >= 0x80 && data->data[0] <= 0xdf)) {
        return PLANKEY_OK;
    }
    return plain ? pk_json_to_msgpack(data) : pk_json_layout_to_msgpack(data);
}

plankey_status pk_read_failure(int code) {
    return code == EFBIG ? pk_invalid(NULL, "larger than the limit of 512 MiB")
                         : pk_fail_errno(PLANKEY_INVALID, code, "cannot read it");
}

static plankey_status read_as(int fd, format kind, bool plain, pk_buffer *out) {
    int code = pk_read_to_end(fd, PLANKEY_MAX_BYTES, out);
    return code ? pk_read_failure(code) : to_msgpack(out, kind, plain);
}

plankey_status pk_read_contents(pk_buffer *data) {
    return to_msgpack(data, UNKNOWN, false);
}

plankey_status pk_read_value(pk_cli *cli, const char *path, pk_buffer *out) {
    const char *given = cli->options[PK_OPT_FORMAT];
    bool plain = cli->options[PK_OPT_VALUE];
    const char *dot = strrchr(path, '.');
    const char *ending = dot ? dot + 1 : "";
    format kind = format_named(given ? given : ending);
    if (given && kind == UNKNOWN) {
        return pk_invalid(NULL, "--format must be json or msgpack, not \"%.80s\"", given);
    }
    if (strcmp(path, "-") == 0) {
        if (cli->stdin_taken) {
            return pk_invalid(NULL, "only one file can be standard input");
        }
        cli->stdin_taken = true;
        return pk_in_file(path, read_as(STDIN_FILENO, kind, plain, out));
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0) {
        return pk_in_file(path, pk_fail_errno(PLANKEY_INVALID, errno, "cannot open it"));
    }
    plankey_status status = read_as(fd, kind, plain, out);
    close(fd);
    return pk_in_file(path, status);
}

plankey_status pk_read_context(pk_cli *cli, const char *path, plankey_context **out) {
    pk_buffer value = {0};
    plankey_status status = pk_read_value(cli, path, &value);
    *out = NULL;
    if (status == PLANKEY_OK) {
        status = pk_in_file(path, plankey_context_decode(value.data, value.size, out));
    }
    pk_buffer_free(&value);
    return status;
}

plankey_status pk_read_plan(pk_cli *cli, const char *path, const plankey_context *context,
                            plankey_plan **out) {
    pk_buffer value = {0};
    plankey_status status = pk_read_value(cli, path, &value);
    *out = NULL;
    if (status == PLANKEY_OK) {
        status = plankey_plan_new(out);
    }
    if (status == PLANKEY_OK) {
        status = pk_in_file(path, pk_plan_or_pin_read(*out, pk_buffer_span(&value), context));
    }
    pk_buffer_free(&value);
    return status;
}

/* Sets *found if a file's value has the look of a plan or a pin, and no field of a context. */
static plankey_status find_plan(pk_span value, bool *found) {
    pk_document document;
    PK_TRY(pk_document_read(&document, value));
    const msgpack_object *root = pk_document_root(&document);
    *found = pk_is_pin(root) ||
             ((pk_object_field(root, "tables") || pk_object_field(root, "value")) &&
              !pk_object_field(root, "planner") && !pk_object_field(root, "topology"));
    pk_document_free(&document);
    return PLANKEY_OK;
}

static plankey_status key_or_plan_of(pk_span value, plankey_key *key, pk_pin *pin) {
    plankey_context *context = NULL;
    bool is_plan = false;
    PK_TRY(pin ? find_plan(value, &is_plan) : PLANKEY_OK);
    if (is_plan) {
        return pk_pin_read(pin, value);
    }
    PK_TRY(plankey_context_decode(value.data, value.size, &context));
    plankey_status status = plankey_context_key(context, key);
    plankey_context_free(context);
    return status;
}

plankey_status pk_read_key_or_plan(pk_cli *cli, const char *operand, plankey_key *key,
                                   pk_pin *pin) {
    pk_buffer value = {0};
    if (pk_cli_is_key(operand)) {
        return pk_cli_find_key(cli, operand, key);
    }
    plankey_status status = pk_read_value(cli, operand, &value);
    if (status == PLANKEY_OK) {
        status = pk_in_file(operand, key_or_plan_of(pk_buffer_span(&value), key, pin));
    }
    pk_buffer_free(&value);
    return status == PLANKEY_OK && !(pin && pin->plan) ? pk_cli_cache(cli) : status;
}

plankey_status pk_read_key(pk_cli *cli, const char *operand, plankey_key *out) {
    return pk_read_key_or_plan(cli, operand, out, NULL);
}
