/* Values, contexts and plans for Check suites, from JSON that may use ' for ". */
#ifndef TESTS_SUPPORT_VALUES_H
#define TESTS_SUPPORT_VALUES_H

#include "base/buffer.h"
#include "support/suite.h"

/* Canonical msgpack. */
pk_buffer from_json(const char *json);
pk_buffer from_hex(const char *hex);
plankey_writer *writer_of(const char *json);

/* `path` is below tests/. */
pk_buffer load_json(const char *path);
plankey_context *load_context(const char *path);
plankey_plan *load_plan(const char *path);

plankey_key key_of_text(const char *text);

/* Frees the context. */
plankey_key take_key(plankey_context *context);

#define assert_same_key(a, b) ck_assert(memcmp((a).bytes, (b).bytes, PLANKEY_KEY_SIZE) == 0)

#endif
