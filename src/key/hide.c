#include "key/hide.h"

#include "base/credentials.h"

#include <plankey/key.h>

#include <stdio.h>

enum { DIGITS = 12, HIDDEN_SIZE = sizeof PK_HIDDEN + DIGITS };

/* A longer string is hidden whole: a config file that has one secret probably has more. */
enum { LONGEST_READABLE = 200 };

bool pk_is_hidden(pk_span text) {
    return text.size >= HIDDEN_SIZE && text.data[text.size - 1] == '>' &&
           memcmp(text.data + text.size - HIDDEN_SIZE, PK_HIDDEN, strlen(PK_HIDDEN)) == 0;
}

pk_short_text pk_hidden(pk_span text) {
    pk_short_text out = {""};
    plankey_key digest = {{0}};
    char hex[PLANKEY_HEX_SIZE];
    if (pk_is_hidden(text)) {
        memcpy(out.text, text.data + text.size - HIDDEN_SIZE, HIDDEN_SIZE);
        return out;
    }
    /* Hashed twice, so that no table of passwords' hashes has it. A failure leaves zeros. */
    if (plankey_key_of_bytes(text.data, text.size, &digest) == PLANKEY_OK) {
        plankey_key first = digest;
        (void)plankey_key_of_bytes(&first, sizeof first, &digest);
    }
    plankey_key_to_hex(&digest, hex);
    (void)snprintf(out.text, sizeof out.text, PK_HIDDEN "%.*s>", DIGITS, hex);
    return out;
}

/* A string or bytes that a walk has come to. */
typedef struct leaf {
    pk_span text;
    pk_span encoded;
    bool is_string;
    pk_marking marking;
    const pk_path *path;
} leaf;

typedef struct walk {
    pk_hider *hider;
    void (*visit)(struct walk *self, const leaf *found);
    pk_span rest;

    /* For hiding: the new value, up to `copied` in the old one. */
    pk_buffer out;
    const char *copied;
} walk;

static void walk_value(walk *self, pk_span name, pk_marking marking, const pk_path *path,
                       bool in_list);

/* What a sure name marks in a map is all of it, as in {"credentials": {...}}. A table or a layer
 * may be called "token", so such a name marks only text. A job's variables are often listed as
 * {"name": ..., "value": ...}, in which the name sorts first. */
static void walk_map(walk *self, uint64_t entries, pk_marking marking, const pk_path *path) {
    pk_span called = {NULL, 0};
    for (size_t i = 0; i < entries; i++) {
        pk_span name = {NULL, 0};
        pk_encoded_string(self->rest, &name);
        walk_value(self, (pk_span){NULL, 0}, PK_UNMARKED, path, false);
        if (pk_span_equal(name, pk_span_of("name"))) {
            pk_encoded_string(self->rest, &called);
        }
        walk_value(self, pk_span_equal(name, pk_span_of("value")) ? called : name,
                   marking == PK_SECRET ? marking : PK_UNMARKED, &(pk_path){path, name, i}, false);
    }
}

/* An item names the next in a command line, and in a list of pairs that stands for a map. */
static void walk_items(walk *self, uint64_t count, pk_marking marking, const pk_path *path,
                       bool in_list) {
    pk_span name = {NULL, 0};
    for (size_t i = 0; i < count; i++) {
        pk_span text = {NULL, 0};
        pk_encoded_string(self->rest, &text);
        walk_value(self, name, marking, PK_INDEX(path, i), true);
        bool flag =
            text.size > 2 && memcmp(text.data, "--", 2) == 0 && !memchr(text.data, '=', text.size);
        name = flag || (in_list && count == 2) ? text : (pk_span){NULL, 0};
    }
}

static void walk_value(walk *self, pk_span name, pk_marking marking, const pk_path *path,
                       bool in_list) {
    pk_head head;
    pk_span encoded = self->rest;
    pk_read_head(encoded, &head);
    encoded.size = head.size + (size_t)head.body;
    /* Numbers, which most values consist of, have a head of one byte and are not strings. */
    bool may_hold_text = head.children || (head.body && (head.string || head.size > 1));
    plankey_type type = may_hold_text ? pk_encoded_type(self->rest) : PLANKEY_TYPE_NIL;
    self->rest = (pk_span){encoded.data + encoded.size, self->rest.size - encoded.size};
    bool is_text = type == PLANKEY_TYPE_STRING || type == PLANKEY_TYPE_BYTES;
    if (!is_text && !head.children) {
        return;
    }
    if (name.size && marking != PK_SECRET) {
        pk_marking own = pk_marking_of(name);
        marking = own ? own : marking;
    }
    if (is_text) {
        pk_span text = {encoded.data + head.size, (size_t)head.body};
        self->visit(self, &(leaf){text, encoded, head.string, marking, path});
    } else if (type == PLANKEY_TYPE_MAP) {
        walk_map(self, head.children / 2, marking, path);
    } else if (type == PLANKEY_TYPE_RECORD && head.children == 3) {
        walk_items(self, 2, PK_UNMARKED, path, false); /* the marker and the class */
        walk_value(self, (pk_span){NULL, 0}, marking, path, false);
    } else {
        walk_items(self, head.children, marking, path, in_list);
    }
}

static void walk_whole(walk *self, pk_span value) {
    self->rest = value;
    if (value.size) {
        walk_value(self, (pk_span){NULL, 0}, PK_UNMARKED, NULL, false);
    }
}

/* A language model's special tokens look like "<unk>" and "[PAD]", whatever they are called. */
static bool is_marked(const leaf *found) {
    char first = found->text.data[0];
    char last = found->text.data[found->text.size - 1];
    bool bracketed = (first == '<' && last == '>') || (first == '[' && last == ']');
    return found->marking == PK_SECRET || (found->marking == PK_MAYBE_SECRET && !bracketed);
}

/* Such as "Shard(dim=0)" or "RowwiseParallel", which a plan may give a parameter "class_token". */
static bool reads_as_code(pk_span text) {
    enum { LONGEST_IDENTIFIER = 20 };
    bool letters = text.size <= LONGEST_IDENTIFIER;
    for (size_t i = 0; letters && i < text.size; i++) {
        int lower = text.data[i] | ('a' - 'A');
        letters = text.data[i] == '_' || (lower >= 'a' && lower <= 'z');
    }
    return letters || memchr(text.data, '(', text.size);
}

/* Hiding a word by mistake costs little. Refusing a plan, or hiding it everywhere, costs more. */
static bool is_surely_marked(const leaf *found) {
    return found->marking == PK_SECRET
               ? found->text.size >= PK_SHORTEST_SECRET
               : is_marked(found) && pk_is_distinctive(found->text) && !reads_as_code(found->text);
}

void pk_hider_add(pk_hider *hider, pk_span text) {
    pk_short_text hidden = pk_hidden(text);
    plankey_status status = pk_names_add(&hider->digests, pk_span_of(hidden.text));
    if (status == PLANKEY_OK) {
        status =
            pk_names_add(&hider->readable, pk_is_hidden(text) ? text : pk_span_of(hidden.text));
    }
    pk_error_keep(&hider->error, status == PLANKEY_EXISTS ? PLANKEY_OK : status);
    hider->found = true;
}

static void learn(walk *self, const leaf *found) {
    pk_hider *hider = self->hider;
    if (found->is_string && pk_is_hidden(found->text)) {
        pk_hider_add(hider, found->text);
        return;
    }
    if (is_surely_marked(found)) {
        pk_secrets_add(&hider->secrets, found->text);
        /* The part after a scheme, as in "Bearer TOKEN", is the secret itself. */
        const char *space = memchr(found->text.data, ' ', found->text.size);
        pk_span rest = {space ? space + 1 : NULL, 0};
        rest.size = space ? (size_t)(found->text.data + found->text.size - rest.data) : 0;
        if (space && pk_is_distinctive(rest)) {
            pk_secrets_add(&hider->secrets, rest);
        }
    }
    hider->found |= pk_secrets_learn(&hider->secrets, found->text) || is_marked(found) ||
                    pk_secrets_occur(&hider->secrets, found->text);
}

/* Bytes count with their head, so that they differ from the same text. */
static pk_short_text digest_of(const leaf *found) {
    return pk_hidden(found->is_string ? found->text : found->encoded);
}

static int append_packed(void *out, const char *data, size_t size) {
    return !pk_buffer_append(out, data, size);
}

/* Puts "READABLE <hidden DIGEST>" in the leaf's place. */
static void replace(walk *self, const leaf *found, pk_span readable) {
    bool whole = !found->is_string || is_marked(found) || readable.size > LONGEST_READABLE ||
                 pk_span_equal(readable, pk_span_of("***")) ||
                 pk_utf8_valid_prefix(readable) < readable.size;
    readable.size = whole ? 0 : readable.size;
    pk_buffer_append(&self->out, self->copied, (size_t)(found->encoded.data - self->copied));
    msgpack_pack_str(&(msgpack_packer){&self->out, append_packed},
                     readable.size + (readable.size > 0) + HIDDEN_SIZE);
    pk_buffer_append(&self->out, readable.data, readable.size);
    pk_buffer_puts(&self->out, readable.size ? " " : "");
    pk_buffer_puts(&self->out, digest_of(found).text);
    self->copied = found->encoded.data + found->encoded.size;
}

static void hide(walk *self, const leaf *found) {
    pk_hider *hider = self->hider;
    pk_span text = found->text;
    pk_buffer masked = {0};
    size_t index = pk_names_count(&hider->digests)
                       ? pk_names_find(&hider->digests, pk_span_of(digest_of(found).text))
                       : PK_NOT_FOUND;
    bool known = index < pk_names_count(&hider->readable);
    if (known) {
        text = pk_names_get(&hider->readable, index);
        text.size -= pk_smaller(text.size, HIDDEN_SIZE + 1);
    }
    pk_secrets_mask(&hider->secrets, text, &masked);
    self->out.failed |= masked.failed;
    if (known || is_marked(found) || !pk_span_equal(text, pk_buffer_span(&masked))) {
        replace(self, found, pk_buffer_span(&masked));
    }
    pk_buffer_free(&masked);
}

static void refuse(walk *self, const leaf *found) {
    pk_hider *hider = self->hider;
    if (hider->error.status == PLANKEY_OK && !pk_is_hidden(found->text) &&
        (is_surely_marked(found) || pk_secrets_occur(&hider->secrets, found->text) ||
         pk_secrets_learn(&hider->secrets, found->text))) {
        pk_error_keep(&hider->error,
                      pk_fail_at(PLANKEY_UNFIT, found->path,
                                 "holds what looks like a credential, which must not be stored"));
    }
}

void pk_hider_init(pk_hider *hider) {
    *hider = (pk_hider){0};
    pk_secrets_add_environment(&hider->secrets);
}

plankey_status pk_hider_finish(pk_hider *hider, plankey_status status) {
    pk_error_keep(&hider->error, pk_buffer_status(&hider->secrets.text));
    pk_secrets_free(&hider->secrets);
    pk_names_free(&hider->digests);
    pk_names_free(&hider->readable);
    return hider->error.status == PLANKEY_OK ? status : pk_error_raise(&hider->error);
}

void pk_hider_learn(pk_hider *hider, pk_span value) {
    walk_whole(&(walk){.hider = hider, .visit = learn}, value);
}

void pk_hider_refuse(pk_hider *hider, pk_span value) {
    walk_whole(&(walk){.hider = hider, .visit = refuse}, value);
}

void pk_hider_hide(pk_hider *hider, pk_span value, pk_buffer *out) {
    walk self = {.hider = hider, .visit = hide, .copied = value.data};
    plankey_writer writer = {0};
    if (hider->found) {
        walk_whole(&self, value);
    }
    if (self.copied != value.data) {
        /* The writer puts sets and keys in order again. */
        pk_buffer_append(&self.out, self.copied, (size_t)(value.data + value.size - self.copied));
        plankey_write_msgpack(&writer, self.out.data, self.out.size);
        pk_error_keep(&hider->error, pk_buffer_status(&self.out));
        pk_error_keep(&hider->error, pk_writer_span(&writer, &value));
    }
    if (pk_error_keep(&hider->error, pk_buffer_status(&self.out))) {
        pk_buffer_append(out, value.data, value.size);
        pk_error_keep(&hider->error, pk_buffer_status(out));
    }
    pk_writer_release(&writer);
    pk_buffer_free(&self.out);
}

plankey_status pk_hide(pk_hider *known, const pk_span *values, size_t count, pk_buffer *out) {
    pk_hider hider = known ? *known : (pk_hider){0};
    pk_secrets_add_environment(&hider.secrets);
    for (size_t i = 0; i < count; i++) {
        pk_hider_learn(&hider, values[i]);
    }
    for (size_t i = 0; i < count; i++) {
        pk_hider_hide(&hider, values[i], &out[i]);
    }
    return pk_hider_finish(&hider, PLANKEY_OK);
}
