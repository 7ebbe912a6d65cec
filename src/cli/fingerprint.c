/* plankey fingerprint, and plankey diff of two models. */
#include "cli/fingerprint.h"

#include "cli/input.h"
#include "cli/output.h"
#include "diff/diff.h"
#include "model/files.h"
#include "model/model.h"
#include "json/report.h"

#include <strings.h>

static pk_progress progress;

static plankey_status show_progress(size_t done, size_t total) {
    pk_progress_report(&progress, done, total);
    return PLANKEY_OK;
}

static plankey_status read_model(char *const *operands, size_t count, char hex[PLANKEY_HEX_SIZE],
                                 plankey_bytes **tensors) {
    pk_buffer note = {0};
    progress = pk_progress_begin("reading tensor");
    plankey_status status = pk_model_fingerprint(
        &(pk_model_request){operands, count, &note, show_progress}, hex, tensors);
    if (status == PLANKEY_OK && note.size) {
        pk_note("%s", pk_buffer_string(&note));
    }
    pk_buffer_free(&note);
    return status;
}

plankey_status pk_cli_fingerprint(pk_cli *cli) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_bytes *tensors = NULL;
    PK_TRY(read_model(cli->operands, cli->operand_count, hex, &tensors));
    if (cli->options[PK_OPT_JSON]) {
        plankey_write_map(&cli->json);
        pk_report_text(&cli->json, "format", pk_span_of(PK_FINGERPRINT_FORMAT));
        pk_report_text(&cli->json, "fingerprint", pk_span_of(hex));
        plankey_write_string(&cli->json, "tensors");
        plankey_write_msgpack(&cli->json, plankey_bytes_data(tensors), plankey_bytes_size(tensors));
        plankey_write_end(&cli->json);
    } else {
        pk_buffer_printf(&cli->out, "%s\n", hex);
    }
    plankey_bytes_free(tensors);
    return PLANKEY_OK;
}

bool pk_cli_names_model(const pk_cli *cli) {
    return !cli->options[PK_OPT_VALUE] &&
           (pk_is_model(cli->operands[0]) || pk_is_model(cli->operands[1]));
}

static pk_span text_field(pk_span map, const char *name) {
    pk_span text = pk_span_of("");
    pk_encoded_string(pk_encoded_field(map, name), &text);
    return text;
}

/* Gives the map of tensors of a saved fingerprint, once it is seen to match the saved digest. */
static plankey_status take_saved(pk_span saved, plankey_bytes **out) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_writer *writer = NULL;
    pk_span tensors = pk_encoded_field(saved, "tensors");
    if (!pk_span_equal(text_field(saved, "format"), pk_span_of(PK_FINGERPRINT_FORMAT)) ||
        pk_encoded_type(tensors) != PK_TYPE_MAP) {
        return pk_invalid(NULL, "a model is compared only with a model or a saved fingerprint");
    }
    PK_TRY(plankey_writer_new(&writer));
    plankey_write_msgpack(writer, tensors.data, tensors.size);
    plankey_status status = pk_writer_finish(writer, out);
    plankey_writer_free(writer);
    PK_TRY(status);
    PK_TRY(pk_fingerprint_digest(pk_bytes_span(*out), hex));
    return pk_span_equal(text_field(saved, "fingerprint"), pk_span_of(hex))
               ? PLANKEY_OK
               : pk_invalid(NULL, "its tensors do not add up to its digest");
}

/* Free *tensors even if this fails. */
static plankey_status read_side(pk_cli *cli, char *operand, plankey_bytes **tensors) {
    char hex[PLANKEY_HEX_SIZE];
    const char *ending = strrchr(operand, '.');
    if (pk_is_model(operand) || !ending || strcasecmp(ending, ".json") != 0) {
        return read_model(&operand, 1, hex, tensors);
    }
    pk_buffer saved = {0};
    size_t size = 0;
    plankey_status status = pk_read_value(cli, operand, &saved);
    if (status == PLANKEY_OK) {
        status = pk_in_file(operand, pk_encoded_size(pk_buffer_span(&saved), &size));
    }
    if (status == PLANKEY_OK) {
        status = pk_in_file(operand, take_saved(pk_buffer_span(&saved), tensors));
    }
    pk_buffer_free(&saved);
    return status;
}

/* Text such as "float32 [3, 4] 0123456789ab", or NULL for a tensor that is absent. */
static const char *describe(pk_buffer *out, pk_span tensor) {
    pk_span shape = pk_encoded_field(tensor, "shape");
    pk_span digest = text_field(tensor, "digest");
    pk_buffer_clear(out);
    if (shape.size) {
        pk_text_escape(out, text_field(tensor, "dtype"));
        pk_buffer_puts(out, " ");
        pk_render_encoded(out, shape, PK_FOR_PEOPLE);
    } else {
        pk_buffer_puts(out, "a value");
    }
    pk_buffer_puts(out, " ");
    pk_text_escape(out, (pk_span){digest.data, pk_smaller(digest.size, 12)});
    return tensor.size ? pk_buffer_string(out) : NULL;
}

/* Unless the report is JSON, it prints the line that goes before the changes. */
static plankey_status diff_tensors(pk_cli *cli, pk_span a, pk_span b, plankey_diff **out) {
    plankey_diff *diff = NULL;
    pk_buffer texts[2] = {{0}, {0}};
    pk_span key;
    pk_span tensors[2];
    size_t shared = 0;
    size_t agreeing = 0;
    PK_TRY(pk_diff_new(&diff));
    for (pk_merge merge = pk_merge_open(a, b); pk_merge_next(&merge, &key, tensors);) {
        pk_span name = pk_span_of("");
        shared += tensors[0].size && tensors[1].size;
        if (pk_span_equal(tensors[0], tensors[1])) {
            agreeing++;
            continue;
        }
        pk_encoded_string(key, &name);
        size_t mark = pk_diff_enter(diff, name);
        pk_diff_add(diff, describe(&texts[0], tensors[0]), describe(&texts[1], tensors[1]));
        pk_diff_leave(diff, mark);
    }
    if (plankey_diff_count(diff) && !cli->options[PK_OPT_JSON]) {
        pk_buffer_printf(&cli->out, "%zu of %zu shared tensors agree\n", agreeing, shared);
    }
    plankey_status status = texts[0].failed || texts[1].failed ? pk_no_memory() : PLANKEY_OK;
    pk_buffer_free(&texts[0]);
    pk_buffer_free(&texts[1]);
    return pk_diff_finish(diff, status, out);
}

plankey_status pk_cli_diff_models(pk_cli *cli, plankey_diff **out) {
    plankey_bytes *a = NULL;
    plankey_bytes *b = NULL;
    plankey_status status = read_side(cli, cli->operands[0], &a);
    if (status == PLANKEY_OK) {
        status = read_side(cli, cli->operands[1], &b);
    }
    if (status == PLANKEY_OK) {
        status = diff_tensors(cli, pk_bytes_span(a), pk_bytes_span(b), out);
    }
    plankey_bytes_free(a);
    plankey_bytes_free(b);
    return status;
}
