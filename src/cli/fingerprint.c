/* plankey fingerprint, and plankey diff of two models. */
#include "cli/fingerprint.h"

#include "cli/input.h"
#include "cli/output.h"
#include "diff/diff.h"
#include "model/files.h"
#include "model/model.h"
#include "tensor/renames.h"
#include "tensor/unsaved.h"
#include "json/report.h"

#include <strings.h>

static pk_progress progress;

static plankey_status show_progress(size_t done, size_t total) {
    pk_progress_report(&progress, done, total);
    return PLANKEY_OK;
}

/* Writes the fingerprint as it is saved. */
static plankey_status read_model(char *const *operands, size_t count, char hex[PLANKEY_HEX_SIZE],
                                 plankey_writer *out) {
    pk_buffer note = {0};
    plankey_bytes *tensors = NULL;
    progress = pk_progress_begin("reading tensor");
    plankey_status status = pk_model_fingerprint(
        &(pk_model_request){operands, count, &note, show_progress}, hex, &tensors);
    if (status == PLANKEY_OK && note.size) {
        pk_note("%s", pk_buffer_string(&note));
    }
    if (status == PLANKEY_OK && out) {
        plankey_write_map(out);
        pk_report_text(out, "format", pk_span_of(PK_FINGERPRINT_FORMAT));
        pk_report_text(out, "fingerprint", pk_span_of(hex));
        plankey_write_string(out, "tensors");
        plankey_write_msgpack(out, plankey_bytes_data(tensors), plankey_bytes_size(tensors));
        plankey_write_end(out);
    }
    plankey_bytes_free(tensors);
    pk_buffer_free(&note);
    return status;
}

plankey_status pk_cli_fingerprint(pk_cli *cli) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_writer *json = cli->options[PK_OPT_JSON] ? &cli->json : NULL;
    PK_TRY(read_model(cli->operands, cli->operand_count, hex, json));
    if (!json) {
        pk_buffer_printf(&cli->out, "%s\n", hex);
    }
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

bool pk_is_saved_fingerprint(pk_span value) {
    return pk_span_equal(text_field(value, "format"), pk_span_of(PK_FINGERPRINT_FORMAT)) &&
           pk_encoded_type(pk_encoded_field(value, "tensors")) == PLANKEY_TYPE_MAP;
}

static plankey_status check_digest(pk_span saved, const char *part, const char *digest) {
    char hex[PLANKEY_HEX_SIZE];
    if (!pk_encoded_field(saved, part).size) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_fingerprint_digest(pk_encoded_field(saved, part), hex));
    return pk_span_equal(text_field(saved, digest), pk_span_of(hex))
               ? PLANKEY_OK
               : pk_invalid(NULL, "its tensors do not add up to its digest");
}

static plankey_status take_saved(pk_span value, plankey_writer *out) {
    pk_span saved;
    plankey_write_msgpack(out, value.data, value.size);
    PK_TRY(pk_writer_span(out, &saved));
    if (!pk_is_saved_fingerprint(saved)) {
        return pk_invalid(NULL, "a model is compared only with a model or a saved fingerprint");
    }
    PK_TRY(check_digest(saved, "tensors", "fingerprint"));
    return check_digest(saved, "unsaved", "unsaved_digest");
}

/* `value` is what the operand holds, if it has been read. */
static plankey_status read_side(pk_cli *cli, char *operand, pk_buffer *value, plankey_writer *out) {
    char hex[PLANKEY_HEX_SIZE];
    const char *ending = strrchr(operand, '.');
    if (!value->size) {
        if (pk_is_model(operand) || !ending || strcasecmp(ending, ".json") != 0) {
            return read_model(&operand, 1, hex, out);
        }
        PK_TRY(pk_read_value(cli, operand, value));
    }
    return pk_in_file(operand, take_saved(pk_buffer_span(value), out));
}

/* Text such as "float32 [3, 4] 0123456789ab", or NULL for a tensor that is absent. */
static const char *describe(pk_buffer *out, pk_span tensor, bool unsaved) {
    pk_span shape = pk_encoded_field(tensor, "shape");
    pk_span value = pk_encoded_field(tensor, "value");
    pk_span digest = text_field(tensor, "digest");
    pk_buffer_clear(out);
    if (shape.size) {
        pk_text_escape(out, text_field(tensor, "dtype"));
        pk_buffer_puts(out, " ");
        pk_render_encoded(out, shape, PK_FOR_PEOPLE);
    } else if (value.size) {
        pk_render_encoded(out, value, PK_FOR_PEOPLE);
    } else {
        pk_buffer_puts(out, "a value");
    }
    pk_buffer_puts(out, " ");
    pk_text_escape(out, (pk_span){digest.data, pk_smaller(digest.size, 12)});
    pk_buffer_puts(out, unsaved ? " (unsaved)" : "");
    return tensor.size ? pk_buffer_string(out) : NULL;
}

typedef struct report {
    plankey_diff *diff;
    pk_buffer lines;   /* for the changes that no renaming explains, and then for the renamings */
    pk_buffer renamed; /* pk_span, in pairs */
    pk_buffer texts[2];
    size_t shared, agreeing;
} report;

static plankey_status add_part(report *self, pk_span a, pk_span b, bool unsaved) {
    pk_renames renames;
    pk_span name;
    pk_span tensors[2];
    plankey_status status = pk_renames_find(a, b, &renames);
    const bool *paired = PK_ITEMS(&renames.paired, bool);
    for (pk_merge merge = pk_merge_open(a, b);
         status == PLANKEY_OK && pk_merge_next(&merge, &name, tensors); paired++) {
        self->shared += tensors[0].size && tensors[1].size;
        if (pk_span_equal(tensors[0], tensors[1])) {
            self->agreeing++;
            continue;
        }
        pk_encoded_string(name, &name);
        size_t mark = pk_diff_enter(self->diff, name);
        pk_diff_add(self->diff, describe(&self->texts[0], tensors[0], unsaved),
                    describe(&self->texts[1], tensors[1], unsaved));
        pk_diff_leave(self->diff, mark);
        if (!*paired) {
            pk_diff_line(&self->lines, self->diff, plankey_diff_count(self->diff) - 1);
            pk_buffer_puts(&self->lines, "\n");
        }
    }
    pk_buffer_append(&self->lines, renames.text.data, renames.text.size);
    pk_buffer_append(&self->renamed, renames.names.data, renames.names.size);
    pk_renames_free(&renames);
    return status;
}

static void print(pk_cli *cli, report *self) {
    const pk_span *names = PK_ITEMS(&self->renamed, pk_span);
    cli->negative = plankey_diff_count(self->diff) > 0;
    if (cli->options[PK_OPT_JSON]) {
        plankey_write_map(&cli->json);
        pk_report_bool(&cli->json, "equal", !cli->negative);
        pk_report_changes(&cli->json, self->diff);
        pk_report_rows(&cli->json, "renamed");
        for (size_t i = 0; i < PK_LENGTH(&self->renamed, pk_span); i += 2) {
            plankey_write_map(&cli->json);
            pk_report_text(&cli->json, "a", names[i]);
            pk_report_text(&cli->json, "b", names[i + 1]);
            plankey_write_end(&cli->json);
        }
        pk_report_end_lines(&cli->json);
        plankey_write_end(&cli->json);
    } else if (cli->negative) {
        if (self->shared) {
            pk_buffer_printf(&cli->out, "%zu of %zu shared tensors agree\n", self->agreeing,
                             self->shared);
        }
        pk_buffer_puts(&cli->out, pk_buffer_string(&self->lines));
    }
}

static plankey_status diff_saved(pk_cli *cli, pk_span a, pk_span b) {
    report self = {0};
    plankey_writer unsaved[2] = {0};
    pk_span parts[] = {pk_encoded_field(a, "unsaved"), pk_encoded_field(b, "unsaved")};
    PK_TRY(pk_diff_new(&self.diff));
    pk_write_comparable(&unsaved[0], parts[0], parts[1]);
    pk_write_comparable(&unsaved[1], parts[1], parts[0]);
    plankey_status status =
        add_part(&self, pk_encoded_field(a, "tensors"), pk_encoded_field(b, "tensors"), false);
    status = status == PLANKEY_OK ? pk_writer_span(&unsaved[0], &parts[0]) : status;
    status = status == PLANKEY_OK ? pk_writer_span(&unsaved[1], &parts[1]) : status;
    status = status == PLANKEY_OK ? add_part(&self, parts[0], parts[1], true) : status;
    if (self.lines.failed || self.renamed.failed || self.texts[0].failed || self.texts[1].failed) {
        status = pk_no_memory();
    }
    status = pk_diff_finish(self.diff, status, &self.diff);
    if (status == PLANKEY_OK) {
        print(cli, &self);
    }
    for (size_t i = 0; i < 2; i++) {
        pk_writer_release(&unsaved[i]);
        pk_buffer_free(&self.texts[i]);
    }
    pk_buffer_free(&self.lines);
    pk_buffer_free(&self.renamed);
    plankey_diff_free(self.diff);
    return status;
}

plankey_status pk_cli_diff_models(pk_cli *cli, pk_buffer *a, pk_buffer *b) {
    plankey_writer sides[2] = {0};
    pk_span saved[2];
    plankey_status status = PLANKEY_OK;
    for (size_t i = 0; status == PLANKEY_OK && i < 2; i++) {
        status = read_side(cli, cli->operands[i], i ? b : a, &sides[i]);
        status = status == PLANKEY_OK ? pk_writer_span(&sides[i], &saved[i]) : status;
    }
    if (status == PLANKEY_OK) {
        status = diff_saved(cli, saved[0], saved[1]);
    }
    pk_writer_release(&sides[0]);
    pk_writer_release(&sides[1]);
    return status;
}
