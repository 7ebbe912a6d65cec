/* Stored objects and their names. The checksum is mended, so that the fuzzer gets past it. */
#include "cache/entry.h"
#include "context/context.h"
#include "fuzz/fuzz.h"
#include "key/hash.h"

static void read_at(pk_span data, pk_place place) {
    pk_entry entry;
    pk_entry header;
    plankey_context *context = NULL;
    plankey_status peeked = pk_entry_peek(data, &place, &header);
    REQUIRE(pk_entry_decode(data, &place, pk_span_of("no entry is signed with this"), &entry) ==
            PLANKEY_INVALID);
    if (pk_entry_decode(data, &place, (pk_span){0}, &entry) == PLANKEY_OK) {
        REQUIRE(peeked == PLANKEY_OK && header.payload.size == entry.payload.size);
        REQUIRE(entry.payload.data + entry.payload.size + PK_ENTRY_CHECKSUM ==
                data.data + data.size);
        pk_context_restore(entry.payload, &context);
        plankey_context_free(context);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pk_buffer copy = {0};
    pk_place place = {0};
    pk_buffer_append(&copy, data, size);
    if (pk_name_parse("plankey-v1", pk_buffer_string(&copy), &place)) {
        REQUIRE(strcmp(pk_name_object("plankey-v1", &place).text, pk_buffer_string(&copy)) == 0);
    }
    if (size >= PK_ENTRY_CHECKSUM) {
        size_t covered = size - PK_ENTRY_CHECKSUM;
        pk_xxh128((pk_span){(const char *)data, covered}, copy.data + covered);
    }
    /* The key of the seeds. */
    REQUIRE_OK(plankey_key_from_hex(
        "6ca72c4aaa81fe23289b44f953880ea44194b94a29bebe9a45b3f646f0cd08ec", &place.key));
    read_at(pk_buffer_span(&copy), (pk_place){place.key, 0, false});
    read_at(pk_buffer_span(&copy), (pk_place){place.key, 0, true});
    pk_buffer_free(&copy);
    return 0;
}
