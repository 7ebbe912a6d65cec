#include "base/spread.h"
#include "base/text.h"
#include "canon/writer.h"
#include "support/suite.h"
#include "support/tensors.h"
#include "tensor/fingerprint.h"

#include <stdlib.h>

enum { RANKS = 3, MOST_TILES = 64 };

typedef struct tile {
    int64_t offset[TEST_DIMS];
    int64_t size[TEST_DIMS];
} tile;

typedef struct tiling {
    tile tiles[MOST_TILES];
    size_t count;
} tiling;

/* Cuts boxes in two at random, so that edges need not line up and some boxes are empty. */
static tiling random_tiling(const dense *whole, uint64_t *state) {
    tiling made = {.count = 1};
    memcpy(made.tiles[0].size, whole->shape, sizeof whole->shape);
    for (int64_t cuts = whole->ndim ? random_below(state, 12) : 0; cuts; cuts--) {
        tile *first = &made.tiles[random_below(state, (int64_t)made.count)];
        tile *second = &made.tiles[made.count++];
        int64_t dim = random_below(state, (int64_t)whole->ndim);
        *second = *first;
        first->size[dim] = random_below(state, first->size[dim] + 1);
        second->offset[dim] += first->size[dim];
        second->size[dim] -= first->size[dim];
    }
    return made;
}

static void merge_and_free(plankey_fingerprint *into, plankey_fingerprint *from) {
    plankey_bytes *part = NULL;
    assert_ok(plankey_fingerprint_export(from, &part));
    assert_ok(plankey_fingerprint_merge(into, plankey_bytes_data(part), plankey_bytes_size(part)));
    plankey_bytes_free(part);
    plankey_fingerprint_free(from);
}

/* Deals the tiles out, some to two ranks if `replicate`, and merges all into one of the ranks. */
static plankey_status finish_tiling(const dense *whole, const tiling *tiles, bool replicate,
                                    uint64_t *state, char *hex) {
    plankey_fingerprint *ranks[RANKS];
    for (uint32_t i = 0; i < RANKS; i++) {
        assert_ok(plankey_fingerprint_new(i, &ranks[i]));
    }
    for (size_t i = 0; i < tiles->count; i++) {
        const tile *box = &tiles->tiles[i];
        int64_t rank = replicate ? random_below(state, RANKS) : 0;
        for (int64_t copies = replicate && !random_below(state, 4) ? 2 : 1; copies; copies--) {
            scattered view;
            scatter(&view, whole, box->offset, box->size, state);
            assert_ok(plankey_fingerprint_add(ranks[(rank + copies) % RANKS], "w", &view.tensor,
                                              whole->shape, box->offset));
            free(view.memory);
        }
    }
    int64_t root = random_below(state, RANKS);
    for (int64_t i = 1; i < RANKS; i++) {
        merge_and_free(ranks[root], ranks[(root + i) % RANKS]);
    }
    plankey_status status = plankey_fingerprint_finish(ranks[root], hex, NULL);
    plankey_fingerprint_free(ranks[root]);
    return status;
}

static void end_and_hash(plankey_writer *writer, char *hex) {
    plankey_key key;
    plankey_write_end(writer);
    assert_ok(plankey_key_of_value(writer, &key));
    plankey_key_to_hex(&key, hex);
    pk_writer_release(writer);
}

/* The fingerprint of {"w": whole}, step by step as the spec gives it. */
static void reference_fingerprint(const dense *whole, char *hex) {
    uint8_t sum[16] = {0};
    plankey_writer writer = {0};
    reference_sum(sum, 0, whole->data, whole->bytes);
    plankey_write_array(&writer);
    plankey_write_string(&writer, "fingerprint/1");
    plankey_write_string(&writer, whole->dtype);
    pk_write_ints(&writer, whole->shape, whole->ndim);
    plankey_write_bytes(&writer, sum, sizeof sum);
    end_and_hash(&writer, hex);

    plankey_write_array(&writer);
    plankey_write_string(&writer, "fingerprint/1");
    plankey_write_map(&writer);
    plankey_write_string(&writer, "w");
    plankey_write_map(&writer);
    pk_write_text_field(&writer, "digest", pk_span_of(hex));
    pk_write_text_field(&writer, "dtype", pk_span_of(whole->dtype));
    plankey_write_string(&writer, "shape");
    pk_write_ints(&writer, whole->shape, whole->ndim);
    plankey_write_end(&writer);
    plankey_write_end(&writer);
    end_and_hash(&writer, hex);
}

START_TEST(random_tilings_agree_with_the_reference) {
    uint64_t state = 1;
    for (int i = 0; i < 2000; i++) {
        char expected[PLANKEY_HEX_SIZE];
        char actual[PLANKEY_HEX_SIZE];
        dense whole = dense_random(&state);
        tiling tiles = random_tiling(&whole, &state);
        reference_fingerprint(&whole, expected);
        assert_ok(finish_tiling(&whole, &tiles, true, &state, actual));
        ck_assert_str_eq(actual, expected);
        free(whole.data);
    }
}
END_TEST

/* Counts the boxes at each element in turn, and describes the first where that is not 1. */
static void first_fault(const dense *whole, const tiling *tiles, pk_buffer *out) {
    for (int64_t n = 0; n < (int64_t)whole->bytes / whole->item_size && !out->size; n++) {
        int64_t element[TEST_DIMS];
        size_t holders = 0;
        for (int64_t rest = n, i = (int64_t)whole->ndim; i--; rest /= whole->shape[i]) {
            element[i] = rest % whole->shape[i];
        }
        for (const tile *box = tiles->tiles; box < tiles->tiles + tiles->count; box++) {
            bool inside = true;
            for (size_t i = 0; i < whole->ndim; i++) {
                inside &=
                    element[i] >= box->offset[i] && element[i] < box->offset[i] + box->size[i];
            }
            holders += inside;
        }
        if (holders != 1) {
            pk_buffer_puts(out, holders ? "overlap: " : "gap: no rank holds ");
            pk_buffer_puts(out, "the element ");
            pk_print_dims(out, element, whole->ndim);
        }
    }
}

START_TEST(the_first_gap_or_overlap_is_named) {
    uint64_t state = 2;
    int faults = 0;
    for (int i = 0; i < 1500; i++) {
        char hex[PLANKEY_HEX_SIZE];
        pk_buffer fault = {0};
        dense whole = dense_random(&state);
        tiling tiles = random_tiling(&whole, &state);
        tile *box = &tiles.tiles[random_below(&state, (int64_t)tiles.count)];
        if (i % 3 == 0 || whole.ndim == 0) {
            tiles.tiles[tiles.count++] = *box;
        } else if (i % 3 == 1) {
            /* A moved box leaves the number of elements right. */
            int64_t dim = random_below(&state, (int64_t)whole.ndim);
            box->offset[dim] = random_below(&state, whole.shape[dim] - box->size[dim] + 1);
        } else {
            box->size[0] /= 2;
        }
        first_fault(&whole, &tiles, &fault);
        plankey_status status = finish_tiling(&whole, &tiles, false, &state, hex);
        if (fault.size) {
            assert_error(status, PLANKEY_INVALID, "w", pk_buffer_string(&fault));
            faults++;
        } else {
            assert_ok(status);
        }
        pk_buffer_free(&fault);
        free(whole.data);
    }
    ck_assert_int_gt(faults, 500);
}
END_TEST

static void add_text(plankey_fingerprint *into, uint32_t rank, const char *name, const char *dtype,
                     const char *text, const int64_t *shape, const int64_t *offset) {
    plankey_fingerprint *part = NULL;
    int64_t size = (int64_t)strlen(text);
    plankey_tensor box = {sizeof box, dtype, 1, &size, NULL, text};
    assert_ok(plankey_fingerprint_new(rank, &part));
    assert_ok(plankey_fingerprint_add(part, name, &box, shape, offset));
    merge_and_free(into, part);
}

static void assert_refused(plankey_fingerprint *fingerprint, const char *message) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_bytes *tensors = NULL;
    assert_status(plankey_fingerprint_finish(fingerprint, hex, &tensors), PLANKEY_INVALID);
    ck_assert_str_eq(plankey_error_message(), message);
    ck_assert_ptr_null(tensors);
    plankey_fingerprint_free(fingerprint);
}

START_TEST(the_minority_of_replicas_is_named) {
    plankey_fingerprint *all = NULL;
    assert_ok(plankey_fingerprint_new(0, &all));
    for (uint32_t rank = 0; rank < 3; rank++) {
        add_text(all, rank, "w", "uint8", "ab", (int64_t[]){4}, NULL);
        add_text(all, rank, "w", "uint8", rank ? "cd" : "ce", (int64_t[]){4}, (int64_t[]){2});
    }
    assert_refused(all, "w: replicas have diverged: rank 0 differs from rank 1 in the box at [2]");

    assert_ok(plankey_fingerprint_new(0, &all));
    for (uint32_t rank = 20; rank--;) {
        add_text(all, rank, "w", "uint8", rank % 2 ? "a" : "b", NULL, NULL);
    }
    assert_refused(all, "w: replicas have diverged: ranks 1, 3, 5, 7, 9, 11, 13, 15 and 2 more "
                        "differ from rank 0");
}
END_TEST

START_TEST(ranks_must_agree_on_dtype_and_shape) {
    plankey_fingerprint *all = NULL;
    assert_ok(plankey_fingerprint_new(0, &all));
    add_text(all, 0, "w", "uint8", "ab", NULL, NULL);
    add_text(all, 1, "w", "int8", "abc", NULL, NULL);
    assert_refused(all, "w: replicas have diverged: rank 1 differs from rank 0: int8 [3] against "
                        "uint8 [2]");
}
END_TEST

START_TEST(a_tensor_that_no_rank_holds_is_a_gap) {
    plankey_fingerprint *all = NULL;
    assert_ok(plankey_fingerprint_new(0, &all));
    add_text(all, 0, "w", "uint8", "", (int64_t[]){4}, NULL);
    assert_refused(all, "w: a gap: no rank holds the element [0]");
}
END_TEST

START_TEST(a_box_may_arrive_in_pieces_of_any_size) {
    uint64_t state = 3;
    uint8_t *data = random_bytes(&state, 5 * 7 * 33);
    uint8_t sums[2][PK_BLOCK];
    pk_layout part;
    assert_ok(pk_layout_init(&part, pk_span_of("uint8"), 3, (int64_t[]){5, 7, 33}));
    for (size_t longest = 200; longest; longest--) {
        pk_box box;
        assert_ok(pk_box_init(&box, &part, (int64_t[]){9, 11, 50}, (int64_t[]){1, 2, 3}));
        for (size_t done = 0, size = 0; done < part.bytes; done += size) {
            size =
                pk_smaller(part.bytes - done, 1 + (size_t)random_below(&state, (int64_t)longest));
            pk_box_add(&box, (pk_rows){data + done, size, 1, 0});
        }
        memcpy(sums[longest < 200], box.sum, PK_BLOCK);
        ck_assert(longest == 200 || memcmp(sums[0], sums[1], PK_BLOCK) == 0);
    }
    free(data);
}
END_TEST

START_TEST(a_failed_call_changes_nothing) {
    char before[PLANKEY_HEX_SIZE];
    char after[PLANKEY_HEX_SIZE];
    plankey_fingerprint *all = NULL;
    plankey_bytes *part = NULL;
    plankey_tensor box = {sizeof box, "uint8", 1, (int64_t[]){2}, NULL, "ab"};
    assert_ok(plankey_fingerprint_new(0, &all));
    add_text(all, 0, "a", "uint8", "ab", NULL, NULL);
    add_text(all, 0, "b", "uint8", "cd", NULL, NULL);
    assert_ok(plankey_fingerprint_finish(all, before, NULL));
    assert_error(plankey_fingerprint_add(all, "c", &box, (int64_t[]){4}, (int64_t[]){3}),
                 PLANKEY_INVALID, "c", "size 2 at offset 3 lies outside dimension 0");
    assert_error(plankey_fingerprint_add(all, "c", &box, (int64_t[]){4}, (int64_t[]){-1}),
                 PLANKEY_INVALID, "c", "lies outside");
    assert_status(plankey_fingerprint_add(all, "\xff", &box, NULL, NULL), PLANKEY_INVALID);
    assert_status(plankey_fingerprint_add(all, NULL, &box, NULL, NULL), PLANKEY_INVALID);

    assert_ok(plankey_fingerprint_export(all, &part));
    uint8_t *data = plankey_bytes_data(part);
    size_t size = plankey_bytes_size(part);
    for (size_t cut = 0; cut < size; cut++) {
        assert_status(plankey_fingerprint_merge(all, data, cut), PLANKEY_INVALID);
    }
    data[size - PK_BLOCK - 3] = 0xff; /* the last box's rank becomes -1 */
    assert_error(plankey_fingerprint_merge(all, data, size), PLANKEY_INVALID, "[2]", "expected");
    assert_error(plankey_fingerprint_merge(all, "\x90", 1), PLANKEY_INVALID, "", "not an exported");
    assert_ok(plankey_fingerprint_finish(all, after, NULL));
    ck_assert_str_eq(after, before);
    plankey_bytes_free(part);
    plankey_fingerprint_free(all);
}
END_TEST

/* Sums `view` twice, as the two halves of a box that lies inside a wider tensor. */
static void sum_halves(const pk_view *view, bool spread, uint8_t sum[PK_BLOCK]) {
    pk_layout part;
    pk_box box;
    const int64_t *shape = view->layout.shape;
    const int64_t size[] = {2 * shape[0], shape[1], shape[2]};
    assert_ok(pk_layout_init(&part, pk_span_of("int16"), 3, size));
    assert_ok(pk_box_init(&box, &part, (int64_t[]){size[0] + 1, size[1] + 2, size[2] + 3},
                          (int64_t[]){1, 1, 3}));
    for (int half = 0; half < 2; half++) {
        assert_ok(spread ? pk_box_add_view(&box, view) : pk_view_read(view, pk_box_add, &box));
    }
    ck_assert_uint_eq(box.added, part.bytes);
    memcpy(sum, box.sum, PK_BLOCK);
}

START_TEST(threads_give_the_sum_that_one_thread_gives) {
    static const int64_t shapes[][3] = {{1, 1, 1600001}, {2, 801, 1001}, {20011, 2, 41}};
    uint64_t state = 7;
    for (size_t i = 0; i < 3 * PK_COUNT(shapes); i++) {
        const int64_t *shape = shapes[i / 3];
        dense whole = {"int16", 2, 3, {shape[0], shape[1], shape[2]}, 0, NULL};
        scattered copy;
        pk_view view;
        uint8_t sums[2][PK_BLOCK];
        whole.bytes = (size_t)(2 * shape[0] * shape[1] * shape[2]);
        whole.data = random_bytes(&state, whole.bytes);
        scatter(&copy, &whole, (int64_t[]){0, 0, 0}, shape, &state);
        plankey_tensor packed = {sizeof packed, "int16", 3, shape, NULL, whole.data};
        assert_ok(pk_view_init(&view, &packed));
        sum_halves(&view, false, sums[0]);
        assert_ok(pk_view_init(&view, i % 3 ? &copy.tensor : &packed));
        sum_halves(&view, true, sums[1]);
        ck_assert_mem_eq(sums[0], sums[1], PK_BLOCK);
        free(copy.memory);
        free(whole.data);
    }
}
END_TEST

static plankey_status fail_at_50(void *user, size_t index) {
    (void)user;
    return index == 50 ? pk_invalid(PK_FIELD(NULL, "w"), "task 50 failed") : PLANKEY_OK;
}

START_TEST(threads_keep_to_the_limit_and_pass_on_a_failure) {
    assert_ok(pk_spread(fail_at_50, NULL, 50, PK_MOST_THREADS));
    assert_error(pk_spread(fail_at_50, NULL, 99, PK_MOST_THREADS), PLANKEY_INVALID, "w", "task 50");
    unsetenv("OMP_NUM_THREADS");
    size_t allowed = pk_thread_count();
    setenv("OMP_NUM_THREADS", "1000", 1);
    ck_assert_uint_eq(pk_thread_count(), allowed);
    setenv("OMP_NUM_THREADS", "1", 1);
    ck_assert_uint_eq(pk_thread_count(), 1);
    unsetenv("OMP_NUM_THREADS");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, random_tilings_agree_with_the_reference);
    tcase_add_test(tests, the_first_gap_or_overlap_is_named);
    tcase_add_test(tests, the_minority_of_replicas_is_named);
    tcase_add_test(tests, ranks_must_agree_on_dtype_and_shape);
    tcase_add_test(tests, a_tensor_that_no_rank_holds_is_a_gap);
    tcase_add_test(tests, a_box_may_arrive_in_pieces_of_any_size);
    tcase_add_test(tests, a_failed_call_changes_nothing);
    tcase_add_test(tests, threads_give_the_sum_that_one_thread_gives);
    tcase_add_test(tests, threads_keep_to_the_limit_and_pass_on_a_failure);
}
