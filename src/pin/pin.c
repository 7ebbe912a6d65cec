#include "pin/pin.h"

#include <stdio.h>
#include <stdlib.h>

void pk_pin_release(plankey_pin *pin) {
    plankey_plan_free(pin->plan);
    plankey_context_free(pin->context);
    pk_buffer_free(&pin->times);
    pk_buffer_free(&pin->file);
}

void plankey_pin_free(plankey_pin *pin) {
    if (pin) {
        pk_pin_release(pin);
        free(pin);
    }
}

plankey_status pk_in_pin(const char *name, plankey_status status) {
    char prefix[300];
    if (status != PLANKEY_OK) {
        (void)snprintf(prefix, sizeof prefix, "the pin %s", name);
        pk_error_prefix(prefix);
    }
    return status;
}

const plankey_plan *plankey_pin_plan(const plankey_pin *pin) {
    return pin ? pin->plan : NULL;
}

const plankey_context *plankey_pin_context(const plankey_pin *pin) {
    return pin ? pin->context : NULL;
}
