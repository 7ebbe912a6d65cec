#include "planner/report.h"

#include "base/system.h"
#include "context/context.h"
#include "plan/diff.h"
#include "plan/estimates.h"

#include <plankey/manage.h>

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
    enum { NAMED = 3 };
    plankey_diff *diff = NULL;
    pk_moves moves;
    double costs[2];
    PK_TRY(cost_of(stored, job->context, &costs[0]));
    PK_TRY(cost_of(fresh, job->context, &costs[1]));
    PK_TRY(pk_diff_plans(stored, fresh, &diff, &moves));
    bool tie =
        moves.only_choices && costs[1] > 0 && fabs(costs[0] - costs[1]) <= tie_tolerance * costs[1];
    *agrees = tie || !plankey_diff_count(diff);
    if (!*agrees) {
        pk_buffer_puts(reason, "from the stored plan to the fresh one, ");
        pk_diff_summary(reason, diff, NAMED);
    } else if (plankey_diff_count(diff)) {
        pk_buffer_puts(reason, "a tie: the stored plan is another of the same estimated cost");
    }
    plankey_diff_free(diff);
    return PLANKEY_OK;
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
    status = status == PLANKEY_OK ? pk_result_set_verdict(result, served, agrees, &reason) : status;
    plankey_plan_free(stored);
    pk_buffer_free(&reason);
    return status;
}

void pk_report_call(const pk_call_facts *facts, plankey_result **result) {
    plankey_outcome outcome = *result ? (*result)->outcome : PLANKEY_UNCACHED;
    bool planned =
        outcome == PLANKEY_STORED || outcome == PLANKEY_FOUND || outcome == PLANKEY_UNCACHED;
    pk_buffer text = {0};
    pk_error miss = {0};
    plankey_key key;
    if (facts->options->reports_itself || !pk_environment("PLANKEY_LOG")) {
        return;
    }
    pk_error_keep(&miss, *result ? PLANKEY_OK : PLANKEY_MISS);
    pk_span name = pk_context_planner(facts->context, "name");
    pk_buffer_append(&text, name.data, name.size);
    plankey_report report = {.size = sizeof report,
                             .planner = pk_buffer_string(&text),
                             .label = facts->options->label,
                             .key = *result ? &(*result)->key : NULL,
                             .outcome = planned ? "miss" : plankey_outcome_name(outcome),
                             .reason = *result ? (*result)->reason : miss.message,
                             .seconds = pk_clock() - facts->start,
                             .seconds_saved = outcome == PLANKEY_HIT ? (*result)->seconds : 0,
                             .enumerated = facts->enumerated,
                             .stored = outcome == PLANKEY_STORED || outcome == PLANKEY_FOUND};
    if (!*result && plankey_context_key(facts->context, &key) == PLANKEY_OK) {
        report.key = &key;
    }
    if (plankey_cache_report(facts->cache, &report) != PLANKEY_OK && *result) {
        pk_buffer_clear(&text);
        pk_buffer_printf(&text, "%s%s%s", report.reason, *report.reason ? "; " : "",
                         plankey_error_message());
        (void)pk_result_set_reason(result, pk_buffer_string(&text));
    }
    pk_buffer_free(&text);
    pk_error_raise(&miss);
}
