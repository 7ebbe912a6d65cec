/* What a Redis URL says. */
#ifndef PK_STORE_REDIS_SETTINGS_H
#define PK_STORE_REDIS_SETTINGS_H

#include "base/buffer.h"

/* Each text is NULL if the URL lacks it. */
typedef struct pk_redis_settings {
    char *host; /* either this or `socket_path` */
    uint16_t port;
    char *socket_path;
    char *user;
    char *password;
    char *database; /* in digits */
    char *prefix;
    uint64_t ttl_ms; /* 0 for none */
    uint64_t lease_ms;

    bool tls;
    char *ca_file;
    char *cert_file;
    char *key_file;
} pk_redis_settings;

/* Free `out` whatever the status. */
plankey_status pk_redis_settings_parse(const char *url, pk_redis_settings *out);
void pk_redis_settings_free(pk_redis_settings *settings);

#endif
