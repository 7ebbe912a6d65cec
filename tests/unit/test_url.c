#include "store/url.h"
#include "support/suite.h"

static void assert_decoded(pk_span part, const char *expected) {
    pk_buffer text = {0};
    pk_url_decode(&text, part);
    ck_assert_str_eq(pk_buffer_string(&text), expected);
    pk_buffer_free(&text);
}

static const struct {
    const char *text, *user, *password, *host;
    uint16_t port;
    const char *path;
} good[] = {
    {"redis://cache", "", "", "cache", 0, ""},
    {"redis://ann:a%2Fb%3f%25@cache.example:65535/3", "ann", "a/b?%", "cache.example", 65535, "/3"},
    {"redis://:p@ss:w@10.0.0.1?db=1", "", "p@ss:w", "10.0.0.1", 0, ""},
    {"rediss://[::1]:6380/", "", "", "::1", 6380, "/"},
    {"redis+unix://ann:pw@/run/a%40b c.sock?db=2", "ann", "pw", "", 0, "/run/a@b c.sock"},
};

START_TEST(parses_each_part) {
    pk_url url;
    assert_ok(pk_url_parse(good[_i].text, &url));
    assert_decoded(url.user, good[_i].user);
    assert_decoded(url.password, good[_i].password);
    assert_decoded(url.host, good[_i].host);
    assert_decoded(url.path, good[_i].path);
    ck_assert_uint_eq(url.port, good[_i].port);
}
END_TEST

START_TEST(reads_options_in_order) {
    pk_url url;
    pk_span name;
    pk_span value;
    assert_ok(pk_url_parse("redis://h?prefix=a%26b=c&&flag", &url));
    ck_assert(pk_url_next_option(&url.query, &name, &value));
    assert_decoded(name, "prefix");
    assert_decoded(value, "a&b=c");
    ck_assert(pk_url_next_option(&url.query, &name, &value));
    assert_decoded(name, "flag");
    ck_assert_ptr_null(value.data);
    ck_assert(!pk_url_next_option(&url.query, &name, &value));
}
END_TEST

START_TEST(tells_schemes_from_paths) {
    ck_assert(pk_url_has_scheme("ReDiS://h", "redis"));
    ck_assert(!pk_url_has_scheme("rediss://h", "redis"));
    ck_assert(!pk_url_has_scheme("redis://h", "rediss"));
    ck_assert_uint_eq(pk_url_scheme("./redis://h").size, 0);
    ck_assert_uint_eq(pk_url_scheme("://h").size, 0);
}
END_TEST

static const struct {
    const char *text, *cause, *shown;
} bad[] = {
    {"redis://ann:hun/ter@h/0", "ambiguous", "redis://***@h/0"},
    {"redis://ann:123/hunter@h", "ambiguous", "redis://***@h"},
    {"redis://ann:hun?ter@h", "ambiguous", "redis://***"},
    {"redis://h?password=hun@ter", "ambiguous", "redis://***"},
    {"redis://ann:hun#ter@h", "%23", "redis://***"},
    {"redis://ann:hun%ter@h", "bad escape", "redis://h"},
    {"redis://ann:hun%00@h", "bad escape", "redis://h"},
    {"redis://h/%4", "bad escape", "redis://h/%4"},
    {"redis://ann:hunter", "port", "redis://***"},
    {"redis://h:0", "port", "redis://***"},
    {"redis://h:65536", "port", "redis://***"},
    {"redis://h:", "port", "redis://***"},
    {"redis://[::1", "IPv6", "redis://***"},
    {"redis://[::1]x", "IPv6", "redis://***"},
    {"redis://h,password=hunter", "host name", "redis://***"},
    {"redis://:hunter@h/0\n", "control character", "redis://h/0\n"},
    {"redis:/:hunter@h", "scheme", "***@h"},
    {" redis://:hunter@h", "scheme", "***@h"},
    {"simplecache::s3://key:hunter@bucket", "scheme", "***@bucket"},
};

static void assert_shown(const char *url, const char *expected) {
    pk_buffer shown = {0};
    pk_url_redact(&shown, url);
    ck_assert_str_eq(pk_buffer_string(&shown), expected);
    pk_buffer_free(&shown);
}

START_TEST(refuses_without_quoting) {
    pk_url url;
    assert_error(pk_url_parse(bad[_i].text, &url), PLANKEY_INVALID, "", bad[_i].cause);
    ck_assert_ptr_null(strstr(plankey_error_message(), "hun"));
    assert_shown(bad[_i].text, bad[_i].shown);
}
END_TEST

START_TEST(redacts_credentials_and_keeps_the_rest) {
    assert_shown("redis://ann:p@ss@h:1/2?prefix=a&ttl=1d", "redis://h:1/2?prefix=a&ttl=1d");
    assert_shown("redis://h?db=1&password=a&b&ttl=1", "redis://h?db=1&password=***");
    assert_shown("s3://bucket/plans?X-Amz-Signature=abc", "s3://bucket/plans?X-Amz-Signature=***");
    assert_shown("s3://bucket?token", "s3://bucket?***");
    assert_shown("redis+unix://:pw@/run/r.sock", "redis+unix:///run/r.sock");
    assert_shown("/data/a:b@c?d=e", "/data/a:b@c?d=e");
    assert_shown("", "");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, parses_each_part, 0, (int)PK_COUNT(good));
    tcase_add_test(tests, reads_options_in_order);
    tcase_add_test(tests, tells_schemes_from_paths);
    tcase_add_loop_test(tests, refuses_without_quoting, 0, (int)PK_COUNT(bad));
    tcase_add_test(tests, redacts_credentials_and_keeps_the_rest);
}
