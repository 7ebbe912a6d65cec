#include "cache/naming.h"

#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

enum { MARK_SIZE = 8, MARK_AT = PLANKEY_KEY_SIZE - MARK_SIZE };

static const char *const marks[] = {
    [PK_KEY_REQUEST] = "request1", [PK_KEY_INDEX] = "nearest1", [PK_KEY_VARIANT] = "variant1"};

plankey_status pk_marked_key(pk_key_role role, const void *data, size_t size, plankey_key *out) {
    plankey_status status = plankey_key_of_bytes(data, size, out);
    memcpy(out->bytes + MARK_AT, marks[role], MARK_SIZE);
    return status;
}

plankey_status pk_variant_key(const plankey_key *from, const plankey_key *own, plankey_key *out) {
    const plankey_key both[] = {*from, *own};
    plankey_status status = pk_marked_key(PK_KEY_VARIANT, both, sizeof both, out);
    memcpy(out->bytes, both[0].bytes, PK_VARIANT_PREFIX);
    return status;
}

pk_key_role pk_role_of(const plankey_key *key) {
    for (size_t role = PK_KEY_PLAIN + 1; role < PK_COUNT(marks); role++) {
        if (memcmp(key->bytes + MARK_AT, marks[role], MARK_SIZE) == 0) {
            return (pk_key_role)role;
        }
    }
    return PK_KEY_PLAIN;
}

void pk_name_top_folder(const char *secret_id, char out[PK_TOP_FOLDER_SIZE]) {
    (void)snprintf(out, PK_TOP_FOLDER_SIZE, "plankey-v%d%s%s", PK_ENTRY_VERSION,
                   secret_id ? "-" : "", secret_id ? secret_id : "");
}

pk_name pk_name_prefix(const char *top_folder, const char *hex) {
    pk_name name;
    char *end = stpcpy(stpcpy(name.text, top_folder), "/");
    if (strlen(hex) >= 2) {
        *end++ = hex[0];
        *end++ = hex[1];
        *end++ = '/';
    }
    stpcpy(end, hex);
    return name;
}

pk_name pk_name_object(const char *top_folder, const pk_place *place) {
    char hex[PLANKEY_HEX_SIZE];
    char slot[16] = {'.', (char)('0' + place->slot)};
    if (place->slot > 9) {
        (void)snprintf(slot, sizeof slot, ".%u", place->slot);
    }
    plankey_key_to_hex(&place->key, hex);
    pk_name name = pk_name_prefix(top_folder, hex);
    stpcpy(stpcpy(name.text + strlen(name.text), slot),
           place->saved_context ? "." PK_KIND_CONTEXT : "");
    return name;
}

bool pk_name_parse(const char *top_folder, const char *name, pk_place *out) {
    size_t hex_start = strlen(top_folder) + strlen("/ab/");
    size_t slot_at = hex_start + PLANKEY_HEX_SIZE;
    size_t size = strlen(name);
    if (size <= slot_at || !pk_hex_decode(name + hex_start, PLANKEY_KEY_SIZE, out->key.bytes)) {
        return false;
    }
    char *rest = NULL;
    unsigned long slot = strtoul(name + slot_at, &rest, 10);
    out->slot = (unsigned)slot;
    out->saved_context = *rest != '\0';
    return slot < PK_SLOTS && strcmp(pk_name_object(top_folder, out).text, name) == 0;
}
