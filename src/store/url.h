/* Stores' URLs: scheme://[user[:password]@][host[:port]][/path][?name=value&...]
 *
 * A malformed URL may hold a password anywhere, so no error here quotes any of it. */
#ifndef PK_STORE_URL_H
#define PK_STORE_URL_H

#include "base/buffer.h"

/* The parts point into the text, and are still percent-encoded. An absent part is empty. */
typedef struct pk_url {
    pk_span scheme;
    pk_span user;
    pk_span password;
    pk_span host;  /* an IPv6 address without its brackets */
    uint16_t port; /* 0 if absent */
    pk_span path;  /* with its leading slash */
    pk_span query;
} pk_url;

/* What comes before "://", or an empty span if `text` is not a URL. */
pk_span pk_url_scheme(const char *text);

/* Compares without regard to case. `name` is in lower case. */
bool pk_url_has_scheme(const char *text, const char *name);

plankey_status pk_url_parse(const char *text, pk_url *out);

/* Takes the next name=value off the front of `query`; false when there is none. */
bool pk_url_next_option(pk_span *query, pk_span *name, pk_span *value);

/* Appends a part of a parsed URL with its %XX escapes decoded. The result holds no NUL. */
void pk_url_decode(pk_buffer *out, pk_span part);

/* Appends any URL, well formed or not, without its credentials. Where it cannot tell what is
 * secret, it writes "***". A path is appended as it is. */
void pk_url_redact(pk_buffer *out, const char *url);

#endif
