/* One call with a pin: serve its plan after a fresh check, or pin the plan that was just made. */
#include "pin/pin.h"

#include "base/system.h"
#include "diff/diff.h"
#include "planner/report.h"

#include <stdlib.h>

enum { NAMED_CHANGES = 8 };

typedef struct pinning {
    const char *path;
    plankey_context *context;
    plankey_key key;
    pk_call call;
    plankey_pin *pin;
    plankey_bytes *payload; /* the pin's plan, once it has been judged */
    pk_buffer reason;
    plankey_result *result;
} pinning;

static plankey_status judge(pinning *self, plankey_diff **drift) {
    plankey_bytes_free(self->payload);
    PK_TRY(plankey_plan_encode(self->pin->plan, &self->payload));
    PK_TRY(plankey_pin_check(self->pin, self->context, drift));
    return pk_call_judge(&self->call, pk_bytes_span(self->payload), NULL);
}

static plankey_status serve(pinning *self) {
    plankey_diff *drift = NULL;
    plankey_status status = pk_in_pin(self->path, judge(self, &drift));
    if (status == PLANKEY_OK && plankey_diff_count(drift)) {
        pk_buffer_puts(&self->reason, "since it was planned, ");
        pk_diff_summary(&self->reason, drift, NAMED_CHANGES);
    }
    plankey_diff_free(drift);
    PK_TRY(status);
    const char *reason = pk_buffer_string(&self->reason);
    PK_TRY(pk_buffer_status(&self->reason));
    plankey_result_free(self->result);
    self->result = calloc(1, sizeof *self->result);
    if (!self->result) {
        return pk_no_memory();
    }
    self->result->outcome = PLANKEY_PINNED;
    self->result->key = self->key;
    return pk_result_set_reason(&self->result, reason);
}

/* PLANKEY_EXISTS if another process was first. It leaves no file that the next run would refuse. */
static plankey_status keep(pinning *self, const plankey_plan *plan) {
    plankey_status status = plankey_pin_new(plan, self->context, &self->key, &self->pin);
    if (status == PLANKEY_OK) {
        status = judge(self, NULL);
    }
    if (status != PLANKEY_OK) {
        pk_error_prefix("it was not written");
        return pk_in_pin(self->path, status);
    }
    return plankey_pin_write(self->pin, self->path, NULL);
}

static plankey_status run(pinning *self, plankey_cache *cache, plankey_planner_fn planner,
                          void *user, const plankey_call_options *options) {
    plankey_plan *fresh = NULL;
    PK_TRY(plankey_context_key(self->context, &self->key));
    plankey_status status = plankey_pin_read(self->path, &self->pin);
    if (status == PLANKEY_MISS) {
        PK_TRY(pk_pin_prepare(self->path, cache));
        PK_TRY(plankey_planner_run(cache, self->context, planner, user, options, &fresh,
                                   &self->result));
        status = keep(self, fresh);
        plankey_plan_free(fresh);
        if (status != PLANKEY_EXISTS) {
            return status;
        }
        plankey_pin_free(self->pin);
        status = plankey_pin_read(self->path, &self->pin);
    }
    return status == PLANKEY_OK ? serve(self) : status;
}

plankey_status plankey_pin_run(const char *path, plankey_cache *cache, plankey_context *context,
                               plankey_planner_fn planner, void *user,
                               const plankey_call_options *options, plankey_plan **plan,
                               plankey_result **result) {
    PK_SET(plan, NULL);
    PK_SET(result, NULL);
    PK_NEED(path, cache, context, planner);
    pinning self = {.path = path, .context = context};
    pk_call_facts facts = {cache, {NULL, context}, &self.call.options, pk_clock(), true};
    plankey_status status = pk_call_init(&self.call, options);
    plankey_call_options inner = self.call.options;
    inner.size = sizeof inner;
    inner.reports_itself = true;
    if (status == PLANKEY_OK) {
        status = run(&self, cache, planner, user, &inner);
    }
    pk_report_call(&facts, status, &self.result);
    if (status == PLANKEY_OK && plan) {
        *plan = self.pin->plan;
        self.pin->plan = NULL;
    }
    if (status == PLANKEY_OK && result) {
        plankey_bytes_free(self.result->bytes);
        self.result->bytes = self.payload;
        *result = self.result;
    } else {
        plankey_result_free(self.result);
        plankey_bytes_free(self.payload);
    }
    plankey_pin_free(self.pin);
    pk_buffer_free(&self.reason);
    return status;
}
