#include "base/credentials.h"

enum { LONGEST_WORD = 32, DISTINCTIVE = 8, LONG = 16 };

typedef struct word {
    char text[LONGEST_WORD]; /* in lower case; the end of a longer one */
    size_t size;
} word;

/* Not <ctype.h>, which follows the locale. */
static bool is_lower(char c) {
    return c >= 'a' && c <= 'z';
}

static bool is_upper(char c) {
    return c >= 'A' && c <= 'Z';
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Takes the last word off a name, such as "key" off "apiKey", "API_KEY_2" or "--api-key". */
static word last_word(pk_span *name) {
    const char *text = name->data;
    size_t end = name->size;
    while (end && !is_lower(text[end - 1]) && !is_upper(text[end - 1])) {
        end--;
    }
    size_t start = end;
    while (start && is_lower(text[start - 1])) {
        start--;
    }
    if (start < end) {
        start -= start && is_upper(text[start - 1]);
    } else {
        while (start && is_upper(text[start - 1])) {
            start--;
        }
    }
    word out = {.size = pk_smaller(end - start, LONGEST_WORD)};
    for (size_t i = 0; i < out.size; i++) {
        out.text[i] = (char)(text[end - out.size + i] | ('a' - 'A'));
    }
    name->size = start;
    return out;
}

/* Each word of `list` has a space before and after it. */
static bool is_among(const word *found, const char *list) {
    char spaced[LONGEST_WORD + 3] = " ";
    memcpy(spaced + 1, found->text, found->size);
    spaced[found->size + 1] = ' ';
    return strstr(list, spaced);
}

/* Words run together in such names as PGPASSWORD. */
static bool ends_with(const word *found, const char *ending) {
    size_t size = strlen(ending);
    return found->size >= size && memcmp(found->text + found->size - size, ending, size) == 0;
}

static bool always_marks(const word *found) {
    static const char *const endings[] = {"password", "passwords", "passwd",     "passphrase",
                                          "secret",   "secrets",   "credential", "credentials",
                                          "creds",    "apikey",    "accesskey",  "secretkey"};
    for (size_t i = 0; i < PK_COUNT(endings); i++) {
        if (ends_with(found, endings[i])) {
            return true;
        }
    }
    return false;
}

/* Words that may follow the one that marks, as in "token_value" or "AWS_ACCESS_KEY_ID". */
#define QUALIFIERS " value str string text hash base id prod dev test read write old new "

/* What makes a key, or a "pass", a credential. */
#define OF_A_CREDENTIAL                                                                            \
    " api access secret private account auth bearer license signing encryption master ssh app "    \
    "subscription aws wandb openai db database redis smtp proxy "

/* Tokens of a language model's text. */
#define OF_TEXT " bos eos pad unk sep cls mask start end stop special image per next first last "

pk_marking pk_marking_of(pk_span name) {
    word last = last_word(&name);
    bool identifier = is_among(&last, " id ");
    last = is_among(&last, QUALIFIERS) ? last_word(&name) : last;
    word before = last_word(&name);
    if (always_marks(&last) ||
        (is_among(&last, " key keys tokens pass pw ") && is_among(&before, OF_A_CREDENTIAL)) ||
        (before.size && is_among(&last, " pwd "))) {
        return PK_SECRET;
    }
    bool token = ends_with(&last, "token") && !identifier && !is_among(&before, OF_TEXT);
    return token || is_among(&last, " auth authorization bearer cookie jwt pat ") ? PK_MAYBE_SECRET
                                                                                  : PK_UNMARKED;
}

bool pk_is_distinctive(pk_span text) {
    bool mixed = text.size >= LONG;
    for (size_t i = 1; i < text.size && !mixed; i++) {
        mixed = !is_lower(text.data[i]) && text.data[i] != '_';
    }
    return mixed && text.size >= DISTINCTIVE;
}

/* Variables have freer names, such as MAPS_KEY or HF_TOKEN_TEAM, so there the value counts too. */
bool pk_is_secret_variable(pk_span name, pk_span value) {
    bool digits = false;
    if (pk_marking_of(name) != PK_UNMARKED) {
        return true;
    }
    for (size_t i = 0; i < value.size && !digits; i++) {
        digits = is_digit(value.data[i]);
    }
    bool random = digits && value.size >= LONG && value.data[0] != '/';
    for (word next = last_word(&name); random && next.size; next = last_word(&name)) {
        if (is_among(&next, " file path dir url name ")) {
            return false;
        }
        if (always_marks(&next) || is_among(&next, " key token pass ")) {
            return true;
        }
    }
    return false;
}
