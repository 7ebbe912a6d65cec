/* plankey diff, plankey explain. */
#include "cli/input.h"
#include "cli/output.h"
#include "diff/diff.h"
#include "planner/explain.h"
#include "planner/stored.h"

enum { EXPLAIN_LINES = 20 };

static void print_changes_json(pk_buffer *out, const plankey_diff *diff) {
    pk_buffer_puts(out, "\"changes\":[");
    for (size_t i = 0; diff && i < plankey_diff_count(diff); i++) {
        pk_json_text(out,
                     i ? ",\n{\"path\":" : "\n{\"path\":", pk_span_of(plankey_diff_path(diff, i)));
        pk_json_text(out, ",\"a\":", pk_span_of(plankey_diff_a(diff, i)));
        pk_json_text(out, ",\"b\":", pk_span_of(plankey_diff_b(diff, i)));
        pk_json_text(out, ",\"effects\":", pk_span_of(plankey_diff_effects(diff, i)));
        pk_buffer_puts(out, "}");
    }
    pk_buffer_puts(out, "]}\n");
}

/* One side of a diff: a stored context, or a file that may hold one. */
typedef struct side {
    const char *operand;
    pk_buffer value;
    plankey_context *context;
    bool is_context;
} side;

/* Any value may have fields called `inputs` and `planner`, so those count only in a valid context.
 */
static bool looks_like_context(const msgpack_object *root, const pk_buffer *value) {
    plankey_context *general = NULL;
    bool valid = pk_object_field(root, "inputs") &&
                 plankey_context_decode(value->data, value->size, &general) == PLANKEY_OK;
    plankey_context_free(general);
    return valid || (pk_object_field(root, "topology") && pk_object_field(root, "reservation"));
}

static plankey_status load_side(pk_cli *cli, side *self) {
    pk_document document;
    plankey_key key;
    if (!cli->options[PK_OPT_VALUE] && pk_cli_is_key(self->operand)) {
        self->is_context = true;
        plankey_status status = pk_cli_find_key(cli, self->operand, &key);
        if (status == PLANKEY_OK) {
            status = pk_key_context(cli->cache, &key, &self->context);
        }
        /* Not a miss, whose exit status would say that the two differ. */
        return pk_in_file(self->operand, status == PLANKEY_MISS ? PLANKEY_INVALID : status);
    }
    PK_TRY(pk_read_value(cli, self->operand, &self->value));
    PK_TRY(pk_in_file(self->operand, pk_document_read(&document, pk_buffer_span(&self->value))));
    const msgpack_object *root = pk_document_root(&document);
    self->is_context = !cli->options[PK_OPT_VALUE] && looks_like_context(root, &self->value);
    pk_document_free(&document);
    return PLANKEY_OK;
}

/* Reads each file as the diff will, so that an error can name its file. */
static plankey_status check_side(side *self, bool contexts) {
    plankey_writer writer = {0};
    pk_span canonical;
    if (contexts) {
        return self->context
                   ? PLANKEY_OK
                   : plankey_context_decode(self->value.data, self->value.size, &self->context);
    }
    plankey_write_msgpack(&writer, self->value.data, self->value.size);
    plankey_status status = pk_writer_span(&writer, &canonical);
    pk_writer_release(&writer);
    return status;
}

static plankey_status diff_sides(pk_cli *cli, side *a, side *b, plankey_diff **out) {
    PK_TRY(load_side(cli, a));
    PK_TRY(load_side(cli, b));
    bool contexts = a->is_context || b->is_context;
    PK_TRY(pk_in_file(a->operand, check_side(a, contexts)));
    PK_TRY(pk_in_file(b->operand, check_side(b, contexts)));
    return contexts ? plankey_diff_contexts(a->context, b->context, out)
                    : plankey_diff_values(a->value.data, a->value.size, b->value.data,
                                          b->value.size, out);
}

plankey_status pk_cli_diff(pk_cli *cli) {
    side sides[] = {{.operand = cli->operands[0]}, {.operand = cli->operands[1]}};
    plankey_diff *diff = NULL;
    plankey_status status = diff_sides(cli, &sides[0], &sides[1], &diff);
    if (status == PLANKEY_OK) {
        cli->negative = plankey_diff_count(diff) > 0;
        if (cli->options[PK_OPT_JSON]) {
            pk_buffer_printf(&cli->out, "{\"equal\":%s,", cli->negative ? "false" : "true");
            print_changes_json(&cli->out, diff);
        } else {
            pk_buffer_puts(&cli->out, plankey_diff_text(diff));
        }
    }
    for (size_t i = 0; i < PK_COUNT(sides); i++) {
        pk_buffer_free(&sides[i].value);
        plankey_context_free(sides[i].context);
    }
    plankey_diff_free(diff);
    return status;
}

static void print_explanation(pk_cli *cli, const plankey_key *key, const plankey_explanation *why) {
    static const char *const findings[] = {"hit", "empty", "differs", "damaged", "unfit"};
    const plankey_diff *diff = plankey_explanation_diff(why);
    pk_buffer *out = &cli->out;
    pk_hex nearest = diff ? pk_key_hex(plankey_explanation_nearest(why)) : (pk_hex){""};
    cli->negative = plankey_explanation_finding(why) != PLANKEY_FINDING_HIT;
    if (cli->options[PK_OPT_JSON]) {
        pk_buffer_printf(out, "{\"key\":\"%s\",\"finding\":\"%s\"", pk_key_hex(key).text,
                         findings[plankey_explanation_finding(why)]);
        pk_json_text(out, ",\"summary\":", pk_span_of(plankey_explanation_summary(why)));
        pk_json_text(out, ",\"nearest\":", pk_span_of(diff ? nearest.text : NULL));
        pk_buffer_puts(out, ",");
        print_changes_json(out, diff);
        return;
    }
    pk_buffer_printf(out, "%s %.12s: ", cli->negative ? "miss" : "hit", pk_key_hex(key).text);
    if (!diff) {
        pk_buffer_printf(out, "%s\n", plankey_explanation_summary(why));
        return;
    }
    size_t count = plankey_diff_count(diff);
    size_t shown = cli->options[PK_OPT_ALL] || count < EXPLAIN_LINES ? count : EXPLAIN_LINES;
    pk_buffer_printf(out, "the nearest stored context is %.12s (stored -> given)\n", nearest.text);
    pk_diff_lines(out, diff, shown);
    if (shown < count) {
        pk_buffer_printf(out, "... and %zu more, which --all lists\n", count - shown);
    }
}

plankey_status pk_cli_explain(pk_cli *cli) {
    plankey_context *context = NULL;
    plankey_explanation *explanation = NULL;
    pk_progress progress = pk_progress_begin("comparing");
    plankey_key key;
    PK_TRY(pk_read_context(cli, cli->operands[0], &context));
    plankey_status status = plankey_context_key(context, &key);
    if (status == PLANKEY_OK) {
        status = pk_cli_cache(cli);
    }
    if (status == PLANKEY_OK) {
        status = pk_explain(cli->cache, context, NULL, &progress, &explanation);
    }
    if (status == PLANKEY_OK) {
        print_explanation(cli, &key, explanation);
    }
    plankey_explanation_free(explanation);
    plankey_context_free(context);
    return status;
}
