#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "support/suite.h"

#include <locale.h>

START_TEST(control_characters_are_escaped_once) {
    static const char expected[] = "a\\u001b[2J\\n\\u009b\\u202e\\xff\xc3\xa9";
    static const char raw[] = {'a',    0x1b,   '[',    '2',    'J',    '\n',   '\xc2', '\x9b',
                               '\xe2', '\x80', '\xae', '\xff', '\xc3', '\xa9', 0};
    char once[64];
    char twice[64];
    pk_text_escape_into(once, sizeof once, pk_span_of(raw));
    pk_text_escape_into(twice, sizeof twice, pk_span_of(once));
    ck_assert_str_eq(once, expected);
    ck_assert_str_eq(twice, expected);
    plankey_error_set(PLANKEY_FAILED, raw);
    ck_assert_str_eq(plankey_error_message(), expected);
    ck_assert_uint_eq(pk_text_escape_into(once, 3, pk_span_of("a\xc3\xa9")), 1);
    ck_assert_str_eq(once, "a");
}
END_TEST

static void assert_text(pk_short_text actual, const char *expected) {
    ck_assert_str_eq(actual.text, expected);
}

START_TEST(numbers_read_and_print_alike_in_every_locale) {
    static const char *const locales[] = {"C", "de_DE.UTF-8", "ps_AF.UTF-8"};
    uint64_t size = 0;
    double seconds = 0;
    ck_assert_ptr_nonnull(setlocale(LC_ALL, locales[_i]));
    assert_text(pk_format_float(0.1, false), "0.1");
    assert_text(pk_format_float(0.1 + 0.2, false), "0.30000000000000004");
    assert_text(pk_format_float((double)0.1F, true), "0.1");
    assert_text(pk_format_float(-2, false), "-2.0");
    assert_text(pk_format_float(1.5e300, false), "1.5e+300");
    assert_text(pk_format_size(1023), "1023 B");
    assert_text(pk_format_size(UINT64_C(3) << 29), "1.5 GiB");
    assert_text(pk_format_size(72733949952), "67.74 GiB");
    assert_text(pk_format_seconds(152), "2.5 min");
    ck_assert(pk_parse_size("size", "1.5 GiB", &size) == PLANKEY_OK && size == UINT64_C(3) << 29);
    ck_assert(pk_parse_size("size", "2GB", &size) == PLANKEY_OK && size == 2000000000);
    ck_assert(pk_parse_size("size", "2g", &size) == PLANKEY_OK && size == UINT64_C(2) << 30);
    assert_ok(pk_parse_seconds("time", "1.5h", &seconds));
    ck_assert(seconds == 5400);
}
END_TEST

START_TEST(what_is_no_size_is_refused) {
    static const char *const texts[] = {"", "G", "-1", "1,5G", "1.2.3", "5 apples", "99999999T"};
    uint64_t size = 0;
    for (size_t i = 0; i < PK_COUNT(texts); i++) {
        ck_assert_msg(pk_parse_size("size", texts[i], &size) == PLANKEY_INVALID, "%s", texts[i]);
    }
}
END_TEST

START_TEST(structs_of_other_releases_are_read_by_their_size) {
    struct {
        size_t size, known, later;
    } given = {sizeof given, 7, 0};
    size_t own[2];
    assert_ok(pk_sized_copy(own, sizeof own, &given, "options"));
    ck_assert_uint_eq(own[1], 7);
    given.later = 1;
    assert_error(pk_sized_copy(own, sizeof own, &given, "options"), PLANKEY_INVALID, "", "lacks");
    given.size = sizeof(size_t);
    assert_ok(pk_sized_copy(own, sizeof own, &given, "options"));
    ck_assert_uint_eq(own[1], 0);
    given.size = 0;
    assert_error(pk_sized_copy(own, sizeof own, &given, "options"), PLANKEY_INVALID, "", "sizeof");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, control_characters_are_escaped_once);
    tcase_add_loop_test(tests, numbers_read_and_print_alike_in_every_locale, 0, 3);
    tcase_add_test(tests, what_is_no_size_is_refused);
    tcase_add_test(tests, structs_of_other_releases_are_read_by_their_size);
}
