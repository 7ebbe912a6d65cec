#include "cache/naming.h"

#include "base/text.h"

#include <stdio.h>

void pk_name_realm(const char *secret_id, char out[PK_REALM_SIZE]) {
    (void)snprintf(out, PK_REALM_SIZE, "plankey-v%d%s%s", PK_ENTRY_VERSION, secret_id ? "-" : "",
                   secret_id ? secret_id : "");
}

pk_name pk_name_prefix(const char *realm, const char *hex) {
    pk_name name;
    char *end = stpcpy(stpcpy(name.text, realm), "/");
    if (strlen(hex) >= 2) {
        *end++ = hex[0];
        *end++ = hex[1];
        *end++ = '/';
    }
    stpcpy(end, hex);
    return name;
}

pk_name pk_name_object(const char *realm, const pk_place *place) {
    char hex[PLANKEY_HEX_SIZE];
    const char slot[] = {'.', (char)('0' + place->slot), '\0'};
    plankey_key_to_hex(&place->key, hex);
    pk_name name = pk_name_prefix(realm, hex);
    stpcpy(stpcpy(name.text + strlen(name.text), slot),
           place->attachment ? "." PK_KIND_CONTEXT : "");
    return name;
}

bool pk_name_parse(const char *realm, const char *name, pk_place *out) {
    size_t hex_start = strlen(realm) + strlen("/ab/");
    size_t slot_at = hex_start + PLANKEY_HEX_SIZE;
    size_t size = strlen(name);
    if (size <= slot_at || !pk_hex_decode(name + hex_start, PLANKEY_KEY_SIZE, out->key.bytes)) {
        return false;
    }
    out->slot = (unsigned)(name[slot_at] - '0');
    out->attachment = size > slot_at + 1;
    return out->slot < PK_SLOTS && strcmp(pk_name_object(realm, out).text, name) == 0;
}
