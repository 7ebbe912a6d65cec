/* plankey diff, plankey explain. */
#include "cli/compare_plans.h"
#include "cli/fingerprint.h"
#include "cli/input.h"
#include "cli/output.h"
#include "diff/diff.h"
#include "pin/pin.h"
#include "planner/explain.h"
#include "planner/stored.h"
#include "json/report.h"

#include <plankey/planner.h>

#include <math.h>

enum { EXPLAIN_LINES = 20 };

/* One side of a diff: a stored key, or a file that holds a context, a plan or any value. */
typedef struct side {
    const char *operand;
    bool is_key;
    bool is_context;
    bool is_pin;
    pk_buffer value;
    plankey_context *context;
    plankey_plan *plan;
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

static plankey_status read_plan(side *self) {
    PK_TRY(plankey_plan_new(&self->plan));
    plankey_status status = pk_plan_or_pin_read(self->plan, pk_buffer_span(&self->value), NULL);
    if (status != PLANKEY_OK) {
        plankey_plan_free(self->plan);
        self->plan = NULL;
    }
    return status;
}

/* Reads a file, and finds out what it holds. */
static plankey_status load_side(pk_cli *cli, side *self) {
    pk_document document;
    bool plain = cli->options[PK_OPT_VALUE];
    self->is_key = !plain && pk_cli_is_key(self->operand);
    if (self->is_key) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_read_value(cli, self->operand, &self->value));
    PK_TRY(pk_in_file(self->operand, pk_document_read(&document, pk_buffer_span(&self->value))));
    const msgpack_object *root = pk_document_root(&document);
    self->is_context = !plain && looks_like_context(root, &self->value);
    self->is_pin = !plain && pk_is_pin(root);
    bool may_be_plan = !plain && !self->is_context &&
                       (pk_object_field(root, "tables") || pk_object_field(root, "value"));
    pk_document_free(&document);
    return may_be_plan && read_plan(self) == PLANKEY_NO_MEMORY ? PLANKEY_NO_MEMORY : PLANKEY_OK;
}

static plankey_status need_context(pk_cli *cli, side *self) {
    plankey_key key;
    if (!self->is_key) {
        return plankey_context_decode(self->value.data, self->value.size, &self->context);
    }
    PK_TRY(pk_cli_find_key(cli, self->operand, &key));
    return pk_key_context(cli->cache, &key, &self->context);
}

/* The plan that `get` would print, or that the file holds. */
static plankey_status need_plan(pk_cli *cli, side *self) {
    plankey_key key;
    plankey_pin pin = {0};
    pk_pin_choices choices;
    if (self->is_context) {
        PK_TRY(need_context(cli, self));
        PK_TRY(pk_cli_cache(cli));
        return plankey_planner_get(cli->cache, self->context, NULL, &self->plan, NULL);
    }
    if (!self->is_key) {
        return self->plan ? PLANKEY_OK : read_plan(self);
    }
    PK_TRY(pk_cli_find_key(cli, self->operand, &key));
    plankey_status status = pk_pin_choose(cli->cache, &key, NULL, NULL, &pin, &choices);
    self->plan = pin.plan;
    pin.plan = NULL;
    pk_pin_release(&pin);
    return status;
}

/* Reads the value as the diff will, so that an error can name its file. */
static plankey_status need_value(pk_cli *cli, side *self) {
    plankey_writer writer = {0};
    pk_span canonical;
    (void)cli;
    plankey_write_msgpack(&writer, self->value.data, self->value.size);
    plankey_status status = pk_writer_span(&writer, &canonical);
    pk_writer_release(&writer);
    return status;
}

static plankey_status need_both(pk_cli *cli, side *sides,
                                plankey_status (*need)(pk_cli *, side *)) {
    for (size_t i = 0; i < 2; i++) {
        plankey_status status = need(cli, &sides[i]);
        /* Not a miss, whose exit status would say that the two differ. */
        PK_TRY(pk_in_file(sides[i].operand, status == PLANKEY_MISS ? PLANKEY_INVALID : status));
    }
    return PLANKEY_OK;
}

static plankey_status diff_sides(pk_cli *cli, side *a, side *b, plankey_diff **out) {
    if (cli->options[PK_OPT_PLANS] && cli->options[PK_OPT_VALUE]) {
        return pk_invalid(NULL, "--plans and --value cannot be given together");
    }
    if (!cli->options[PK_OPT_PLANS] && pk_cli_names_model(cli)) {
        return pk_cli_diff_models(cli, &a->value, &b->value);
    }
    PK_TRY(load_side(cli, a));
    PK_TRY(load_side(cli, b));
    if (!cli->options[PK_OPT_PLANS] && !cli->options[PK_OPT_VALUE] &&
        pk_is_saved_fingerprint(pk_buffer_span(&a->value)) &&
        pk_is_saved_fingerprint(pk_buffer_span(&b->value))) {
        return pk_cli_diff_models(cli, &a->value, &b->value);
    }
    if (cli->options[PK_OPT_PLANS] || a->is_pin || b->is_pin ||
        (a->plan && (b->plan || b->is_key)) || (b->plan && a->is_key)) {
        PK_TRY(need_both(cli, a, need_plan));
        return pk_print_plan_diff(cli, a->plan, b->plan);
    }
    if (a->is_key || b->is_key || a->is_context || b->is_context) {
        PK_TRY(need_both(cli, a, need_context));
        return plankey_diff_contexts(a->context, b->context, out);
    }
    PK_TRY(need_both(cli, a, need_value));
    return plankey_diff_values(a->value.data, a->value.size, b->value.data, b->value.size, out);
}

plankey_status pk_cli_diff(pk_cli *cli) {
    side sides[] = {{.operand = cli->operands[0]}, {.operand = cli->operands[1]}};
    plankey_diff *diff = NULL;
    plankey_status status = diff_sides(cli, &sides[0], &sides[1], &diff);
    if (diff) {
        cli->negative = plankey_diff_count(diff) > 0;
        if (cli->options[PK_OPT_JSON]) {
            plankey_write_map(&cli->json);
            pk_report_bool(&cli->json, "equal", !cli->negative);
            pk_report_changes(&cli->json, diff);
            plankey_write_end(&cli->json);
        } else {
            pk_buffer_puts(&cli->out, plankey_diff_text(diff));
        }
    }
    for (size_t i = 0; i < PK_COUNT(sides); i++) {
        pk_buffer_free(&sides[i].value);
        plankey_context_free(sides[i].context);
        plankey_plan_free(sides[i].plan);
    }
    plankey_diff_free(diff);
    return status;
}

static void print_explanation(pk_cli *cli, const plankey_key *key, const plankey_explanation *why) {
    const plankey_diff *diff = plankey_explanation_diff(why);
    pk_buffer *out = &cli->out;
    pk_hex nearest = diff ? pk_key_hex(plankey_explanation_nearest(why)) : (pk_hex){""};
    cli->negative = plankey_explanation_finding(why) != PLANKEY_FINDING_HIT;
    if (cli->options[PK_OPT_JSON]) {
        plankey_writer *json = &cli->json;
        plankey_write_map(json);
        pk_report_key(json, "key", key);
        pk_report_text(json, "finding", pk_span_of(pk_finding_name(why)));
        pk_report_text(json, "summary", pk_span_of(plankey_explanation_summary(why)));
        pk_report_key(json, "nearest", plankey_explanation_nearest(why));
        pk_report_changes(json, diff);
        plankey_write_end(json);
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
    const char *operand = cli->operands[0];
    plankey_context *context = NULL;
    plankey_explanation *explanation = NULL;
    plankey_call_options options = {.size = sizeof options,
                                    .explain_seconds = cli->options[PK_OPT_ALL] ? INFINITY : 0};
    plankey_key key;
    PK_TRY(pk_cli_is_key(operand) ? pk_cli_find_key(cli, operand, &key)
                                  : pk_read_context(cli, operand, &context));
    plankey_status status = context ? plankey_context_key(context, &key) : PLANKEY_OK;
    if (status == PLANKEY_OK) {
        status = pk_cli_cache(cli);
    }
    if (status == PLANKEY_OK) {
        pk_progress progress = pk_progress_begin("comparing");
        status = context ? pk_explain(cli->cache, context, &options, &progress, &explanation)
                         : pk_explain_key(cli->cache, &key, &options, &progress, &explanation);
    }
    if (status == PLANKEY_OK) {
        print_explanation(cli, &key, explanation);
    }
    plankey_explanation_free(explanation);
    plankey_context_free(context);
    return status;
}
