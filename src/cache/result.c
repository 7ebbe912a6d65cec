#include "cache/result.h"

#include "cache/cache.h"

#include <stdlib.h>

void plankey_result_free(plankey_result *result) {
    if (result) {
        plankey_bytes_free(result->bytes);
        plankey_bytes_free(result->fresh);
        free(result);
    }
}

const uint8_t *plankey_result_data(const plankey_result *result) {
    return result ? plankey_bytes_data(result->bytes) : NULL;
}

size_t plankey_result_size(const plankey_result *result) {
    return result ? plankey_bytes_size(result->bytes) : 0;
}

const plankey_key *plankey_result_key(const plankey_result *result) {
    return result ? &result->key : NULL;
}

const char *plankey_outcome_name(plankey_outcome outcome) {
    static const char *const names[] = {"hit", "stored", "found",  "uncached",
                                        "pin", "agrees", "differs"};
    return (size_t)outcome < PK_COUNT(names) ? names[outcome] : "unknown";
}

plankey_outcome plankey_result_outcome(const plankey_result *result) {
    return result ? result->outcome : PLANKEY_UNCACHED;
}

double plankey_result_seconds(const plankey_result *result) {
    return result ? result->seconds : 0;
}

plankey_status plankey_result_status(const plankey_result *result) {
    return result ? result->status : PLANKEY_INVALID;
}

const char *plankey_result_reason(const plankey_result *result) {
    return result ? result->reason : "";
}

plankey_status pk_result_set_reason(plankey_result **result, const char *reason) {
    size_t size = strlen(reason) + 1;
    plankey_result *moved = realloc(*result, sizeof **result + size);
    if (!moved) {
        return pk_no_memory();
    }
    memcpy(moved->reason, reason, size);
    *result = moved;
    return PLANKEY_OK;
}

/* Quoted for a shell, if it needs that. */
static void add_word(pk_buffer *out, const char *word) {
    const char *quote = strpbrk(word, " !\"#$&'()*;<>?[\\]`{|}") ? "'" : "";
    pk_buffer_puts(out, quote);
    for (; *word; word++) {
        pk_buffer_append(out, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    }
    pk_buffer_puts(out, quote);
}

plankey_status pk_result_set_verdict(plankey_result **result, const plankey_cache *cache,
                                     const plankey_result *served, bool agrees, pk_buffer *reason) {
    plankey_result *self = *result;
    char hex[PLANKEY_HEX_SIZE];
    plankey_key_to_hex(&served->key, hex);
    self->status = self->status == PLANKEY_UNFIT ? PLANKEY_UNFIT : PLANKEY_OK;
    if (self->status == PLANKEY_UNFIT) {
        pk_buffer_printf(reason, "%sthe fresh one cannot be stored: %s", reason->size ? "; " : "",
                         self->reason);
    } else if (!agrees) {
        pk_buffer_printf(reason, "; `plankey rm %.12s%s", hex,
                         cache->is_default ? "" : " --cache ");
        add_word(reason, cache->is_default ? "" : plankey_cache_location(cache));
        pk_buffer_puts(reason, "` removes the stored one");
    }
    if (self->fresh) {
        plankey_bytes_free(self->bytes);
        self->bytes = self->fresh;
        self->fresh = NULL;
    }
    self->outcome = agrees ? PLANKEY_AGREES : PLANKEY_DIFFERS;
    const char *text = pk_buffer_string(reason);
    PK_TRY(pk_buffer_status(reason));
    return pk_result_set_reason(result, text);
}
