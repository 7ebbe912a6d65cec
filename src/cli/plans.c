/* plankey put, plankey get, plankey run. */
#include "base/system.h"
#include "base/text.h"
#include "cache/flight.h"
#include "cli/arguments.h"
#include "cli/command_line.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/spawn.h"
#include "context/context.h"
#include "pin/pin.h"
#include "json/plan.h"

#include <plankey/planner.h>

#include <stdlib.h>

/* What one of these subcommands holds, for invoke to free. */
typedef struct invocation {
    pk_cli *cli;
    plankey_call_options options;
    plankey_context *context;
    plankey_key key;
    plankey_plan *plan;
    plankey_result *result;
    pk_command_line command;
} invocation;

static plankey_status invoke(pk_cli *cli, plankey_status (*work)(invocation *)) {
    invocation self = {
        .cli = cli, .options = {.size = sizeof self.options, .label = cli->options[PK_OPT_LABEL]}};
    plankey_status status = work(&self);
    pk_command_line_free(&self.command);
    plankey_result_free(self.result);
    plankey_plan_free(self.plan);
    plankey_context_free(self.context);
    return status;
}

static plankey_status read_context(invocation *self) {
    const char *path = self->cli->operands[0];
    PK_TRY(pk_read_context(self->cli, path, &self->context));
    PK_TRY(pk_in_file(path, pk_context_require_exact(self->context)));
    return plankey_context_key(self->context, &self->key);
}

static plankey_status print_plan(const invocation *self) {
    pk_cli *cli = self->cli;
    if (cli->options[PK_OPT_RAW]) {
        return pk_print_binary(cli, plankey_result_data(self->result),
                               plankey_result_size(self->result));
    }
    if (cli->options[PK_OPT_PIN]) {
        return pk_pin_print(&cli->out, self->plan, self->context, &self->key);
    }
    pk_plan_json(&cli->json, self->plan, cli->options[PK_OPT_JSON] ? PK_JSON_STRICT : PK_JSON);
    return PLANKEY_OK;
}

static plankey_status put(invocation *self) {
    pk_cli *cli = self->cli;
    PK_TRY(read_context(self));
    PK_TRY(pk_read_plan(cli, cli->operands[1], self->context, &self->plan));
    PK_TRY(pk_cli_cache(cli));
    plankey_status status =
        plankey_planner_put(cli->cache, self->context, self->plan, &self->options, &self->result);
    PK_TRY(status == PLANKEY_UNFIT ? pk_in_file(cli->operands[1], status) : status);

    plankey_outcome outcome = plankey_result_outcome(self->result);
    if (plankey_result_status(self->result) == PLANKEY_EXISTS) {
        return pk_fail(PLANKEY_STORE, "not stored: %s", plankey_result_reason(self->result));
    }
    if (cli->options[PK_OPT_JSON]) {
        plankey_write_map(&cli->json);
        pk_report_key(&cli->json, "key", &self->key);
        pk_report_text(&cli->json, "outcome", pk_span_of(plankey_outcome_name(outcome)));
        plankey_write_end(&cli->json);
        return PLANKEY_OK;
    }
    pk_buffer_printf(&cli->out, "%s\n", pk_key_hex(&self->key).text);
    if (outcome == PLANKEY_FOUND) {
        pk_note("a plan for this context was already stored, and it stays");
    } else if (outcome == PLANKEY_UNCACHED) {
        pk_note("not stored: %s", plankey_result_reason(self->result));
    }
    return PLANKEY_OK;
}

static plankey_status get_pin(invocation *self) {
    plankey_pin first = {0};
    pk_pin_choices choices;
    plankey_status status =
        pk_pin_choose(self->cli->cache, &self->key, NULL, NULL, &first, &choices);
    self->plan = first.plan;
    self->context = first.context;
    self->key = first.key;
    if (status == PLANKEY_OK && choices.varies) {
        pk_note("this key has plans that were made with different files or code, and this is the "
                "newest; plankey show says when and by whom");
    }
    if (status == PLANKEY_OK && choices.plans > 1) {
        pk_note("this key has %zu plans, which plankey show lists, and this is the first; give a "
                "context to get the one for its memory",
                choices.plans);
    }
    return status;
}

static plankey_status get_by_key(invocation *self) {
    pk_cli *cli = self->cli;
    PK_TRY(pk_cli_find_key(cli, cli->operands[0], &self->key));
    if (cli->options[PK_OPT_PIN]) {
        return get_pin(self);
    }
    PK_TRY(plankey_cache_get(cli->cache, &self->key, NULL, &self->result));
    if (cli->options[PK_OPT_RAW]) {
        return PLANKEY_OK;
    }
    plankey_status status = plankey_plan_decode(plankey_result_data(self->result),
                                                plankey_result_size(self->result), &self->plan);
    return status == PLANKEY_INVALID
               ? pk_invalid(NULL, "what this key holds is not a plan; --raw prints its bytes")
               : status;
}

static plankey_status get(invocation *self) {
    pk_cli *cli = self->cli;
    plankey_status status = PLANKEY_OK;
    if (cli->options[PK_OPT_PIN] && cli->options[PK_OPT_RAW]) {
        return pk_invalid(NULL, "--pin and --raw cannot be given together");
    }
    if (pk_cli_is_key(cli->operands[0])) {
        status = get_by_key(self);
    } else {
        PK_TRY(read_context(self));
        PK_TRY(pk_cli_cache(cli));
        status = plankey_planner_get(cli->cache, self->context, NULL, &self->plan, &self->result);
    }
    if (status == PLANKEY_MISS) {
        return pk_fail(PLANKEY_MISS, "miss: %s%s", plankey_error_message(),
                       self->context ? " (plankey explain says more)" : "");
    }
    return status == PLANKEY_OK ? print_plan(self) : status;
}

/* Tells the command, should it ask for this same key, that it is the one who is planning it. */
static plankey_status mark_as_planning(const invocation *self) {
    const char *outer = pk_environment(PK_PLANNING_VARIABLE);
    pk_buffer marks = {0};
    pk_buffer_printf(&marks, "%s%s%s", outer ? outer : "", outer ? "," : "",
                     pk_flight_mark(self->cli->cache, &self->key).text);
    bool set = setenv(PK_PLANNING_VARIABLE, pk_buffer_string(&marks), 1) == 0 && !marks.failed;
    pk_buffer_free(&marks);
    return set ? PLANKEY_OK : pk_no_memory();
}

static plankey_status run_planner(void *user, plankey_plan *plan) {
    invocation *self = user;
    pk_buffer printed = {0};
    PK_TRY(pk_command_line_before_run(&self->command));
    PK_TRY(mark_as_planning(self));
    plankey_status status = pk_spawn_for_value(self->cli->operands + 1, &printed);
    if (status == PLANKEY_OK) {
        status = pk_in_file("the command's output",
                            pk_plan_or_pin_read(plan, pk_buffer_span(&printed), self->context));
    }
    pk_buffer_free(&printed);
    return status;
}

static plankey_status condition(void *user, const char *name, plankey_key *digest) {
    return pk_command_line_condition(&((const invocation *)user)->command, name, digest);
}

static plankey_status record(void *user, plankey_conditions *out) {
    return pk_command_line_record(&((invocation *)user)->command, out);
}

static void note(void *user, const char *message) {
    (void)user;
    pk_note("%s", message);
}

static plankey_status run(invocation *self) {
    pk_cli *cli = self->cli;
    if (cli->before_dashes > 1) {
        return pk_invalid(NULL, "usage: plankey run [OPTION...] CONTEXT -- COMMAND...");
    }
    bool any_command = cli->options[PK_OPT_ANY_COMMAND];
    self->command = (pk_command_line){.argv = any_command ? NULL : cli->operands + 1,
                                      .context = cli->operands[0]};
    pk_command_line_begin(&self->command);
    self->options.user = self;
    self->options.condition = any_command ? NULL : condition;
    self->options.record = record;
    self->options.explain_seconds = 0.5;
    self->options.waiting = self->options.warn = note;
    PK_TRY(pk_option_seconds(cli, PK_OPT_WAIT, &self->options.wait_seconds));
    if (cli->options[PK_OPT_WAIT] && self->options.wait_seconds == 0) {
        self->options.wait_seconds = -1;
    }
    PK_TRY(read_context(self));
    PK_TRY(pk_cli_cache(cli));
    const char *pin = cli->options[PK_OPT_PIN_FILE];
    PK_TRY(pin ? plankey_pin_run(pin, cli->cache, self->context, run_planner, self, &self->options,
                                 &self->plan, &self->result)
               : plankey_planner_run(cli->cache, self->context, run_planner, self, &self->options,
                                     &self->plan, &self->result));
    PK_TRY(print_plan(self));

    const char *reason = plankey_result_reason(self->result);
    pk_short_text time = pk_format_seconds(plankey_result_seconds(self->result));
    pk_hex hex = pk_key_hex(&self->key);
    plankey_outcome outcome = plankey_result_outcome(self->result);
    bool compared = outcome == PLANKEY_AGREES || outcome == PLANKEY_DIFFERS;
    if (compared) {
        pk_note("%s %.12s%s%s", plankey_outcome_name(outcome), hex.text, *reason ? ": " : "",
                reason);
    }
    /* Of the plans that are not stored, only one that fails its check is an error. */
    if (plankey_result_status(self->result) == PLANKEY_UNFIT &&
        plankey_plan_check(self->plan, self->context) == PLANKEY_UNFIT) {
        return pk_fail(PLANKEY_UNFIT, "the command's plan was not stored: %s",
                       plankey_error_message());
    }
    if (outcome == PLANKEY_PINNED) {
        pk_note("served the pin %s%s%s", pin, *reason ? ": " : "", reason);
    } else if (outcome == PLANKEY_HIT) {
        pk_note("hit %.12s, which saved %s%s%s", hex.text, time.text, *reason ? ": " : "", reason);
    } else if (outcome == PLANKEY_UNCACHED) {
        pk_note("miss %.12s, planned in %s%s: %s", hex.text, time.text,
                strstr(reason, "not stored: ") ? "" : " but not stored", reason);
    } else if (!compared) {
        pk_note("miss %.12s, planned in %s%s%s%s", hex.text, time.text,
                outcome == PLANKEY_FOUND ? " by another process that was first" : " and stored",
                *reason ? ": " : "", reason);
    }
    if (pin && outcome != PLANKEY_PINNED) {
        pk_note("wrote the pin %s", pin);
    }
    return PLANKEY_OK;
}

plankey_status pk_cli_put(pk_cli *cli) {
    return invoke(cli, put);
}

plankey_status pk_cli_get(pk_cli *cli) {
    return invoke(cli, get);
}

plankey_status pk_cli_run(pk_cli *cli) {
    return invoke(cli, run);
}
