/* From boxes to digests: sets replicas aside, checks the rest, and adds up their sums. */
#include "tensor/fingerprint.h"

#include "base/text.h"
#include "canon/writer.h"

#include <stdlib.h>

/* Neighbours in the sorted array of all shards. */
typedef struct group {
    const pk_shard **shards;
    size_t count;
} group;

typedef struct finisher {
    plankey_writer tensors;
    plankey_writer *diverged;
    pk_error divergence; /* the first */
    pk_buffer tiles;     /* const pk_shard *: one of each set of replicas of the current tensor */
} finisher;

typedef int order(const pk_shard *a, const pk_shard *b);

static int by_numbers(const int64_t *a, const int64_t *b, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (a[i] != b[i]) {
            return a[i] < b[i] ? -1 : 1;
        }
    }
    return 0;
}

static int by_name(const pk_shard *a, const pk_shard *b) {
    return pk_span_compare(a->name, b->name);
}

static int by_layout(const pk_shard *a, const pk_shard *b) {
    if (a->dtype != b->dtype) {
        return a->dtype < b->dtype ? -1 : 1;
    }
    if (a->ndim != b->ndim) {
        return a->ndim < b->ndim ? -1 : 1;
    }
    return by_numbers(a->shape, b->shape, a->ndim);
}

static int by_box(const pk_shard *a, const pk_shard *b) {
    int result = by_numbers(a->offset, b->offset, a->ndim);
    return result ? result : by_numbers(a->size, b->size, a->ndim);
}

static int by_sum(const pk_shard *a, const pk_shard *b) {
    return memcmp(a->sum, b->sum, sizeof a->sum);
}

static int by_rank(const pk_shard *a, const pk_shard *b) {
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static int sort_by_place(const void *first, const void *second) {
    const pk_shard *a = *(const pk_shard *const *)first;
    const pk_shard *b = *(const pk_shard *const *)second;
    int result = by_name(a, b);
    result = result ? result : by_layout(a, b);
    result = result ? result : by_box(a, b);
    return result ? result : by_rank(a, b);
}

static int sort_by_sum(const void *a, const void *b) {
    return by_sum(*(const pk_shard *const *)a, *(const pk_shard *const *)b);
}

static int sort_by_rank(const void *a, const void *b) {
    return by_rank(*(const pk_shard *const *)a, *(const pk_shard *const *)b);
}

static void sort(group shards, int (*compare)(const void *, const void *)) {
    qsort((void *)shards.shards, shards.count, sizeof(const pk_shard *), compare);
}

/* Takes from `rest`, which is not empty, the shards that equal its first. */
static group take(group *rest, order *compare) {
    group taken = {rest->shards, 1};
    while (taken.count < rest->count && compare(taken.shards[0], taken.shards[taken.count]) == 0) {
        taken.count++;
    }
    *rest = (group){rest->shards + taken.count, rest->count - taken.count};
    return taken;
}

/* The lowest rank of the largest set of equal shards. A tie goes to the lower rank. */
static const pk_shard *most_common(group rest, order *compare) {
    const pk_shard *best = rest.shards[0];
    for (size_t most = 0; rest.count;) {
        group equal = take(&rest, compare);
        sort(equal, sort_by_rank);
        if (equal.count > most || (equal.count == most && equal.shards[0]->rank < best->rank)) {
            best = equal.shards[0];
            most = equal.count;
        }
    }
    return best;
}

static void describe(pk_buffer *out, const pk_shard *shard) {
    pk_buffer_printf(out, "%s ", shard->dtype->name);
    pk_print_dims(out, shard->shape, shard->ndim);
}

/* Sets the error that says which `ranks` differ from `usual`, and how `odd`, their first, does. */
static void explain(const pk_shard *usual, const pk_shard *odd, const pk_buffer *ranks) {
    enum { SHOWN = 8 };
    size_t count = PK_LENGTH(ranks, int64_t);
    pk_buffer text = {0};
    pk_buffer_puts(&text, count > 1 ? "ranks " : "rank ");
    for (size_t i = 0; i < count && i < SHOWN; i++) {
        pk_buffer_printf(&text, "%s%u", i ? ", " : "", (unsigned)PK_ITEMS(ranks, int64_t)[i]);
    }
    if (count > SHOWN) {
        pk_buffer_printf(&text, " and %zu more", count - SHOWN);
    }
    pk_buffer_printf(&text, " differ%s from rank %u", count > 1 ? "" : "s", usual->rank);
    if (by_layout(odd, usual) != 0) {
        pk_buffer_puts(&text, ": ");
        describe(&text, odd);
        pk_buffer_puts(&text, " against ");
        describe(&text, usual);
    } else if (by_numbers(odd->size, odd->shape, odd->ndim) != 0) {
        pk_buffer_puts(&text, " in the box at ");
        pk_print_dims(&text, odd->offset, odd->ndim);
    }
    pk_error_format(PK_SPAN_FIELD(NULL, usual->name), "replicas have diverged: %s",
                    pk_buffer_string(&text));
    pk_buffer_free(&text);
}

/* Notes the ranks that differ from the most of `shards`, in which equal ones are neighbours. */
static plankey_status note_divergence(finisher *self, group shards, order *compare) {
    const pk_shard *usual = most_common(shards, compare);
    const pk_shard *odd = usual;
    pk_buffer ranks = {0};
    int64_t last = -1;
    sort(shards, sort_by_rank);
    for (size_t i = 0; i < shards.count; i++) {
        if (shards.shards[i]->rank != last && compare(shards.shards[i], usual) != 0) {
            odd = last < 0 ? shards.shards[i] : odd;
            last = shards.shards[i]->rank;
            pk_buffer_append(&ranks, &last, sizeof last);
        }
    }
    explain(usual, odd, &ranks);
    pk_error_keep(&self->divergence, PLANKEY_INVALID);
    if (self->diverged) {
        plankey_write_array(self->diverged);
        pk_write_span(self->diverged, usual->name);
        pk_write_ints(self->diverged, PK_ITEMS(&ranks, int64_t), PK_LENGTH(&ranks, int64_t));
        plankey_write_string(self->diverged, plankey_error_message());
        plankey_write_end(self->diverged);
    }
    plankey_status status = pk_buffer_status(&ranks);
    pk_buffer_free(&ranks);
    return status;
}

static bool all_equal(group shards, order *compare) {
    take(&shards, compare);
    return shards.count == 0;
}

/* Keeps one of `replicas` as a tile. Two from one rank are both kept, to be found as an overlap. */
static plankey_status add_tile(finisher *self, group replicas) {
    for (size_t i = 1; i < replicas.count; i++) {
        if (by_rank(replicas.shards[i - 1], replicas.shards[i]) == 0) {
            pk_buffer_append(&self->tiles, &replicas.shards[i - 1], 2 * sizeof(const pk_shard *));
            return pk_buffer_status(&self->tiles);
        }
    }
    pk_buffer_append(&self->tiles, replicas.shards, sizeof(const pk_shard *));
    PK_TRY(pk_buffer_status(&self->tiles));
    if (all_equal(replicas, by_sum)) {
        return PLANKEY_OK;
    }
    sort(replicas, sort_by_sum);
    return note_divergence(self, replicas, by_sum);
}

/* Releases `writer`, which holds an open array. */
static plankey_status end_and_hash(plankey_writer *writer, char hex[PLANKEY_HEX_SIZE]) {
    plankey_key key;
    plankey_write_end(writer);
    plankey_status status = plankey_key_of_value(writer, &key);
    if (status == PLANKEY_OK) {
        plankey_key_to_hex(&key, hex);
    }
    pk_writer_release(writer);
    return status;
}

static plankey_status write_tensor(finisher *self, const pk_shard *layout, const uint8_t *sum) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_writer hashed = {0};
    plankey_write_array(&hashed);
    plankey_write_string(&hashed, PK_FINGERPRINT_FORMAT);
    plankey_write_string(&hashed, layout->dtype->name);
    pk_write_ints(&hashed, layout->shape, layout->ndim);
    plankey_write_bytes(&hashed, sum, PK_BLOCK);
    PK_TRY(end_and_hash(&hashed, hex));

    pk_write_span(&self->tensors, layout->name);
    plankey_write_map(&self->tensors);
    pk_write_text_field(&self->tensors, "dtype", pk_span_of(layout->dtype->name));
    plankey_write_string(&self->tensors, "shape");
    pk_write_ints(&self->tensors, layout->shape, layout->ndim);
    pk_write_text_field(&self->tensors, "digest", pk_span_of(hex));
    plankey_write_end(&self->tensors);
    return PLANKEY_OK;
}

static bool has_elements(const pk_shard *layout) {
    for (size_t i = 0; i < layout->ndim; i++) {
        if (layout->shape[i] == 0) {
            return false;
        }
    }
    return true;
}

static plankey_status finish_tensor(finisher *self, group rest) {
    const pk_shard *layout = rest.shards[0];
    if (!all_equal(rest, by_layout)) {
        return note_divergence(self, rest, by_layout);
    }
    pk_buffer_clear(&self->tiles);
    while (rest.count) {
        group replicas = take(&rest, by_box);
        if (!replicas.shards[0]->empty) {
            PK_TRY(add_tile(self, replicas));
        }
    }
    group tiles = {PK_ITEMS(&self->tiles, const pk_shard *),
                   PK_LENGTH(&self->tiles, const pk_shard *)};
    uint8_t sum[PK_BLOCK] = {0};
    for (size_t i = 0; i < tiles.count; i++) {
        for (size_t byte = 0; byte < sizeof sum; byte++) {
            sum[byte] ^= tiles.shards[i]->sum[byte];
        }
    }
    plankey_status status =
        has_elements(layout) ? pk_check_tiling(layout, tiles.shards, tiles.count) : PLANKEY_OK;
    if (status != PLANKEY_OK) {
        pk_error_nest(PK_SPAN_FIELD(NULL, layout->name));
        return status;
    }
    return write_tensor(self, layout, sum);
}

static plankey_status finish_tensors(finisher *self, group rest) {
    if (rest.count) {
        sort(rest, sort_by_place);
    }
    plankey_write_map(&self->tensors);
    while (rest.count) {
        PK_TRY(finish_tensor(self, take(&rest, by_name)));
    }
    plankey_write_end(&self->tensors);
    return pk_error_raise(&self->divergence);
}

plankey_status pk_fingerprint_digest(pk_span tensors, char hex[PLANKEY_HEX_SIZE]) {
    plankey_writer hashed = {0};
    plankey_write_array(&hashed);
    plankey_write_string(&hashed, PK_FINGERPRINT_FORMAT);
    pk_write_canonical(&hashed, tensors);
    return end_and_hash(&hashed, hex);
}

plankey_status pk_fingerprint_finish(const plankey_fingerprint *fingerprint,
                                     char hex[PLANKEY_HEX_SIZE], plankey_bytes **tensors,
                                     plankey_writer *diverged) {
    finisher self = {.diverged = diverged};
    pk_buffer all = {0};
    pk_span table;
    hex[0] = '\0';
    if (tensors) {
        *tensors = NULL;
    }
    pk_buffer_append(&all, fingerprint->shards.data, fingerprint->shards.size);
    plankey_status status = pk_buffer_status(&all);
    if (status == PLANKEY_OK) {
        status = finish_tensors(
            &self, (group){PK_ITEMS(&all, const pk_shard *), PK_LENGTH(&all, const pk_shard *)});
    }
    if (status == PLANKEY_OK) {
        status = pk_writer_span(&self.tensors, &table);
    }
    if (status == PLANKEY_OK) {
        status = pk_fingerprint_digest(table, hex);
    }
    if (status == PLANKEY_OK && tensors) {
        status = pk_writer_finish(&self.tensors, tensors);
    }
    pk_writer_release(&self.tensors);
    pk_buffer_free(&self.tiles);
    pk_buffer_free(&all);
    return status;
}

plankey_status plankey_fingerprint_finish(const plankey_fingerprint *fingerprint,
                                          char hex[PLANKEY_HEX_SIZE], plankey_bytes **tensors) {
    PK_SET(tensors, NULL);
    PK_NEED(fingerprint, hex);
    return pk_fingerprint_finish(fingerprint, hex, tensors, NULL);
}
