#include "cache/call.h"

#include "base/error.h"
#include "base/text.h"

plankey_status pk_call_init(pk_call *call, const plankey_call_options *options) {
    *call = (pk_call){0};
    PK_TRY(pk_sized_copy(&call->options, sizeof call->options, options, "plankey_call_options"));
    pk_span label = pk_span_of(call->options.label);
    if (label.size > PK_MAX_LABEL || pk_utf8_valid_prefix(label) < label.size) {
        return pk_invalid(PK_FIELD(NULL, "label"), "must be UTF-8 of at most %d bytes",
                          PK_MAX_LABEL);
    }
    return PLANKEY_OK;
}

plankey_status pk_call_judge(const pk_call *call, pk_span payload, const pk_entry *stored) {
    if (call->check) {
        PK_TRY(call->check(call->self, payload, stored));
    }
    if (!call->options.accept) {
        return PLANKEY_OK;
    }
    plankey_error_set(PLANKEY_UNFIT, "the caller did not accept it");
    return pk_callback_status(
        call->options.accept(call->options.user, (const uint8_t *)payload.data, payload.size));
}

plankey_status pk_call_record(const pk_call *call, pk_buffer *encoded) {
    bool has_secrets = call->secrets && call->options.record;
    return pk_conditions_record(call->options.record, call->options.user,
                                has_secrets ? call->secrets(call->self) : (pk_secrets){0}, encoded);
}
