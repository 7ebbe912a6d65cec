#include "cache/conditions.h"

#include "base/text.h"
#include "cache/call.h"
#include "key/hash.h"

#include <stdio.h>

enum { NAMED = 3 };

/* What a caller knows of one name. */
typedef struct answer {
    plankey_key digest;
    bool unknown;
} answer;

void pk_conditions_free(plankey_conditions *conditions) {
    pk_names_free(&conditions->names);
    pk_buffer_free(&conditions->digests);
    pk_secrets_free(&conditions->secrets);
}

static const answer *find(const plankey_conditions *conditions, pk_span name) {
    size_t index = pk_names_find(&conditions->names, name);
    return index < PK_LENGTH(&conditions->digests, answer)
               ? &PK_ITEMS(&conditions->digests, const answer)[index]
               : NULL;
}

static plankey_status append(plankey_conditions *conditions, pk_span name, const answer *given) {
    PK_TRY(pk_names_add(&conditions->names, name));
    pk_buffer_append(&conditions->digests, given, sizeof *given);
    return pk_buffer_status(&conditions->digests);
}

static plankey_status add(plankey_conditions *conditions, pk_span name, const plankey_key *digest) {
    if (!name.size || !digest) {
        return pk_invalid(NULL, "a condition needs a name and a digest");
    }
    const answer *earlier = find(conditions, name);
    if (earlier) {
        return pk_same_key(&earlier->digest, digest)
                   ? PLANKEY_OK
                   : pk_fail(PLANKEY_UNFIT, "%.*s changed during planning", PK_SPAN_ARGS(name));
    }
    size_t count = pk_names_count(&conditions->names) + 1;
    if (count == 1) {
        pk_secrets_add_environment(&conditions->secrets);
    }
    PK_TRY(pk_buffer_status(&conditions->secrets.text));
    if (pk_secrets_learn(&conditions->secrets, name) ||
        pk_secrets_occur(&conditions->secrets, name)) {
        return pk_fail(PLANKEY_UNFIT, "planning read something whose name holds a credential, "
                                      "which must not be stored");
    }
    if (conditions->names.text.size + name.size + 1 + (count * PLANKEY_KEY_SIZE) >
        PLANKEY_MAX_CONDITIONS) {
        return pk_fail(PLANKEY_UNFIT, "planning depends on too much: its conditions are over %s",
                       pk_format_size(PLANKEY_MAX_CONDITIONS).text);
    }
    return append(conditions, name, &(answer){*digest, false});
}

plankey_status plankey_conditions_add(plankey_conditions *conditions, const char *name,
                                      const plankey_key *digest) {
    PK_NEED(conditions);
    /* A failure sticks, so that a callback which ignores it stores nothing without the condition.
     */
    if (conditions->status == PLANKEY_OK) {
        conditions->status = add(conditions, pk_span_of(name), digest);
    }
    return conditions->status;
}

bool pk_conditions_next(pk_span *encoded, pk_span *name, plankey_key *digest) {
    const char *end = encoded->size ? memchr(encoded->data, 0, encoded->size) : NULL;
    size_t size = end ? (size_t)(end - encoded->data) : 0;
    size_t taken = size + 1 + PLANKEY_KEY_SIZE;
    if (!size || taken > encoded->size) {
        return false;
    }
    *name = (pk_span){encoded->data, size};
    memcpy(digest->bytes, end + 1, PLANKEY_KEY_SIZE);
    *encoded = (pk_span){encoded->data + taken, encoded->size - taken};
    return true;
}

bool pk_conditions_whole(pk_span encoded) {
    pk_span name;
    plankey_key digest;
    while (pk_conditions_next(&encoded, &name, &digest)) {
    }
    return encoded.size == 0;
}

plankey_status pk_conditions_record(plankey_record_fn record, void *user, pk_secrets secrets,
                                    pk_buffer *encoded) {
    plankey_conditions recorded = {.secrets = secrets};
    if (!record) {
        pk_conditions_free(&recorded);
        return PLANKEY_OK;
    }
    plankey_error_set(PLANKEY_FAILED, "the caller could not record its conditions");
    plankey_status status = pk_callback_status(record(user, &recorded));
    status = status == PLANKEY_OK ? recorded.status : status;
    for (size_t i = 0; status == PLANKEY_OK && i < pk_names_count(&recorded.names); i++) {
        pk_span name = pk_names_get(&recorded.names, i);
        pk_buffer_append(encoded, name.data, name.size + 1);
        pk_buffer_append(encoded, &PK_ITEMS(&recorded.digests, answer)[i].digest, PLANKEY_KEY_SIZE);
    }
    pk_conditions_free(&recorded);
    return status == PLANKEY_OK ? pk_buffer_status(encoded) : status;
}

plankey_status pk_conditions_learn(plankey_conditions *known, pk_span encoded) {
    pk_span name;
    answer given = {0};
    while (pk_conditions_next(&encoded, &name, &given.digest)) {
        PK_TRY(find(known, name) ? PLANKEY_OK : append(known, name, &given));
    }
    return PLANKEY_OK;
}

static plankey_status ask(const plankey_call_options *options, plankey_conditions *known,
                          pk_span name, answer *out) {
    const answer *earlier = find(known, name);
    *out = earlier ? *earlier : (answer){.unknown = true};
    if (earlier || !options->condition) {
        return PLANKEY_OK;
    }
    plankey_error_set(PLANKEY_FAILED, "the caller could not work out a condition");
    plankey_status status = options->condition(options->user, name.data, &out->digest);
    out->unknown = status == PLANKEY_MISS;
    if (status == PLANKEY_UNFIT) {
        memset(&out->digest, 0xff, sizeof out->digest); /* which nothing is known to hash to */
    } else if (!out->unknown) {
        PK_TRY(pk_callback_status(status));
    }
    return append(known, name, out);
}

static void note_name(pk_difference *out, pk_span name) {
    if (out->count++ < NAMED) {
        size_t size = strlen(out->names);
        (void)snprintf(out->names + size, sizeof out->names - size, "%s%.*s", size ? ", " : "",
                       PK_SPAN_ARGS(name));
    }
}

plankey_status pk_conditions_compare(pk_span stored, const plankey_call_options *options,
                                     plankey_conditions *known, pk_difference *out) {
    pk_span name;
    plankey_key digest;
    pk_sha256 hash;
    plankey_status status = PLANKEY_OK;
    *out = (pk_difference){0};
    if (!stored.size) {
        return PLANKEY_OK;
    }
    pk_sha256_begin(&hash);
    while (status == PLANKEY_OK && pk_conditions_next(&stored, &name, &digest)) {
        answer own;
        status = ask(options, known, name, &own);
        if (!own.unknown && !pk_same_key(&own.digest, &digest)) {
            digest = own.digest;
            note_name(out, name);
        }
        pk_sha256_add(&hash, name.data, name.size + 1);
        pk_sha256_add(&hash, digest.bytes, sizeof digest.bytes);
    }
    if (out->count > NAMED) {
        size_t size = strlen(out->names);
        (void)snprintf(out->names + size, sizeof out->names - size, " and %zu more",
                       out->count - NAMED);
    }
    plankey_status hashed = pk_sha256_finish(&hash, out->own.bytes);
    return status == PLANKEY_OK ? hashed : status;
}
