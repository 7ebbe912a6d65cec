#include "planner/report.h"

#include "base/system.h"
#include "cache/log.h"
#include "context/context.h"
#include "context/hide.h"
#include "plan/diff.h"
#include "plan/estimates.h"

#include <math.h>

/* Estimates are kept as binary32, and summed in an order that follows the plan. */
static const double tie_tolerance = 1e-6;

/* The estimated time of the slowest rank; NaN if the context does not estimate the whole plan. */
static plankey_status cost_of(const plankey_plan *plan, const plankey_context *context,
                              double *out) {
    pk_buffer times = {0};
    bool estimated = !pk_plan_is_general(plan) && !pk_context_is_general(context);
    plankey_status status = estimated ? pk_plan_rank_times(plan, context, &times) : PLANKEY_OK;
    *out = NAN;
    for (size_t i = 0; i < PK_LENGTH(&times, double); i++) {
        *out = fmax(*out, PK_ITEMS(&times, double)[i]);
    }
    pk_buffer_free(&times);
    return status;
}

static plankey_status compare(const pk_job *job, const plankey_plan *stored,
                              const plankey_plan *fresh, bool *agrees, pk_buffer *reason) {
    pk_buffer changes = {0};
    pk_moves moves = {0};
    double costs[2];
    PK_TRY(cost_of(stored, job->context, &costs[0]));
    PK_TRY(cost_of(fresh, job->context, &costs[1]));
    plankey_status status = pk_diff_plans_briefly(stored, fresh, job->context, &changes, &moves);
    bool tie =
        moves.only_choices && costs[1] > 0 && fabs(costs[0] - costs[1]) <= tie_tolerance * costs[1];
    *agrees = tie || !changes.size;
    if (!*agrees) {
        pk_buffer_puts(reason, "from the stored plan to the fresh one, ");
        pk_buffer_append(reason, changes.data, changes.size);
    } else if (changes.size) {
        pk_buffer_puts(reason, "a tie: the stored plan is another of the same estimated cost");
    }
    pk_buffer_free(&changes);
    return status;
}

plankey_status pk_check_result(pk_job *job, const plankey_result *served, plankey_result **result) {
    const plankey_bytes *fresh = (*result)->fresh ? (*result)->fresh : (*result)->bytes;
    pk_buffer reason = {0};
    bool agrees = false;
    plankey_status status = pk_job_read_plan(job, pk_bytes_span(served->bytes), NULL);
    plankey_plan *stored = job->checked;
    job->checked = NULL;
    status = status == PLANKEY_OK ? pk_job_read_plan(job, pk_bytes_span(fresh), NULL) : status;
    status = status == PLANKEY_OK ? compare(job, stored, job->checked, &agrees, &reason) : status;
    status = status == PLANKEY_OK
                 ? pk_result_set_verdict(result, job->cache, served, agrees, &reason)
                 : status;
    plankey_plan_free(stored);
    pk_buffer_free(&reason);
    return status;
}

const char *pk_masked_for(plankey_context *const contexts[2], const char *text, pk_buffer *out) {
    pk_buffer_clear(out);
    pk_buffer_puts(out, text ? text : "");
    pk_context_mask(contexts[0], out);
    pk_context_mask(contexts[1], out);
    return text ? pk_buffer_string(out) : NULL;
}

void pk_report_call(const pk_call_facts *facts, plankey_status status, plankey_result **result) {
    plankey_context *context = facts->contexts[facts->contexts[1] != NULL];
    bool failed = status == PLANKEY_MISS || status == PLANKEY_UNFIT || status == PLANKEY_STORE ||
                  status == PLANKEY_INVALID;
    if ((status != PLANKEY_OK && !failed) || !context || facts->options->reports_itself ||
        !pk_environment("PLANKEY_LOG")) {
        return;
    }
    plankey_outcome outcome = facts->pinned ? PLANKEY_PINNED : PLANKEY_UNCACHED;
    outcome = failed ? outcome : (*result)->outcome;
    bool stored = outcome == PLANKEY_STORED || outcome == PLANKEY_FOUND;
    pk_buffer texts[3] = {0};
    pk_error error = {0};
    plankey_key key;
    pk_error_keep(&error, status);
    bool keyed = failed && facts->contexts[1] && plankey_context_key(context, &key) == PLANKEY_OK;
    pk_span name = pk_context_planner(context, "name");
    pk_buffer_append(&texts[0], name.data, name.size);
    plankey_report report = {
        .size = sizeof report,
        .planner = pk_buffer_string(&texts[0]),
        .label = pk_masked_for(facts->contexts, facts->options->label, &texts[1]),
        .key = keyed ? &key : NULL,
        .outcome = stored || outcome == PLANKEY_UNCACHED ? "miss" : plankey_outcome_name(outcome),
        .reason =
            pk_masked_for(facts->contexts, failed ? error.message : (*result)->reason, &texts[2]),
        .seconds = pk_clock() - facts->start,
        .seconds_saved = outcome == PLANKEY_HIT ? (*result)->seconds : 0,
        .enumerated = facts->contexts[0] && facts->contexts[1],
        .stored = stored,
        .failed = failed};
    if (!failed) {
        key = (*result)->key;
        report.key = &key;
    }
    pk_log_call(facts->cache, &report, facts->options, failed ? NULL : result);
    for (size_t i = 0; i < PK_COUNT(texts); i++) {
        pk_buffer_free(&texts[i]);
    }
    pk_error_raise(&error);
}
