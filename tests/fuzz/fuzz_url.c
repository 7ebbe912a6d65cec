/* URLs: parsing, and that redaction hides a password whatever it holds. Nothing here connects. */
#include "base/secrets.h"
#include "store/redis/settings.h"
#include "store/url.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_part(pk_span part) {
    pk_buffer decoded = {0};
    pk_url_decode(&decoded, part);
    if (decoded.size > part.size || strlen(pk_buffer_string(&decoded)) != decoded.size) {
        abort();
    }
    pk_buffer_free(&decoded);
}

static void parse(const char *text) {
    pk_url url;
    pk_span name;
    pk_span value;
#ifdef PK_HAVE_REDIS
    pk_redis_settings settings;
    if (pk_redis_settings_parse(text, &settings) == PLANKEY_OK &&
        !settings.host == !settings.socket_path) {
        abort();
    }
    pk_redis_settings_free(&settings);
#endif
    if (pk_url_parse(text, &url) == PLANKEY_OK) {
        check_part(url.user);
        check_part(url.password);
        check_part(url.path);
        while (pk_url_next_option(&url.query, &name, &value)) {
            check_part(value);
        }
    }
}

/* With `text` as a secret between `before` and `after`, the result is one of a few constants. */
static void check_hidden(const char *before, const char *text, const char *after) {
    static const char *const allowed[] = {"redis://host", "redis://***", "redis://***@host",
                                          "redis://host?password=***"};
    pk_buffer url = {0};
    pk_buffer shown = {0};
    bool hidden = false;
    pk_buffer_printf(&url, "%s%s%s", before, text, after);
    pk_url_redact(&shown, pk_buffer_string(&url));
    for (size_t i = 0; i < PK_COUNT(allowed); i++) {
        hidden |= strcmp(pk_buffer_string(&shown), allowed[i]) == 0;
    }
    if (!hidden) {
        abort();
    }
    pk_buffer_free(&url);
    pk_buffer_free(&shown);
}

/* Text changes exactly when a secret is found in it. */
static void check_masks(const char *text) {
    char message[64];
    pk_buffer masked = {0};
    pk_secrets secrets = {0};
    (void)snprintf(message, sizeof message, "%s", text);
    pk_mask_message(message, sizeof message);
    pk_mask_output(pk_span_of(text), &masked);
    pk_buffer_clear(&masked);
    bool found = pk_secrets_learn(&secrets, pk_span_of(text));
    pk_secrets_mask(&secrets, pk_span_of(text), &masked);
    if (found == pk_span_equal(pk_span_of(text), pk_buffer_span(&masked))) {
        abort();
    }
    pk_secrets_free(&secrets);
    pk_buffer_free(&masked);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pk_buffer input = {0};
    pk_buffer shown = {0};
    pk_buffer_append(&input, data, size);
    const char *text = pk_buffer_string(&input);
    parse(text);
    check_masks(text);
    pk_url_redact(&shown, text);
    check_hidden("redis://user:", text, "@host");
    check_hidden("redis://host?password=", text, "");
    pk_buffer_free(&shown);
    pk_buffer_free(&input);
    return 0;
}
