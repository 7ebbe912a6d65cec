#include "json/errors.h"

#include "json/scan.h"

#include <ctype.h>

typedef struct sign {
    const char *text;
    const char *cause;
} sign;

/* No valid JSON has a line that starts like this. So if there is one, it is the cause, wherever the
 * parser stopped. */
static const sign line_signs[] = {
    {"<<<<<<<", "an unresolved merge conflict"},
    {"version https://git-lfs", "a Git LFS pointer in place of the file; run git lfs pull"},
};

/* What the token at fault may start with. */
static const sign token_signs[] = {
    {"//", "a comment, which JSON does not have"},
    {"/*", "a comment, which JSON does not have"},
    {"#", "a comment, which JSON does not have"},
    {"'", "a single quote, where JSON needs a double one"},
};

static const char *cause_at(pk_span text, size_t at, const sign *signs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t size = strlen(signs[i].text);
        if (text.size - at >= size && memcmp(text.data + at, signs[i].text, size) == 0) {
            return signs[i].cause;
        }
    }
    return NULL;
}

static bool is_space(char c) {
    return c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

/* Moves *end to just past the first character of the line at fault, if there is one. */
static const char *find_telling_line(pk_span text, size_t *end) {
    bool line_start = true;
    for (size_t at = 0; at < text.size; at++) {
        char c = text.data[at];
        const char *cause = line_start && !is_space(c)
                                ? cause_at(text, at, line_signs, PK_COUNT(line_signs))
                                : NULL;
        if (cause) {
            *end = at + 1;
            return cause;
        }
        line_start = c == '\n' || c == '\r' || (line_start && is_space(c));
    }
    return NULL;
}

/* The token at fault ends before *end. A trailing comma moves *end to just past the comma. */
static const char *judge_token(pk_span text, size_t *end) {
    size_t at = *end ? *end - 1 : 0;
    if (at == text.size || (text.data[at] != ']' && text.data[at] != '}')) {
        return cause_at(text, at, token_signs, PK_COUNT(token_signs));
    }
    while (at && is_space(text.data[at - 1])) {
        at--;
    }
    if (!at || text.data[at - 1] != ',') {
        return NULL;
    }
    *end = at;
    return "a trailing comma, which JSON does not allow";
}

/* Whether the text stops inside a string, an array or an object. */
static bool is_cut(pk_span text) {
    pk_json_scanner scanner = {.text = text, .max_depth = PK_MAX_TAGGED_DEPTH};
    while (pk_json_next_word(&scanner).size) {
    }
    return scanner.depth || scanner.at > text.size;
}

/* Whether the parser stopped in the first line that is no comment, which starts as YAML or TOML
 * does: with a word, a dash, a %directive or a [section]. */
static bool is_other_language(pk_span text, size_t end) {
    size_t at = 0;
    for (bool comment = false; at < text.size; at++) {
        comment = text.data[at] == '#' || (comment && text.data[at] != '\n');
        if (!comment && !is_space(text.data[at]) && text.data[at] != '[') {
            break;
        }
    }
    return at < text.size &&
           (isalpha((uint8_t)text.data[at]) || text.data[at] == '-' || text.data[at] == '%') &&
           (end <= at || !memchr(text.data + at, '\n', end - at));
}

/* The name that iconv has for the text's encoding, if that is UTF-16 or UTF-32. */
static const char *wide_encoding(pk_span text) {
    uint8_t start[4] = {1, 1, 1, 1};
    memcpy(start, text.data, pk_smaller(text.size, sizeof start));
    if (start[0] == 0xff && start[1] == 0xfe) {
        return start[2] || start[3] ? "UTF-16" : "UTF-32";
    }
    if ((start[0] == 0xfe && start[1] == 0xff) || (!start[0] && !start[1] && start[2] == 0xfe)) {
        return start[0] ? "UTF-16" : "UTF-32";
    }
    if (start[0] && !start[1]) {
        return start[2] ? "UTF-16LE" : "UTF-32LE";
    }
    if (!start[0] && start[3]) {
        return start[1] ? "UTF-16BE" : "UTF-32BE";
    }
    return NULL;
}

static const char *find_cause(pk_span text, const json_error_t *error, size_t *end) {
    const char *cause = find_telling_line(text, end);
    enum json_error_code code = json_error_code(error);
    bool syntax = code == json_error_invalid_syntax || code == json_error_end_of_input_expected;
    if (!cause && syntax && is_other_language(text, *end)) {
        return "this is not JSON, and plankey reads neither YAML nor TOML";
    }
    if (!cause && syntax) {
        cause = judge_token(text, end);
    }
    size_t rest = *end;
    while (rest < text.size && (is_space(text.data[rest]) || !text.data[rest])) {
        rest++;
    }
    if (!cause && rest == text.size && is_cut(text)) {
        return "the text ends too soon, so the file may have been cut short";
    }
    return cause;
}

plankey_status pk_json_syntax_error(pk_span text, const json_error_t *error) {
    const char *encoding = wide_encoding(text);
    if (!error->text[0] || json_error_code(error) == json_error_out_of_memory) {
        return pk_no_memory();
    }
    if (encoding) {
        return pk_invalid(
            NULL, "it is %.6s, and JSON must be UTF-8: convert it with iconv -f %s -t UTF-8",
            encoding, encoding);
    }
    size_t end = error->position >= 0 && (size_t)error->position < text.size
                     ? (size_t)error->position
                     : text.size;
    const char *cause = find_cause(text, error, &end);
    pk_json_scanner scanner = {.text = {text.data, end}, .max_depth = PK_MAX_TAGGED_DEPTH};
    size_t line = 1;
    size_t column = 0;
    for (size_t at = 0; at < end; at++) {
        char c = text.data[at];
        bool ends_line = c == '\n' || (c == '\r' && (at + 1 == end || text.data[at + 1] != '\n'));
        line += ends_line;
        column = ends_line ? 0 : column + (((uint8_t)c & 0xc0) != 0x80);
    }
    while (pk_json_next_word(&scanner).size) {
    }
    const pk_path *path = pk_json_scanned_path(&scanner);
    if (!cause && json_error_code(error) == json_error_duplicate_key) {
        return pk_invalid(path, "repeated key (line %zu, column %zu)", line, column);
    }
    if (!cause && json_error_code(error) == json_error_null_byte_in_key) {
        return pk_invalid(path,
                          "plankey reads no JSON key that holds NUL (line %zu, column %zu); use "
                          "msgpack, or a $map in a tagged file",
                          line, column);
    }
    if (!cause && json_error_code(error) == json_error_invalid_utf8) {
        cause = "the text is not UTF-8; if it is Windows-1252 or Latin-1, convert it with iconv -f "
                "WINDOWS-1252 -t UTF-8";
    }
    return pk_invalid(path, "malformed JSON at line %zu, column %zu: %s", line, column,
                      cause ? cause : error->text);
}
