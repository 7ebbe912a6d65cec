#include "store/redis/settings.h"

#include "base/error.h"
#include "base/units.h"
#include "store/url.h"

#include <stdlib.h>
#include <sys/un.h>

enum { DEFAULT_PORT = 6379, DEFAULT_LEASE_MS = 10000 };

static plankey_status decode(pk_span part, char **out) {
    pk_buffer text = {0};
    pk_url_decode(&text, part);
    if (!pk_buffer_append(&text, "", 1)) {
        pk_buffer_free(&text);
        return pk_no_memory();
    }
    *out = (char *)text.data;
    return PLANKEY_OK;
}

static plankey_status read_address(const pk_url *url, bool local, pk_redis_settings *out) {
    if (local) {
        if (url->host.size || url->port || url->path.size < 2) {
            return pk_invalid(NULL, "name a socket as redis+unix:///path/to/socket");
        }
        PK_TRY(decode(url->path, &out->socket_path));
        size_t longest = sizeof((struct sockaddr_un){0}).sun_path - 1;
        if (strlen(out->socket_path) > longest) {
            return pk_invalid(NULL, "a socket's path has at most %zu bytes", longest);
        }
        return PLANKEY_OK;
    }
    if (!url->host.size) {
        return pk_invalid(NULL, "the URL names no host");
    }
    out->port = url->port ? url->port : DEFAULT_PORT;
    if (url->path.size > 1) {
        PK_TRY(decode((pk_span){url->path.data + 1, url->path.size - 1}, &out->database));
    }
    return decode(url->host, &out->host);
}

/* As for redis-cli, a lone word before the '@' is a password. */
static plankey_status read_credentials(const pk_url *url, pk_redis_settings *out) {
    if (url->password.data && url->user.size) {
        PK_TRY(decode(url->user, &out->user));
        return decode(url->password, &out->password);
    }
    pk_span password = url->password.data ? url->password : url->user;
    return password.size ? decode(password, &out->password) : PLANKEY_OK;
}

typedef struct option {
    const char *name;
    char **value;
} option;

static plankey_status read_options(pk_span query, const option *options, size_t count) {
    pk_span name;
    pk_span value;
    while (pk_url_next_option(&query, &name, &value)) {
        size_t i = 0;
        while (i < count && !pk_span_equal(name, pk_span_of(options[i].name))) {
            i++;
        }
        if (i == count) {
            return pk_invalid(NULL, "unknown option; there are db, prefix, ttl and lease, and for "
                                    "rediss:// also ca, cert and key");
        }
        if (*options[i].value) {
            return pk_invalid(NULL, "%s is given twice", options[i].name);
        }
        if (!value.data) {
            return pk_invalid(NULL, "%s needs a value", options[i].name);
        }
        PK_TRY(decode(value, options[i].value));
    }
    return PLANKEY_OK;
}

static plankey_status read_duration(const char *name, const char *text,
                                    plankey_status (*parse)(const char *, const char *, double *),
                                    uint64_t *milliseconds) {
    double seconds = 0;
    if (!text) {
        return PLANKEY_OK;
    }
    PK_TRY(parse(name, text, &seconds));
    if (seconds < 0.1 || seconds > 3650 * 86400.0) {
        return pk_invalid(NULL, "%s must be a time from 100ms to 3650d, such as 30s or 7d", name);
    }
    *milliseconds = (uint64_t)(seconds * 1000);
    return PLANKEY_OK;
}

static plankey_status read_query(pk_span query, pk_redis_settings *out) {
    char *ttl = NULL;
    char *lease = NULL;
    const option options[] = {{"db", &out->database}, {"prefix", &out->prefix},
                              {"ttl", &ttl},          {"lease", &lease},
                              {"ca", &out->ca_file},  {"cert", &out->cert_file},
                              {"key", &out->key_file}};
    plankey_status status = read_options(query, options, PK_COUNT(options));
    if (status == PLANKEY_OK) {
        status = read_duration("ttl", ttl, pk_parse_age, &out->ttl_ms);
    }
    if (status == PLANKEY_OK) {
        status = read_duration("lease", lease, pk_parse_seconds, &out->lease_ms);
    }
    free(ttl);
    free(lease);
    return status;
}

static bool is_database(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 10 && !text[digits] && (digits == 1 || text[0] != '0');
}

plankey_status pk_redis_settings_parse(const char *url, pk_redis_settings *out) {
    pk_url parts;
    *out =
        (pk_redis_settings){.lease_ms = DEFAULT_LEASE_MS, .tls = pk_url_has_scheme(url, "rediss")};
    PK_TRY(pk_url_parse(url, &parts));
    PK_TRY(read_address(&parts, !out->tls && !pk_url_has_scheme(url, "redis"), out));
    PK_TRY(read_credentials(&parts, out));
    PK_TRY(read_query(parts.query, out));
    if (out->database && !is_database(out->database)) {
        return pk_invalid(NULL, "the database must be a number; for a key prefix use ?prefix=");
    }
    if (!out->tls && (out->ca_file || out->cert_file || out->key_file)) {
        return pk_invalid(NULL, "ca, cert and key need TLS: use rediss://");
    }
    if (out->key_file && !out->cert_file) {
        return pk_invalid(NULL, "key needs cert");
    }
    return PLANKEY_OK;
}

void pk_redis_settings_free(pk_redis_settings *settings) {
    char *const texts[] = {settings->host,     settings->socket_path, settings->user,
                           settings->password, settings->database,    settings->prefix,
                           settings->ca_file,  settings->cert_file,   settings->key_file};
    for (size_t i = 0; i < PK_COUNT(texts); i++) {
        free(texts[i]);
    }
}
