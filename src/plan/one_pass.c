#include "plan/one_pass.h"

#include "canon/scan.h"

/* Each of these moves `rest` past what it reads, and returns false if something else comes next. */

static void advance(pk_span *rest, size_t size) {
    rest->data += size;
    rest->size -= size;
}

static inline bool take(pk_span *rest, const char *expected) {
    size_t size = strlen(expected);
    bool found = size <= rest->size && memcmp(rest->data, expected, size) == 0;
    advance(rest, found ? size : 0);
    return found;
}

static bool take_number(pk_span *rest, int64_t *out) {
    unsigned tag = rest->size ? (uint8_t)rest->data[0] : 0xc1;
    size_t width = tag >= 0xcc && tag <= 0xcf ? (size_t)1 << (tag - 0xcc) : 0;
    if ((tag >= 0x80 && !width) || width >= rest->size) {
        return false;
    }
    uint64_t number = width ? 0 : tag;
    for (size_t i = 1; i <= width; i++) {
        number = number << 8 | (uint8_t)rest->data[i];
    }
    advance(rest, 1 + width);
    *out = (int64_t)number;
    return number <= INT64_MAX;
}

static bool take_array(pk_span *rest, size_t *count) {
    pk_head head;
    unsigned tag = rest->size ? (uint8_t)rest->data[0] : 0;
    if (((tag & 0xf0) != 0x90 && tag != 0xdc && tag != 0xdd) || !pk_read_head(*rest, &head)) {
        return false;
    }
    advance(rest, head.size);
    *count = head.children;
    return true;
}

static bool take_value(pk_span *rest, pk_span *out) {
    size_t size = 0;
    if (pk_encoded_size(*rest, &size) != PLANKEY_OK) {
        return false;
    }
    *out = (pk_span){rest->data, size};
    advance(rest, size);
    return true;
}

static bool take_string(pk_span *rest, pk_span *out) {
    pk_span encoded;
    return take_value(rest, &encoded) && pk_encoded_string(encoded, out);
}

/* *dims is 0 until a first list has set it. */
static bool take_dims(pk_span *rest, int64_t *out, size_t *dims) {
    size_t count = 0;
    bool ok = take_array(rest, &count) && count && count <= PLANKEY_MAX_DIMS &&
              (!*dims || *dims == count);
    for (size_t i = 0; ok && i < count; i++) {
        ok = take_number(rest, &out[i]);
    }
    *dims = count;
    return ok;
}

/* The strings below are msgpack in octal: \200 plus n starts a map of n entries, and \240 plus n
 * starts a string of n bytes. */

static bool take_shard(pk_span *rest, pk_placed_shard *out, size_t *dims) {
    plankey_memory *storage = &out->shard.storage;
    return take(rest, "\204\244rank") && take_number(rest, &out->rank) && take(rest, "\244size") &&
           take_dims(rest, out->shard.size, dims) && take(rest, "\246offset") &&
           take_dims(rest, out->shard.offset, dims) && take(rest, "\247storage\203\243ddr") &&
           take_number(rest, &storage->ddr) && take(rest, "\243hbm") &&
           take_number(rest, &storage->hbm) && take(rest, "\243ssd") &&
           take_number(rest, &storage->ssd);
}

/* Sets *out to the params if they come next, and else to NULL. */
static bool take_params(pk_span *rest, pk_document *document, const msgpack_object **out) {
    pk_span encoded;
    *out = take(rest, "\246params") ? pk_document_root(document) : NULL;
    return !*out ||
           (take_value(rest, &encoded) && pk_document_read(document, encoded) == PLANKEY_OK);
}

/* The start of a map of at most 15 entries, and their number. */
static bool take_map(pk_span *rest, int *count) {
    unsigned tag = rest->size ? (uint8_t)rest->data[0] : 0;
    *count = (int)(tag & 15);
    advance(rest, rest->size != 0);
    return (tag & 0xf0) == 0x80;
}

/* `shards` holds a table's shards until the names that follow them have been read. */
static bool take_table(pk_span *rest, plankey_plan *plan, pk_buffer *shards) {
    pk_document document = {0};
    const msgpack_object *params = NULL;
    pk_span names[3];
    size_t count = 0;
    size_t dims = 0;
    int fields = 0;
    bool ok = take_map(rest, &fields) && take(rest, "\243fqn") && take_string(rest, &names[0]) &&
              take_params(rest, &document, &params) && fields == 4 + (params != NULL) &&
              take(rest, "\246shards") && take_array(rest, &count) && count;
    pk_buffer_clear(shards);
    for (size_t i = 0; ok && i < count; i++) {
        pk_placed_shard next = {0};
        ok = take_shard(rest, &next, &dims) && pk_buffer_append(shards, &next, sizeof next);
    }
    ok = ok && take(rest, "\255sharding_type") && take_string(rest, &names[1]) &&
         take(rest, "\256compute_kernel") && take_string(rest, &names[2]) &&
         pk_plan_add_table(plan, names, dims, params) == PLANKEY_OK;
    for (size_t i = 0; ok && i < count; i++) {
        const pk_placed_shard *next = &PK_ITEMS(shards, pk_placed_shard)[i];
        ok = pk_plan_add_shard(plan, next->rank, &next->shard) == PLANKEY_OK;
    }
    pk_document_free(&document);
    return ok;
}

bool pk_plan_read_in_one_pass(plankey_plan *plan, pk_span data) {
    pk_document document = {0};
    pk_buffer shards = {0};
    const msgpack_object *params = NULL;
    pk_span text;
    size_t count = 0;
    int fields = 0;
    bool ok =
        take_map(&data, &fields) && take(&data, "\246format") && take_string(&data, &text) &&
        pk_span_equal(text, pk_span_of(PK_PLAN_FORMAT)) && take_params(&data, &document, &params) &&
        pk_plan_keep_params(plan, params, PK_FIELD(NULL, "params"), &plan->params) == PLANKEY_OK &&
        take(&data, "\246tables") && take_array(&data, &count);
    for (size_t i = 0; ok && i < count; i++) {
        ok = take_table(&data, plan, &shards);
    }
    if (ok && take(&data, "\250producer")) {
        ok = take_string(&data, &text) &&
             pk_plan_keep_name(plan, text, NULL, &plan->producer) == PLANKEY_OK;
    }
    ok = ok && !data.size && fields == 2 + plan->params.present + plan->producer.present;
    pk_document_free(&document);
    pk_buffer_free(&shards);
    if (!ok) {
        pk_buffer_free(&plan->text);
        pk_buffer_free(&plan->tables);
        pk_buffer_free(&plan->shards);
        *plan = (plankey_plan){0};
    }
    return ok;
}
