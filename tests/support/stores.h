/* Stores, called through their vtables, for Check suites. */
#ifndef TESTS_SUPPORT_STORES_H
#define TESTS_SUPPORT_STORES_H

#include "store/open.h"
#include "support/suite.h"

/* The URL is a printf format. */
pk_store open_store(double timeout, const char *format, ...) __attribute__((format(printf, 2, 3)));
void close_store(pk_store store);

/* Opens and closes the store, and says how the opening went. */
plankey_status try_to_open(const char *url);

plankey_status put_text(pk_store store, const char *name, const char *text);

/* Reads the object and drops it. */
plankey_status probe(pk_store store, const char *name);
void assert_holds(pk_store store, const char *name, const char *text);

/* Forks, runs `run` in the child, which must not use Check's assertions, and gives its result. */
pid_t start_child(int (*run)(void *user), void *user);
int finish_child(pid_t child);

#endif
