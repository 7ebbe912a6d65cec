/* Copies a value through the public reader and writer alone, for the tests and the fuzzer. */
#ifndef TESTS_SUPPORT_COPY_H
#define TESTS_SUPPORT_COPY_H

#include <plankey/reader.h>

void copy_value(plankey_reader *from, plankey_writer *to);

#endif
