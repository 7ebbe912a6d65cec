#include "support/suite.h"

static void assert_hex(const plankey_key *key, const char *expected) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_key_to_hex(key, hex);
    ck_assert_str_eq(hex, expected);
}

START_TEST(forms_of_a_known_digest) {
    plankey_key key;
    char decimal[PLANKEY_DECIMAL_SIZE];
    assert_ok(plankey_key_of_bytes("abc", 3, &key));
    assert_hex(&key, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    plankey_key_to_decimal(&key, decimal);
    ck_assert_str_eq(
        decimal, "84342368487090800366523834928142263660104883695016514377462985829716817089965");
    ck_assert_uint_eq(plankey_key_to_u64(&key), 0xba7816bf8f01cfeaU);
    assert_ok(plankey_key_of_bytes(NULL, 0, &key));
    assert_hex(&key, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
}
END_TEST

START_TEST(decimal_at_both_ends) {
    plankey_key key = {{0}};
    char decimal[PLANKEY_DECIMAL_SIZE];
    plankey_key_to_decimal(&key, decimal);
    ck_assert_str_eq(decimal, "0");
    memset(&key, 0xff, sizeof key);
    plankey_key_to_decimal(&key, decimal);
    ck_assert_str_eq(
        decimal, "115792089237316195423570985008687907853269984665640564039457584007913129639935");
}
END_TEST

START_TEST(hex_is_read_in_either_case_and_whole) {
    plankey_key key;
    assert_ok(plankey_key_from_hex(
        "BA7816BF8F01CFEA414140DE5DAE2223b00361a396177a9cb410ff61f20015ad", &key));
    assert_hex(&key, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_error(plankey_key_from_hex("ba78", &key), PLANKEY_INVALID, "", "64 hex digits");
    assert_status(plankey_key_from_hex(
                      "ga7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", &key),
                  PLANKEY_INVALID);
}
END_TEST

START_TEST(a_value_is_keyed_by_its_canonical_bytes) {
    plankey_writer *writer = NULL;
    plankey_key key;
    char expected[PLANKEY_DECIMAL_SIZE];
    char actual[PLANKEY_DECIMAL_SIZE];
    assert_ok(plankey_writer_new(&writer));
    assert_error(plankey_key_of_value(writer, &key), PLANKEY_INVALID, "", "no value");
    plankey_write_string(writer, "xyz");
    assert_ok(plankey_hash_sha256_to_int(writer, actual));
    assert_ok(plankey_key_of_bytes("\xa3xyz", 4, &key));
    plankey_key_to_decimal(&key, expected);
    ck_assert_str_eq(actual, expected);
    plankey_writer_free(writer);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, forms_of_a_known_digest);
    tcase_add_test(tests, decimal_at_both_ends);
    tcase_add_test(tests, hex_is_read_in_either_case_and_whole);
    tcase_add_test(tests, a_value_is_keyed_by_its_canonical_bytes);
}
