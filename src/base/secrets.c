#include "base/secrets.h"

#include "base/credentials.h"

#include <unistd.h>

#define MASK "***"

/* These keep the time in proportion to the text. */
enum { MOST_KNOWN = 256, LONGEST_URL = 4096, LONGEST_NAME = 128 };

typedef struct place {
    size_t start;
    size_t size;
} place;

static bool is_one_of(char c, const char *characters) {
    return c && strchr(characters, c);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_alphanumeric(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool starts_with(const char *at, const char *end, const char *start) {
    return (size_t)(end - at) >= strlen(start) && memcmp(at, start, strlen(start)) == 0;
}

static pk_span between(const char *start, const char *end) {
    return (pk_span){start, (size_t)(end - start)};
}

/* The first control character or one of `stops`, or else `end`. */
static const char *skip_to(const char *at, const char *end, const char *stops) {
    while (at < end && (uint8_t)*at >= ' ' && !is_one_of(*at, stops)) {
        at++;
    }
    return at;
}

static const char *last_at_sign(const char *start, const char *end) {
    return memrchr(start, '@', (size_t)(end - start));
}

/* A search through a text. Each function below looks at one place in it, and gives the secret that
 * starts or ends there, or an empty span. */
typedef struct search {
    const char *start; /* of what has not been passed on yet */
    const char *end;
    bool message;
} search;

static pk_span name_before(const search *self, const char *end) {
    const char *start = end;
    while (start > self->start && end - start < LONGEST_NAME &&
           (is_alphanumeric(start[-1]) || is_one_of(start[-1], "_-+"))) {
        start--;
    }
    return between(start, end);
}

static bool is_port(const char *at, const char *end) {
    const char *start = at;
    while (at < end && is_digit(*at)) {
        at++;
    }
    return at > start && (at == end || !is_alphanumeric(*at));
}

/* With these schemes, a lone word before the '@' is a password or token. With others it is a user.
 */
static bool takes_lone_password(pk_span scheme) {
    return memmem(scheme.data, scheme.size, "redis", 5) ||
           memmem(scheme.data, scheme.size, "unix", 4) ||
           memmem(scheme.data, scheme.size, "http", 4);
}

/* `colon` ends the scheme. People leave '/' and '@' in passwords, and path libraries drop a slash.
 */
static pk_span url_password(const search *self, const char *colon) {
    const char *limit = colon + pk_smaller((size_t)(self->end - colon), LONGEST_URL);
    const char *user = colon + (starts_with(colon, limit, "://") ? 3 : 2);
    const char *path = skip_to(user, limit, " \"/?");
    const char *at = last_at_sign(user, path);
    const char *password = memchr(user, ':', (size_t)((at ? at : path) - user));
    if (!password) {
        return between(user, at && takes_lone_password(name_before(self, colon)) ? at : user);
    }
    const char *end = skip_to(++password, limit, " \"");
    if (starts_with(password, end, MASK "@") ||
        (!at && (*user == '[' || end == password || is_port(password, path)))) {
        return between(user, user);
    }
    if (self->message) {
        /* It may have spaces too, or have been cut before its end. */
        const char *next_url = memmem(end, (size_t)(limit - end), "://", 3);
        at = last_at_sign(password, next_url ? next_url : limit);
        return between(password, at ? at : end);
    }
    at = last_at_sign(password, end);
    return between(password, at ? at : password);
}

/* As in "user:password@host", with the scheme forgotten. */
static pk_span bare_password(const search *self, const char *at) {
    const char *password = at;
    for (const char *back = at; back > self->start && at - back < LONGEST_NAME; back--) {
        if (back[-1] == ' ') {
            break;
        }
        password = back[-1] == ':' ? back : password;
    }
    const char *limit = at + pk_smaller((size_t)(self->end - at), LONGEST_NAME);
    bool is_url = starts_with(password, at, "//");
    return between(password,
                   password == at || is_url ? password : last_at_sign(at, skip_to(at, limit, " ")));
}

static pk_marking marking_in_query(const search *self, pk_span name) {
    static const char *const endings[] = {"sig", "ignature", "key"};
    bool in_query = name.data > self->start && is_one_of(name.data[-1], "?&");
    for (size_t i = 0; in_query && i < PK_COUNT(endings); i++) {
        const char *end = name.data + name.size;
        if (starts_with(end - pk_smaller(strlen(endings[i]), name.size), end, endings[i])) {
            return PK_MAYBE_SECRET;
        }
    }
    return PK_UNMARKED;
}

/* `sign` is the '=', ':' or space of `name = x`, `"name": "x"`, `name: x` or `--name x`. Our own
 * messages have the third form, with a cause for x. */
static pk_span assigned_value(const search *self, const char *sign) {
    const char *name_end = sign;
    while (*sign == '=' && name_end > self->start && name_end[-1] == ' ') {
        name_end--;
    }
    bool quoted_name = name_end > self->start && is_one_of(name_end[-1], "\"'");
    pk_span name = name_before(self, name_end - quoted_name);
    const char *value = sign + 1;
    if (!name.size || (*sign == ' ' && !starts_with(name.data, sign, "--")) ||
        (*sign == ':' && !quoted_name && (self->message || !starts_with(sign, self->end, ": ")))) {
        return between(value, value);
    }
    pk_marking marking = pk_marking_of(name);
    marking = marking ? marking : marking_in_query(self, name);
    if (!marking) {
        return between(value, value);
    }
    value += (*sign == ':' || name_end < sign) && starts_with(value, self->end, " ");
    bool quoted = value < self->end && is_one_of(*value, "\"'");
    const char *quote = quoted && *value == '"' ? "\"" : "'";
    value += quoted;
    static const char *const schemes[] = {"Bearer ", "Basic ", "Token ", "token "};
    for (size_t i = 0; i < PK_COUNT(schemes); i++) {
        value += starts_with(value, self->end, schemes[i]) ? strlen(schemes[i]) : 0;
    }
    const char *limit = value + pk_smaller((size_t)(self->end - value), LONGEST_URL);
    pk_span found = between(value, skip_to(value, limit, quoted ? quote : " &;\"'"));
    bool secret = (quoted || !quoted_name) && !starts_with(value, self->end, PK_HIDDEN) &&
                  ((marking == PK_SECRET && *sign != ' ' && !starts_with(value, self->end, "=")) ||
                   pk_is_distinctive(found));
    return secret ? found : between(value, value);
}

/* Gives the next secret and the text before it; or the rest of the text, and false. */
static bool next_secret(search *self, pk_span *before, pk_span *secret) {
    const char *at_sign = self->start; /* the next, or as far as there is known to be none */
    for (const char *at = self->start; at < self->end; at++) {
        if (*at == ':' && starts_with(at, self->end, ":/") && name_before(self, at).size) {
            const char *limit = at + pk_smaller((size_t)(self->end - at), LONGEST_URL);
            for (at_sign = at_sign > at ? at_sign : at; at_sign < limit && *at_sign != '@';) {
                at_sign++;
            }
            if (at_sign == limit && !self->message) {
                continue;
            }
            *secret = url_password(self, at);
        } else if (*at == '@' && self->message) {
            *secret = bare_password(self, at);
        } else if (*at == '=' || *at == ':' || *at == ' ') {
            *secret = assigned_value(self, at);
        } else {
            continue;
        }
        /* It may have been masked before, and then put into a sentence. */
        bool masked = secret->size <= sizeof MASK && starts_with(secret->data, self->end, MASK);
        if (secret->size && !masked) {
            *before = between(self->start, secret->data);
            self->start = secret->data + secret->size;
            return true;
        }
    }
    *before = between(self->start, self->end);
    return false;
}

static pk_span known(const pk_secrets *secrets, size_t index) {
    place at = PK_ITEMS(&secrets->places, place)[index];
    return (pk_span){(const char *)secrets->text.data + at.start, at.size};
}

void pk_secrets_add(pk_secrets *secrets, pk_span secret) {
    size_t count = PK_LENGTH(&secrets->places, place);
    /* A token that was read from a file often keeps the end of its line. */
    while (secret.size && is_one_of(secret.data[secret.size - 1], " \r\n")) {
        secret.size--;
    }
    if (secret.size < PK_SHORTEST_SECRET || count == MOST_KNOWN) {
        return;
    }
    size_t index = 0;
    for (; index < count && known(secrets, index).size >= secret.size; index++) {
        if (pk_span_equal(known(secrets, index), secret)) {
            return;
        }
    }
    place next = {secrets->text.size, secret.size};
    if (!pk_buffer_append(&secrets->text, secret.data, secret.size) ||
        !pk_buffer_append(&secrets->places, &next, sizeof next)) {
        secrets->text.failed = true;
        return;
    }
    place *places = PK_ITEMS(&secrets->places, place);
    memmove(&places[index + 1], &places[index], (count - index) * sizeof next);
    places[index] = next;
}

bool pk_secrets_learn(pk_secrets *secrets, pk_span text) {
    search self = {text.data, text.data + text.size, false};
    pk_span before;
    pk_span secret;
    while (next_secret(&self, &before, &secret)) {
        pk_secrets_add(secrets, secret);
    }
    return self.start != text.data;
}

void pk_secrets_add_environment(pk_secrets *secrets) {
    /* Another thread's setenv may move the list, though not its strings. Copying it first makes
     * that no more of a risk than it is to getenv. */
    pk_buffer list = {0};
    size_t count = 0;
    while (environ && environ[count]) {
        count++;
    }
    secrets->text.failed |= !pk_buffer_append(&list, (const void *)environ, count * sizeof(char *));
    for (size_t i = 0; i < PK_LENGTH(&list, char *); i++) {
        const char *name = PK_ITEMS(&list, char *)[i];
        const char *sign = name ? strchr(name, '=') : NULL;
        if (sign && pk_is_secret_variable(between(name, sign), pk_span_of(sign + 1))) {
            pk_secrets_add(secrets, pk_span_of(sign + 1));
        } else if (sign) {
            pk_secrets_learn(secrets, pk_span_of(sign + 1));
        }
    }
    pk_buffer_free(&list);
}

/* A secret such as "postgres" counts only as a whole string, since words hold it by chance. */
static const char *find(pk_span text, pk_span secret) {
    return text.size == secret.size || (text.size > secret.size && pk_is_distinctive(secret))
               ? memmem(text.data, text.size, secret.data, secret.size)
               : NULL;
}

bool pk_secrets_occur(const pk_secrets *secrets, pk_span text) {
    for (size_t i = 0; i < PK_LENGTH(&secrets->places, place); i++) {
        if (find(text, known(secrets, i))) {
            return true;
        }
    }
    return false;
}

/* In place, since a known secret is longer than the mask. */
static void mask_known(pk_buffer *text, pk_span secret) {
    pk_span rest = pk_buffer_span(text);
    text->size = 0;
    for (const char *found = NULL; rest.size; rest.size = found ? rest.size : 0) {
        found = find(rest, secret);
        size_t kept = found ? (size_t)(found - rest.data) : rest.size;
        memmove(text->data + text->size, rest.data, kept);
        text->size += kept;
        if (found) {
            pk_buffer_puts(text, MASK);
            rest = between(found + secret.size, rest.data + rest.size);
        }
    }
}

void pk_secrets_mask_known(const pk_secrets *secrets, pk_buffer *text) {
    for (size_t i = 0; i < PK_LENGTH(&secrets->places, place); i++) {
        mask_known(text, known(secrets, i));
    }
}

static void mask(const pk_secrets *secrets, pk_span text, bool message, pk_buffer *out) {
    pk_buffer copy = {0};
    pk_buffer_append(&copy, text.data, text.size);
    pk_secrets_mask_known(secrets, &copy);
    text = pk_buffer_span(&copy);
    search self = {text.data, text.data + text.size, message};
    pk_span before;
    pk_span secret;
    for (bool more = true; more;) {
        more = next_secret(&self, &before, &secret);
        pk_buffer_append(out, before.data, before.size);
        pk_buffer_puts(out, more ? MASK : "");
    }
    out->failed |= copy.failed || secrets->text.failed;
    pk_buffer_free(&copy);
}

void pk_secrets_mask(const pk_secrets *secrets, pk_span text, pk_buffer *out) {
    mask(secrets, text, false, out);
}

void pk_secrets_free(pk_secrets *secrets) {
    pk_buffer_free(&secrets->text);
    pk_buffer_free(&secrets->places);
}

void pk_mask_message(char *message, size_t capacity) {
    pk_span before;
    pk_span secret;
    /* Most messages are a plain sentence, and some are set on every miss. */
    search self = {message, message + (strpbrk(message, "@=/-\"'") ? strlen(message) : 0), true};
    while (next_secret(&self, &before, &secret)) {
        char *at = message + (secret.data - message);
        size_t room = capacity - 1 - (size_t)(at - message);
        size_t stars = pk_smaller(strlen(MASK), room);
        size_t rest = pk_smaller((size_t)(self.end - self.start), room - stars);
        memmove(at + stars, self.start, rest);
        memset(at, '*', stars);
        at[stars + rest] = '\0';
        self = (search){at + stars, at + stars + rest, true};
    }
}

static void mask_with_environment(pk_span text, bool message, pk_buffer *out) {
    pk_secrets secrets = {0};
    pk_secrets_add_environment(&secrets);
    mask(&secrets, text, message, out);
    pk_secrets_free(&secrets);
}

void pk_mask_output(pk_span message, pk_buffer *out) {
    mask_with_environment(message, true, out);
}

void pk_mask_label(pk_span *label, pk_buffer *storage) {
    if (label->size) {
        mask_with_environment(*label, false, storage);
        *label = storage->failed ? (pk_span){NULL, 0} : pk_buffer_span(storage);
    }
}
