#include "cache/cache.h"
#include "cache/naming.h"
#include "support/caches.h"
#include "support/files.h"
#include "support/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char *root;
static plankey_cache *cache;
static plankey_key key;

static void set_up(void) {
    cache = open_cache(root = scratch_directory());
    key = key_of_text("key");
}

static void tear_down(void) {
    plankey_cache_close(cache);
}

static plankey_status accept_only(void *user, const uint8_t *data, size_t size) {
    return size == strlen(user) && memcmp(data, user, size) == 0 ? PLANKEY_OK : PLANKEY_UNFIT;
}

START_TEST(the_first_writer_wins) {
    plankey_result *result = NULL;
    assert_misses(cache, &key);
    ck_assert_int_eq(cache_text(cache, &key, ""), PLANKEY_STORED);
    assert_ok(plankey_cache_put(cache, &key, "second", 6, NULL, &result));
    ck_assert_int_eq(plankey_result_outcome(result), PLANKEY_FOUND);
    ck_assert(result_is(result, ""));
    assert_serves(cache, &key, "");
    assert_ok(plankey_cache_remove(cache, &key));
    assert_misses(cache, &key);
    assert_status(plankey_cache_remove(cache, &key), PLANKEY_MISS);
}
END_TEST

START_TEST(each_caller_gets_the_first_slot_that_it_accepts) {
    char text[] = "payload 0";
    plankey_call_options picky = {.size = sizeof picky, .accept = accept_only, .user = text};
    plankey_result *result = NULL;
    for (int pass = 0; pass < 2; pass++) {
        for (text[8] = '0'; text[8] <= 'D'; text[8]++) {
            plankey_outcome expected = pass ? PLANKEY_HIT : PLANKEY_STORED;
            assert_ok(
                plankey_cache_get_or_compute(cache, &key, compute_text, text, &picky, &result));
            ck_assert_int_eq(plankey_result_outcome(result), expected);
            ck_assert(result_is(result, text));
        }
    }
    assert_serves(cache, &key, "payload 0");
    assert_status(plankey_cache_put(cache, &key, "other", 5, &picky, NULL), PLANKEY_UNFIT);
    ck_assert_uint_eq(count_files(root, ".20"), 1);
    assert_ok(plankey_cache_remove(cache, &key));
    ck_assert_uint_eq(count_files(root, ".7") + count_files(root, ".20"), 0);
}
END_TEST

START_TEST(a_key_whose_every_slot_is_damaged_starts_again) {
    cache_text(cache, &key, "first");
    for (unsigned slot = 0; slot < PK_SLOTS; slot++) {
        write_file(entry_path(cache, &key, slot).text, "junk", 4);
    }
    assert_misses(cache, &key);
    ck_assert_int_eq(cache_text(cache, &key, "second"), PLANKEY_STORED);
    assert_serves(cache, &key, "second");
    ck_assert_uint_eq(count_files(root, ".1"), 0);
}
END_TEST

START_TEST(any_truncation_or_flipped_bit_is_a_miss) {
    cache_text(cache, &key, "payload");
    pk_file_path path = entry_path(cache, &key, 0);
    pk_buffer whole = read_file(path.text);
    for (size_t size = 0; size < whole.size; size++) {
        write_file(path.text, whole.data, size);
        assert_misses(cache, &key);
    }
    for (size_t bit = 0; bit < 8 * whole.size; bit++) {
        whole.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        write_file(path.text, whole.data, whole.size);
        assert_misses(cache, &key);
        whole.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    pk_buffer_puts(&whole, "\n");
    write_file(path.text, whole.data, whole.size);
    assert_misses(cache, &key);
    assert_contains(plankey_error_message(), "slot 0 is damaged");
    ck_assert_int_eq(cache_text(cache, &key, "fresh"), PLANKEY_STORED);
    assert_serves(cache, &key, "fresh");
    pk_buffer_free(&whole);
}
END_TEST

START_TEST(what_stands_in_an_entrys_place_is_stepped_over) {
    plankey_key other = key_of_text("other");
    cache_text(cache, &other, "other");
    cache_text(cache, &key, "first");
    ck_assert_int_eq(rename(entry_path(cache, &other, 0).text, entry_path(cache, &key, 0).text), 0);
    ck_assert_int_eq(mkfifo(entry_path(cache, &key, 1).text, 0666), 0);
    ck_assert_int_eq(mkdir(entry_path(cache, &key, 2).text, 0777), 0);
    ck_assert_int_eq(symlink("nowhere", entry_path(cache, &key, 3).text), 0);
    assert_misses(cache, &key);
    assert_contains(plankey_error_message(), "another key");
    ck_assert_int_eq(cache_text(cache, &key, "fresh"), PLANKEY_STORED);
    assert_serves(cache, &key, "fresh");
    ck_assert_int_eq(access(entry_path(cache, &key, 4).text, F_OK), 0);
}
END_TEST

static plankey_status fail_with(void *user, plankey_bytes **out) {
    assert_ok(plankey_bytes_new("partial", 7, out));
    return plankey_error_set(*(plankey_status *)user, "my reason");
}

START_TEST(a_failed_computation_publishes_nothing) {
    plankey_result *result = NULL;
    plankey_status status = PLANKEY_FAILED;
    assert_error(plankey_cache_get_or_compute(cache, &key, fail_with, &status, NULL, &result),
                 PLANKEY_FAILED, "", "my reason");
    status = PLANKEY_UNFIT;
    assert_ok(plankey_cache_get_or_compute(cache, &key, fail_with, &status, NULL, &result));
    ck_assert_int_eq(plankey_result_outcome(result), PLANKEY_UNCACHED);
    ck_assert_str_eq(plankey_result_reason(result), "my reason");
    ck_assert(result_is(result, "partial"));
    assert_misses(cache, &key);
    ck_assert_uint_eq(count_files(root, ".lock"), 0);
}
END_TEST

static bool always(void *user) {
    (void)user;
    return true;
}

START_TEST(a_wait_is_bounded_and_can_be_interrupted) {
    plankey_call_options options = {.size = sizeof options, .interrupted = always};
    plankey_result *result = NULL;
    char hex[PLANKEY_HEX_SIZE];
    char text[] = "mine";
    void *lease = NULL;
    plankey_key_to_hex(&key, hex);
    assert_ok(cache->store.lock(cache->self, pk_name_prefix(cache->top_folder, hex).text, &lease));
    assert_status(plankey_cache_get_or_compute(cache, &key, compute_text, text, &options, &result),
                  PLANKEY_INTERRUPTED);
    options = (plankey_call_options){.size = sizeof options, .wait_seconds = 0.05};
    assert_ok(plankey_cache_get_or_compute(cache, &key, compute_text, text, &options, &result));
    ck_assert(result_is(result, text));
    cache->store.unlock(cache->self, lease);
}
END_TEST

START_TEST(a_broken_store_is_no_miss_and_costs_only_the_computation) {
    plankey_result *result = NULL;
    cache_text(cache, &key, "a file");
    plankey_cache *broken = open_cache(entry_path(cache, &key, 0).text);
    assert_error(plankey_cache_get(broken, &key, NULL, &result), PLANKEY_STORE, "", "directory");
    assert_status(plankey_cache_put(broken, &key, "x", 1, NULL, NULL), PLANKEY_STORE);
    assert_ok(
        plankey_cache_get_or_compute(broken, &key, compute_text, (char[]){"x"}, NULL, &result));
    ck_assert_int_eq(plankey_result_status(result), PLANKEY_STORE);
    ck_assert(result_is(result, "x"));
    plankey_cache_close(broken);
}
END_TEST

START_TEST(read_only_and_off_write_nothing) {
    plankey_key other = key_of_text("other");
    cache_text(cache, &key, "there");
    age_entry(cache, &key, 7200);
    size_t files = count_files(root, "");
    setenv("PLANKEY_MODE", "off", 1);
    plankey_cache *reader =
        open_cache_with(root, (plankey_cache_options){.mode = PLANKEY_MODE_READ_ONLY});
    plankey_cache *off = open_cache(root);
    assert_serves(reader, &key, "there");
    assert_misses(off, &key);
    ck_assert_int_eq(cache_text(reader, &key, "new"), PLANKEY_FOUND);
    ck_assert_int_eq(cache_text(reader, &other, "new"), PLANKEY_UNCACHED);
    ck_assert_int_eq(cache_text(off, &key, "new"), PLANKEY_UNCACHED);
    assert_error(plankey_cache_remove(reader, &key), PLANKEY_INVALID, "", "read-only");
    plankey_cache_close(reader);
    plankey_cache_close(off);

    struct stat info;
    plankey_stats stats = {.size = sizeof stats};
    assert_ok(plankey_cache_stats(cache, &stats));
    ck_assert_uint_eq(stats.hits + stats.misses, 0);
    ck_assert_uint_eq(count_files(root, ""), files);
    ck_assert(stat(entry_path(cache, &key, 0).text, &info) == 0 &&
              info.st_mtime < time(NULL) - 7000);
}
END_TEST

START_TEST(bad_settings_are_named) {
    static const char *const names[] = {"PLANKEY_MODE", "PLANKEY_LOCKS", "PLANKEY_MAX_SIZE",
                                        "PLANKEY_TIMEOUT", "PLANKEY_SECRET_FILE"};
    plankey_cache *other = NULL;
    setenv(names[_i], "nonsense", 1);
    assert_error(plankey_cache_open(root, NULL, &other), PLANKEY_INVALID, "", names[_i]);
    ck_assert_ptr_null(other);
}
END_TEST

static void assert_location(const char *url, const char *expected) {
    plankey_cache *other = open_cache(url);
    ck_assert_str_eq(plankey_cache_location(other), expected);
    plankey_cache_close(other);
}

START_TEST(a_cache_is_named_by_argument_then_environment) {
    setenv("HOME", "/home/a", 1);
    setenv("XDG_CACHE_HOME", "relative", 1);
    assert_location(NULL, "/home/a/.cache/plankey");
    setenv("XDG_CACHE_HOME", "/xdg", 1);
    assert_location(NULL, "/xdg/plankey");
    setenv("PLANKEY_CACHE", "~/plans/", 1);
    assert_location(NULL, "/home/a/plans");
    assert_location("file:///a%20b", "/a b");
    ck_assert_int_eq(chdir("/usr"), 0);
    assert_location("100%", "/usr/100%");
}
END_TEST

static plankey_status collect(void *user, const plankey_key *listed, uint64_t size, int64_t used) {
    ck_assert(size > 0 && used > 0);
    pk_buffer_append(user, listed, sizeof *listed);
    return PLANKEY_OK;
}

START_TEST(listing_is_in_order_and_by_prefix) {
    static const char *const prefixes[] = {NULL, "a", "AB", "ab0", "ab1", "c"};
    static const size_t counts[] = {4, 3, 2, 2, 0, 0};
    static const plankey_key keys[] = {{{0x01}}, {{0xab}}, {{0xab, 0x01}}, {{0xac}}};
    for (size_t i = PK_COUNT(keys); i-- > 0;) {
        cache_text(cache, &keys[i], "x");
    }
    for (size_t i = 0; i < PK_COUNT(prefixes); i++) {
        pk_buffer found = {0};
        assert_ok(plankey_cache_list(cache, prefixes[i], collect, &found));
        ck_assert(pk_span_equal(pk_buffer_span(&found),
                                (pk_span){(const char *)&keys[i > 0], counts[i] * sizeof key}));
        pk_buffer_free(&found);
    }
    assert_error(plankey_cache_list(cache, "../", collect, NULL), PLANKEY_INVALID, "", "hex");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_first_writer_wins);
    tcase_add_test(tests, each_caller_gets_the_first_slot_that_it_accepts);
    tcase_add_test(tests, a_key_whose_every_slot_is_damaged_starts_again);
    tcase_add_test(tests, any_truncation_or_flipped_bit_is_a_miss);
    tcase_add_test(tests, what_stands_in_an_entrys_place_is_stepped_over);
    tcase_add_test(tests, a_failed_computation_publishes_nothing);
    tcase_add_test(tests, a_wait_is_bounded_and_can_be_interrupted);
    tcase_add_test(tests, a_broken_store_is_no_miss_and_costs_only_the_computation);
    tcase_add_test(tests, read_only_and_off_write_nothing);
    tcase_add_loop_test(tests, bad_settings_are_named, 0, 5);
    tcase_add_test(tests, a_cache_is_named_by_argument_then_environment);
    tcase_add_test(tests, listing_is_in_order_and_by_prefix);
}
