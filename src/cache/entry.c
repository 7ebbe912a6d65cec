#include "cache/entry.h"

#include "cache/conditions.h"
#include "cache/signing.h"
#include "canon/reader.h"
#include "key/hash.h"

#include <openssl/crypto.h>

#define damaged(...) pk_fail(PLANKEY_INVALID, __VA_ARGS__)

static const char magic[8] = {'P', 'L', 'A', 'N', 'K', 'E', 'Y', PK_ENTRY_VERSION};

static void append_size(pk_buffer *out, size_t size) {
    const uint8_t bytes[] = {(uint8_t)(size >> 24), (uint8_t)(size >> 16), (uint8_t)(size >> 8),
                             (uint8_t)size};
    pk_buffer_append(out, bytes, sizeof bytes);
}

static size_t read_size(const char *data) {
    const uint8_t *bytes = (const uint8_t *)data;
    return (size_t)bytes[0] << 24 | (size_t)bytes[1] << 16 | (size_t)bytes[2] << 8 | bytes[3];
}

static void write_bytes_field(plankey_writer *writer, const char *name, const void *data,
                              size_t size) {
    if (size) {
        plankey_write_string(writer, name);
        plankey_write_bytes(writer, data, size);
    }
}

static void write_header(plankey_writer *writer, const pk_entry *entry, bool sign) {
    static const uint8_t blank[PLANKEY_KEY_SIZE];
    plankey_write_map(writer);
    write_bytes_field(writer, "key", entry->place.key.bytes, PLANKEY_KEY_SIZE);
    write_bytes_field(writer, "base", entry->base.data, entry->base.size);
    pk_write_text_field(writer, "kind", entry->kind);
    pk_write_int_field(writer, "slot", entry->place.slot);
    pk_write_int_field(writer, "time", entry->time);
    if (entry->label.size) {
        pk_write_text_field(writer, "label", entry->label);
    }
    write_bytes_field(writer, "card", entry->card.data, entry->card.size);
    write_bytes_field(writer, "request", entry->request.data, entry->request.size);
    if (entry->micros) {
        pk_write_int_field(writer, "micros", entry->micros);
    }
    pk_write_int_field(writer, "token", entry->token);
    write_bytes_field(writer, "limits", entry->limits.data, entry->limits.size);
    write_bytes_field(writer, "source", entry->source.data, entry->source.size);
    pk_write_text_field(writer, "writer", entry->writer);
    write_bytes_field(writer, "ceiling", entry->ceiling.data, entry->ceiling.size);
    write_bytes_field(writer, "depends", entry->conditions.data, entry->conditions.size);
    plankey_write_string(writer, "seconds");
    plankey_write_float(writer, entry->seconds);
    /* The longest name sorts last, so the signature is the header's last 32 bytes. */
    write_bytes_field(writer, "signature", blank, sign ? sizeof blank : 0);
    plankey_write_end(writer);
}

plankey_status pk_entry_encode(const pk_entry *entry, pk_span secret, plankey_bytes **out) {
    plankey_writer writer = {0};
    pk_buffer bytes = {0};
    pk_span header;
    uint8_t checksum[PK_XXH128_SIZE];
    *out = NULL;
    write_header(&writer, entry, secret.size > 0);
    plankey_status status = pk_writer_span(&writer, &header);
    if (status == PLANKEY_OK) {
        pk_buffer_grow(&bytes,
                       PK_ENTRY_PREFIX + header.size + entry->payload.size + sizeof checksum);
        pk_buffer_append(&bytes, magic, sizeof magic);
        append_size(&bytes, header.size);
        append_size(&bytes, entry->payload.size);
        pk_buffer_append(&bytes, header.data, header.size);
        pk_buffer_append(&bytes, entry->payload.data, entry->payload.size);
        status = pk_buffer_status(&bytes);
    }
    if (status == PLANKEY_OK && secret.size) {
        size_t offset = PK_ENTRY_PREFIX + header.size - PLANKEY_KEY_SIZE;
        status = pk_sign(secret, pk_buffer_span(&bytes), offset, bytes.data + offset);
    }
    if (status == PLANKEY_OK) {
        pk_xxh128(pk_buffer_span(&bytes), checksum);
        pk_buffer_append(&bytes, checksum, sizeof checksum);
        status = pk_buffer_to_bytes(&bytes, out);
    }
    pk_buffer_free(&bytes);
    pk_writer_release(&writer);
    return status;
}

/* A field of the wrong type reads as absent. */
static pk_span span_field(const msgpack_object *header, const char *name,
                          msgpack_object_type type) {
    const msgpack_object *field = pk_object_field(header, name);
    return field && field->type == type ? pk_object_span(field) : (pk_span){"", 0};
}

static double number_field(const msgpack_object *header, const char *name, double absent,
                           double limit) {
    double value = 0;
    bool usable =
        pk_object_number(pk_object_field(header, name), &value) && value >= 0 && value < limit;
    return usable ? value : absent;
}

static plankey_status read_header(const msgpack_object *header, pk_entry *out, pk_span *signature) {
    const pk_place *place = &out->place;
    out->kind = span_field(header, "kind", MSGPACK_OBJECT_STR);
    out->time = (int64_t)number_field(header, "time", 0, 1e12);
    out->seconds = number_field(header, "seconds", 0, 1e12);
    out->writer = span_field(header, "writer", MSGPACK_OBJECT_STR);
    out->label = span_field(header, "label", MSGPACK_OBJECT_STR);
    out->source = span_field(header, "source", MSGPACK_OBJECT_BIN);
    out->request = span_field(header, "request", MSGPACK_OBJECT_BIN);
    out->micros = (int64_t)number_field(header, "micros", 0, 1e18);
    out->token = (uint32_t)(uint64_t)number_field(header, "token", 0, 1e12);
    out->card = span_field(header, "card", MSGPACK_OBJECT_BIN);
    out->limits = span_field(header, "limits", MSGPACK_OBJECT_BIN);
    out->ceiling = span_field(header, "ceiling", MSGPACK_OBJECT_BIN);
    out->conditions = span_field(header, "depends", MSGPACK_OBJECT_BIN);
    out->base = span_field(header, "base", MSGPACK_OBJECT_BIN);
    *signature = span_field(header, "signature", MSGPACK_OBJECT_BIN);
    if (!pk_span_equal(span_field(header, "key", MSGPACK_OBJECT_BIN),
                       (pk_span){(const char *)place->key.bytes, PLANKEY_KEY_SIZE})) {
        return damaged("it was written for another key");
    }
    if (number_field(header, "slot", -1, 1e12) != place->slot ||
        pk_span_equal(out->kind, pk_span_of(PK_KIND_CONTEXT)) != place->saved_context) {
        return damaged("it was written under another name");
    }
    if (!pk_conditions_whole(out->conditions) ||
        (!out->conditions.size && pk_object_field(header, "depends"))) {
        return damaged("its conditions are unreadable");
    }
    return PLANKEY_OK;
}

/* Gives the header's bytes, and the payload's size. */
static plankey_status read_prefix(pk_span data, pk_span *header, size_t *payload_size) {
    if (data.size == 0) {
        return damaged("it is empty, or is not a regular file");
    }
    if (data.size < PK_ENTRY_PREFIX) {
        return damaged("it is cut short, at %zu bytes", data.size);
    }
    if (memcmp(data.data, magic, sizeof magic) != 0) {
        return damaged("it does not start like an entry");
    }
    *header = (pk_span){data.data + PK_ENTRY_PREFIX, read_size(data.data + 8)};
    *payload_size = read_size(data.data + 12);
    if (header->size > PK_MAX_HEADER || header->size > data.size - PK_ENTRY_PREFIX) {
        return damaged("its header is cut short or too long");
    }
    return PLANKEY_OK;
}

static plankey_status parse_header(pk_span header, pk_entry *out, pk_span *signature) {
    pk_document document;
    plankey_status status = pk_document_read(&document, header);
    if (status == PLANKEY_OK) {
        status = read_header(pk_document_root(&document), out, signature);
    } else if (status == PLANKEY_INVALID) {
        status = damaged("its header is unreadable");
    }
    pk_document_free(&document);
    return status;
}

plankey_status pk_entry_peek(pk_span data, const pk_place *place, pk_entry *out) {
    pk_span header;
    pk_span signature;
    *out = (pk_entry){.place = *place};
    PK_TRY(read_prefix(data, &header, &out->payload.size));
    out->payload_at = PK_ENTRY_PREFIX + header.size;
    return parse_header(header, out, &signature);
}

plankey_status pk_entry_decode(pk_span data, const pk_place *place, pk_span secret, pk_entry *out) {
    pk_span header;
    pk_span signature;
    uint8_t digest[PLANKEY_KEY_SIZE];
    *out = (pk_entry){.place = *place};
    PK_TRY(read_prefix(data, &header, &out->payload.size));
    out->payload_at = PK_ENTRY_PREFIX + header.size;
    pk_span covered = {data.data, out->payload_at + out->payload.size};
    if (data.size > covered.size + PK_XXH128_SIZE) {
        return damaged("it is longer than the %zu bytes that it should have",
                       covered.size + PK_XXH128_SIZE);
    }
    if (data.size < covered.size + PK_XXH128_SIZE) {
        return damaged("it has %zu bytes, and should have %zu", data.size,
                       covered.size + PK_XXH128_SIZE);
    }
    pk_xxh128(covered, digest);
    if (memcmp(digest, data.data + covered.size, PK_XXH128_SIZE) != 0) {
        return damaged("its checksum is wrong");
    }
    PK_TRY(parse_header(header, out, &signature));
    out->payload.data = header.data + header.size;
    if (!secret.size) {
        return PLANKEY_OK;
    }
    if (signature.size != PLANKEY_KEY_SIZE) {
        return damaged("it is not signed");
    }
    PK_TRY(pk_sign(secret, covered, (size_t)(signature.data - data.data), digest));
    return CRYPTO_memcmp(digest, signature.data, PLANKEY_KEY_SIZE) == 0
               ? PLANKEY_OK
               : damaged("its signature is wrong");
}
