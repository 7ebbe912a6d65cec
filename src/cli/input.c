#include "cli/input.h"

/* Call it once for each file that is read. */
static plankey_status take_file(pk_cli *cli, const char *path, pk_file_format *format) {
    const char *given = cli->options[PK_OPT_FORMAT];
    *format = pk_file_format_named(given ? given : "");
    if (given && *format == PK_FILE_ANY) {
        return pk_invalid(NULL, "--format must be json or msgpack, not \"%.80s\"", given);
    }
    if (strcmp(path, "-") == 0) {
        if (cli->stdin_taken) {
            return pk_invalid(NULL, "only one file can be standard input");
        }
        cli->stdin_taken = true;
    }
    return PLANKEY_OK;
}

plankey_status pk_read_value(pk_cli *cli, const char *path, pk_buffer *out) {
    pk_file_format format;
    PK_TRY(take_file(cli, path, &format));
    return pk_file_read(path, format, !cli->options[PK_OPT_VALUE], out);
}

plankey_status pk_read_context(pk_cli *cli, const char *path, plankey_context **out) {
    pk_file_format format;
    PK_TRY(take_file(cli, path, &format));
    return pk_context_load(path, format, out);
}

plankey_status pk_read_plan(pk_cli *cli, const char *path, const plankey_context *context,
                            plankey_plan **out) {
    pk_file_format format;
    PK_TRY(take_file(cli, path, &format));
    return pk_plan_load(path, format, context, out);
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

static plankey_status key_or_plan_of(pk_span value, plankey_key *key, plankey_pin *pin) {
    plankey_context *context = NULL;
    bool is_plan = false;
    PK_TRY(pin ? find_plan(value, &is_plan) : PLANKEY_OK);
    if (is_plan) {
        return pk_pin_parse(pin, value);
    }
    PK_TRY(plankey_context_decode(value.data, value.size, &context));
    plankey_status status = plankey_context_key(context, key);
    plankey_context_free(context);
    return status;
}

plankey_status pk_read_key_or_plan(pk_cli *cli, const char *operand, plankey_key *key,
                                   plankey_pin *pin) {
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
