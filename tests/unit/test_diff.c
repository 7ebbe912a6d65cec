#include "support/values.h"

static const struct {
    const char *a, *b, *text;
} cases[] = {
    {"{'a': 1, 'b': NaN}", "{'b': NaN, 'a': 1}", ""},
    {"1", "true", "the value: 1 -> true\n"},
    {"[1, 0.0]", "[1.0, -0.0]", "[0]: 1 -> 1.0\n[1]: 0.0 -> -0.0\n"},
    {"{'a': null}", "{'b': null}", "a: removed null\nb: added null\n"},
    {"{'x': {'y z': [NaN]}}", "{'x': {'y z': [Infinity]}}", "x[\"y z\"][0]: NaN -> Infinity\n"},
    {"[1, 2, 3]", "[0, 1, 2, 3]", "[0]: added 0\n"},
    {"[1, 2, 2, 3]", "[1, 2, 3]", "[2]: removed 2\n"},
    {"[1, 2, 9]", "[1, 5, 6, 9]", "[1]: 2 -> 5\n[2]: added 6\n"},
    {"[]", "{}", "the value: [] -> {}\n"},
    {"'\\u001b[2J'", "18446744073709551616", "the value: \"\\u001b[2J\" -> 18446744073709551616\n"},
    /* Hex, for what JSON lacks: sets, records, bytes and other keys. */
    {"#93d401000102", "#93d401000203", "the value: removed 1\nthe value: added 3\n"},
    {"#91d40100", "#90", "the value: set() -> []\n"},
    {"#93d40200a14181a17801", "#93d40200a14181a17802", "x: 1 -> 2\n"},
    {"#93d40200a14101", "#93d40200a14201", "the value: A(1) -> B(1)\n"},
    {"#8101c40161", "#8101a161", "[1]: bytes(61) -> \"a\"\n"},
    {"#cd0001", "#01", ""},
};

static plankey_diff *diff_of(pk_buffer a, pk_buffer b) {
    plankey_diff *diff = NULL;
    assert_ok(plankey_diff_values(a.data, a.size, b.data, b.size, &diff));
    pk_buffer_free(&a);
    pk_buffer_free(&b);
    return diff;
}

static pk_buffer parse(const char *text) {
    return text[0] == '#' ? from_hex(text + 1) : from_json(text);
}

START_TEST(names_each_path_with_both_values) {
    plankey_diff *diff = diff_of(parse(cases[_i].a), parse(cases[_i].b));
    ck_assert_str_eq(plankey_diff_text(diff), cases[_i].text);
    plankey_diff_free(diff);
}
END_TEST

START_TEST(gives_changes_one_by_one) {
    plankey_diff *diff = diff_of(parse("{'a': [1]}"), parse("{'a': [1, 'x']}"));
    ck_assert_uint_eq(plankey_diff_count(diff), 1);
    ck_assert_str_eq(plankey_diff_path(diff, 0), "a[1]");
    ck_assert_ptr_null(plankey_diff_a(diff, 0));
    ck_assert_str_eq(plankey_diff_b(diff, 0), "\"x\"");
    ck_assert_ptr_null(plankey_diff_effects(diff, 0));
    ck_assert_ptr_null(plankey_diff_path(diff, 1));
    plankey_diff_free(diff);
}
END_TEST

START_TEST(long_strings_are_shown_where_they_differ) {
    char a[5000];
    char b[sizeof a];
    memset(a, 'a', sizeof a);
    a[0] = a[sizeof a - 2] = '\'';
    a[sizeof a - 1] = '\0';
    memcpy(b, a, sizeof a);
    b[3000] = 'B';
    plankey_diff *diff = diff_of(parse(a), parse(b));
    assert_contains(plankey_diff_b(diff, 0), "aaaBaaa");
    ck_assert_uint_lt(strlen(plankey_diff_text(diff)), 500);
    plankey_diff_free(diff);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, names_each_path_with_both_values, 0, PK_COUNT(cases));
    tcase_add_test(tests, gives_changes_one_by_one);
    tcase_add_test(tests, long_strings_are_shown_where_they_differ);
}
