#include "tensor/digest.h"

#include "canon/writer.h"
#include "key/hash.h"

static void write_record(plankey_writer *writer, const pk_layout *layout, const char *algorithm,
                         const uint8_t *digest, size_t size) {
    plankey_write_record(writer, "tensor");
    plankey_write_map(writer);
    pk_write_text_field(writer, "dtype", pk_span_of(layout->dtype->name));
    plankey_write_string(writer, "shape");
    pk_write_ints(writer, layout->shape, layout->ndim);
    plankey_write_string(writer, algorithm);
    plankey_write_bytes(writer, digest, size);
    plankey_write_end(writer);
    plankey_write_end(writer);
}

void pk_write_hashed_tensor(plankey_writer *writer, const pk_layout *layout,
                            const uint8_t sha256[PLANKEY_KEY_SIZE]) {
    write_record(writer, layout, "sha256", sha256, PLANKEY_KEY_SIZE);
}

void pk_sha256_sink(void *hash, pk_rows rows) {
    for (size_t i = 0; i < rows.count; i++) {
        pk_sha256_add(hash, pk_row(&rows, i), rows.size);
    }
}

static plankey_status sha256_of_contents(const pk_view *view, uint8_t out[PLANKEY_KEY_SIZE]) {
    pk_sha256 hash;
    pk_sha256_begin(&hash);
    plankey_status status = pk_view_read(view, pk_sha256_sink, &hash);
    PK_TRY(pk_sha256_finish(&hash, out));
    return status;
}

void plankey_write_tensor(plankey_writer *writer, const plankey_tensor *tensor) {
    PK_NEED_OR(, writer);
    pk_view view;
    uint8_t digest[PLANKEY_KEY_SIZE];
    if (!pk_writer_ok(writer)) {
        return;
    }
    plankey_status status = pk_view_init(&view, tensor);
    if (status == PLANKEY_OK) {
        status = sha256_of_contents(&view, digest);
    }
    if (status == PLANKEY_OK) {
        pk_write_hashed_tensor(writer, &view.layout, digest);
    } else {
        pk_writer_fail(writer, status);
    }
}

plankey_status plankey_key_of_tensor(const plankey_tensor *tensor, plankey_key *out) {
    plankey_writer writer = {0};
    plankey_write_tensor(&writer, tensor);
    plankey_status status = plankey_key_of_value(&writer, out);
    pk_writer_release(&writer);
    return status;
}

void pk_xxh128_sink(void *state, pk_rows rows) {
    for (size_t i = 0; i < rows.count; i++) {
        XXH3_128bits_update(state, pk_row(&rows, i), rows.size);
    }
}

static plankey_status xxh128_of_contents(const pk_view *view, XXH128_canonical_t *out) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) {
        return pk_no_memory();
    }
    XXH3_128bits_reset(state);
    plankey_status status = pk_view_read(view, pk_xxh128_sink, state);
    XXH128_canonicalFromHash(out, XXH3_128bits_digest(state));
    XXH3_freeState(state);
    return status;
}

plankey_status plankey_tensor_xxh128(const plankey_tensor *tensor, uint8_t out[16]) {
    PK_NEED(out);
    pk_view view;
    XXH128_canonical_t contents;
    PK_TRY(pk_view_init(&view, tensor));
    PK_TRY(xxh128_of_contents(&view, &contents));

    plankey_writer writer = {0};
    pk_span record;
    write_record(&writer, &view.layout, "xxh3_128", contents.digest, sizeof contents.digest);
    plankey_status status = pk_writer_span(&writer, &record);
    if (status == PLANKEY_OK) {
        pk_xxh128(record, out);
    }
    pk_writer_release(&writer);
    return status;
}
