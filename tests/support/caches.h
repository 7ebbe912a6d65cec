/* Directory caches, for Check suites. */
#ifndef TESTS_SUPPORT_CACHES_H
#define TESTS_SUPPORT_CACHES_H

#include "store/directory.h"
#include "support/suite.h"

/* `options` needs no size. */
plankey_cache *open_cache_with(const char *path, plankey_cache_options options);
plankey_cache *open_cache(const char *path);

/* The file of an entry. */
pk_file_path entry_path(plankey_cache *cache, const plankey_key *key, unsigned slot);

/* Sets the last use of a key's files to so long ago. */
void age_entry(plankey_cache *cache, const plankey_key *key, long seconds);

/* Puts the text, and gives the outcome. */
plankey_outcome cache_text(plankey_cache *cache, const plankey_key *key, const char *text);

/* Whether the result is exactly this text. Frees it. */
bool result_is(plankey_result *result, const char *text);
void assert_serves(plankey_cache *cache, const plankey_key *key, const char *text);
void assert_misses(plankey_cache *cache, const plankey_key *key);

/* A plankey_compute_fn that gives the text at `user`. */
plankey_status compute_text(void *user, plankey_bytes **out);

#endif
