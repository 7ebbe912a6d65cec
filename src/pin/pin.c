/* A public pin, and its check. */
#include "pin/pin.h"

#include "context/outline.h"
#include "plan/estimates.h"
#include "json/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

plankey_status pk_in_pin(const char *name, plankey_status status) {
    char prefix[300];
    if (status != PLANKEY_OK) {
        (void)snprintf(prefix, sizeof prefix, "the pin %s", name);
        pk_error_prefix(prefix);
    }
    return status;
}

/* It is read back from its text, so that the first run has the very pin that later ones get. */
plankey_status plankey_pin_new(const plankey_plan *plan, plankey_context *context,
                               const plankey_key *key, plankey_pin **out) {
    pk_buffer file = {0};
    *out = NULL;
    plankey_status status = pk_pin_print(&file, plan, context, key);
    if (status == PLANKEY_OK) {
        status = pk_pin_of_file(&file, out);
    }
    pk_buffer_free(&file);
    return status;
}

plankey_status plankey_pin_read(const char *path, plankey_pin **out) {
    struct stat info;
    pk_buffer file = {0};
    *out = NULL;
    /* A link that leads nowhere is an error, since a new pin must not take the place of a lost one.
     */
    if (strcmp(path, "-") != 0 && lstat(path, &info) != 0 && errno == ENOENT) {
        return pk_fail(PLANKEY_MISS, "the pin %.300s does not exist", path);
    }
    plankey_status status = pk_file_contents(path, &file);
    if (status == PLANKEY_OK) {
        status = pk_pin_of_file(&file, out);
    }
    pk_buffer_free(&file);
    return pk_in_pin(path, status);
}

plankey_status plankey_pin_write(const plankey_pin *pin, const char *path,
                                 const plankey_pin *replacing) {
    return pk_pin_publish(path, pk_buffer_span(&pin->file),
                          replacing ? pk_buffer_span(&replacing->file) : (pk_span){0});
}

void plankey_pin_free(plankey_pin *pin) {
    if (pin) {
        pk_pin_release(pin);
        free(pin);
    }
}

const plankey_plan *plankey_pin_plan(const plankey_pin *pin) {
    return pin->plan;
}

const plankey_context *plankey_pin_context(const plankey_pin *pin) {
    return pin->context;
}

/* A budget that the plan does not mention counts as wholly used. */
static plankey_status check_unmentioned(const plankey_pin *pin, const plankey_context *today) {
    const char *name = NULL;
    for (size_t i = 0; (name = plankey_context_budget_name(pin->context, i)); i++) {
        int64_t had = plankey_context_budget(pin->context, name);
        int64_t has = plankey_context_budget(today, name);
        if (has < had && pk_amounts_find(pk_plan_usage(pin->plan), pk_span_of(name)) < 0) {
            return pk_fail_at(PLANKEY_UNFIT, PK_FIELD(PK_FIELD(NULL, "budgets"), name),
                              "the plan was made for %" PRId64 " bytes and does not say how many "
                              "of them it uses, and the budget is %" PRId64,
                              had, has < 0 ? 0 : has);
        }
    }
    return PLANKEY_OK;
}

/* Tables are left out, since the check has found them equal but for their order. */
static plankey_status find_drift(const plankey_pin *pin, const plankey_context *context,
                                 plankey_diff **out) {
    plankey_context *then = NULL;
    plankey_context *today = NULL;
    plankey_status status = pk_context_settings(pin->context, &then);
    if (status == PLANKEY_OK) {
        status = pk_context_settings(context, &today);
    }
    if (status == PLANKEY_OK) {
        status = plankey_diff_contexts(then, today, out);
    }
    plankey_context_free(then);
    plankey_context_free(today);
    return status;
}

plankey_status plankey_pin_check(const plankey_pin *pin, plankey_context *context,
                                 plankey_diff **drift) {
    plankey_key key;
    if (drift) {
        *drift = NULL;
    }
    PK_TRY(plankey_context_key(context, &key));
    PK_TRY(plankey_plan_check(pin->plan, context));
    PK_TRY(pk_plan_check_estimates(pin->plan, context));
    PK_TRY(check_unmentioned(pin, context));
    return drift ? find_drift(pin, context, drift) : PLANKEY_OK;
}
