#include "store/url.h"

#include "base/error.h"
#include "base/text.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

enum { LONGEST_URL = 8192 };

static pk_span between(const char *start, const char *end) {
    return (pk_span){start, (size_t)(end - start)};
}

/* Cuts `text` at its first `mark`, and returns what followed; NULL data if there was none. */
static pk_span cut(pk_span *text, char mark) {
    const char *found = text->size ? memchr(text->data, mark, text->size) : NULL;
    if (!found) {
        return (pk_span){NULL, 0};
    }
    pk_span rest = between(found + 1, text->data + text->size);
    *text = between(text->data, found);
    return rest;
}

static bool consists_of(pk_span text, const char *characters) {
    for (size_t i = 0; i < text.size; i++) {
        if (!strchr(characters, text.data[i])) {
            return false;
        }
    }
    return true;
}

pk_span pk_url_scheme(const char *text) {
    size_t size = strspn(text, LETTERS) ? strspn(text, LETTERS DIGITS "+-._") : 0;
    return (pk_span){text, strncmp(text + size, "://", 3) == 0 ? size : 0};
}

bool pk_url_has_scheme(const char *text, const char *name) {
    pk_span scheme = pk_url_scheme(text);
    for (size_t i = 0; i < scheme.size; i++) {
        /* Not strncasecmp, which depends on the locale. */
        int c = (unsigned char)scheme.data[i];
        if ((c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != name[i]) {
            return false;
        }
    }
    return scheme.size > 0 && name[scheme.size] == '\0';
}

static plankey_status check_characters(const char *text) {
    for (const char *at = text; *at; at++) {
        uint8_t escaped = 0;
        if (at - text >= LONGEST_URL) {
            return pk_invalid(NULL, "the URL is longer than %d bytes", LONGEST_URL);
        }
        if ((unsigned char)*at < ' ' || *at == 0x7f) {
            return pk_invalid(NULL, "the URL holds a control character, such as a line break");
        }
        if (*at == '#') {
            return pk_invalid(NULL, "write '#' in a URL as %%23");
        }
        if (*at == '%' && !(at[1] && at[2] && pk_hex_decode(at + 1, 1, &escaped) && escaped)) {
            return pk_invalid(NULL, "the URL has a bad escape; write '%%' itself as %%25");
        }
    }
    return PLANKEY_OK;
}

/* 0 unless `digits` is a number from 1 to 65535. */
static uint16_t read_port(pk_span digits) {
    unsigned port = 0;
    if (digits.size > 5 || !consists_of(digits, DIGITS)) {
        return 0;
    }
    for (size_t i = 0; i < digits.size; i++) {
        port = (port * 10) + (unsigned)(digits.data[i] - '0');
    }
    return port <= UINT16_MAX ? (uint16_t)port : 0;
}

/* Returns what is wrong with host[:port], or NULL. */
static const char *read_address(pk_span address, pk_url *out) {
    pk_span port = {NULL, 0};
    out->host = address;
    if (address.size && address.data[0] == '[') {
        out->host = (pk_span){address.data + 1, address.size - 1};
        pk_span after = cut(&out->host, ']');
        port = cut(&after, ':');
        if (!after.data || after.size || !out->host.size ||
            !consists_of(out->host, DIGITS "abcdefABCDEF:.")) {
            return "the URL's IPv6 address is malformed";
        }
    } else {
        port = cut(&out->host, ':');
        if (!consists_of(out->host, LETTERS DIGITS "-._")) {
            return "the URL's host name has a character other than a letter, a digit or -._";
        }
    }
    out->port = read_port(port);
    return port.data && !out->port ? "the URL's port is not a number from 1 to 65535" : NULL;
}

plankey_status pk_url_parse(const char *text, pk_url *out) {
    *out = (pk_url){.scheme = pk_url_scheme(text)};
    if (!out->scheme.size) {
        return pk_invalid(NULL, "a URL starts with a scheme and \"://\"");
    }
    PK_TRY(check_characters(text));

    const char *start = text + out->scheme.size + 3;
    const char *path = start + strcspn(start, "/?");
    const char *at = strrchr(start, '@');
    if (at && at > path) {
        /* A wrong guess would send part of the password to a name server. */
        return pk_invalid(NULL, "the URL is ambiguous: in a password write '/' as %%2F and '?' as "
                                "%%3F, and after the host write '@' as %%40");
    }
    if (at) {
        out->user = between(start, at);
        out->password = cut(&out->user, ':');
        start = at + 1;
    }
    out->path = pk_span_of(path);
    out->query = cut(&out->path, '?');
    const char *fault = read_address(between(start, path), out);
    return fault ? pk_invalid(NULL, "%s", fault) : PLANKEY_OK;
}

bool pk_url_next_option(pk_span *query, pk_span *name, pk_span *value) {
    while (query->size) {
        *name = *query;
        *query = cut(name, '&');
        if (name->size) {
            *value = cut(name, '=');
            return true;
        }
    }
    return false;
}

void pk_url_decode(pk_buffer *out, pk_span part) {
    for (size_t i = 0; i < part.size; i++) {
        uint8_t byte = (uint8_t)part.data[i];
        if (byte == '%' && i + 2 < part.size && pk_hex_decode(part.data + i + 1, 1, &byte)) {
            i += 2;
        }
        pk_buffer_append(out, &byte, 1);
    }
}

static bool is_public_option(pk_span name) {
    static const char *const names[] = {"ca", "cert", "db", "prefix", "ttl"};
    for (size_t i = 0; i < PK_COUNT(names); i++) {
        if (pk_span_equal(name, pk_span_of(names[i]))) {
            return true;
        }
    }
    return false;
}

/* Stops at the first option that may be secret, since an '&' after it may be part of its value. */
static void redact_query(pk_buffer *out, pk_span query) {
    pk_span name;
    pk_span value;
    for (const char *mark = "?"; pk_url_next_option(&query, &name, &value); mark = "&") {
        pk_buffer_puts(out, mark);
        if (value.data) {
            pk_buffer_append(out, name.data, name.size + 1);
        }
        if (!value.data || !is_public_option(name)) {
            pk_buffer_puts(out, "***");
            return;
        }
        pk_buffer_append(out, value.data, value.size);
    }
}

/* `text` starts at the host. */
static void redact_from_host(pk_buffer *out, const char *text) {
    pk_url parsed;
    pk_span address = {text, strcspn(text, "/?#")};
    if (read_address(address, &parsed)) {
        /* Such as "user:password" with the host forgotten. */
        pk_buffer_puts(out, "***");
        return;
    }
    pk_span rest = {text, strcspn(text, "#")};
    pk_span query = cut(&rest, '?');
    pk_buffer_append(out, rest.data, rest.size);
    redact_query(out, query);
}

void pk_url_redact(pk_buffer *out, const char *url) {
    size_t scheme = pk_url_scheme(url).size;
    if (!scheme && url[strcspn(url, ":/")] != ':') {
        pk_buffer_puts(out, url);
        return;
    }
    const char *start = scheme ? url + scheme + 3 : url;
    const char *at = strrchr(start, '@');
    pk_buffer_append(out, url, (size_t)(start - url));
    if (at && at > start + strcspn(start, "?#")) {
        /* The secret may lie on either side of the '@'. */
        pk_buffer_puts(out, "***");
        return;
    }
    if (at && at > start + strcspn(start, "/")) {
        pk_buffer_puts(out, "***@");
    }
    redact_from_host(out, at ? at + 1 : start);
}
