/* Files, for tests and benchmarks. Each of these aborts if it fails. */
#ifndef TESTS_SUPPORT_FILES_H
#define TESTS_SUPPORT_FILES_H

#include "base/buffer.h"

pk_buffer read_file(const char *path);
void write_file(const char *path, const void *data, size_t size);

/* Regular files below `root` whose names end with `ending`. */
size_t count_files(const char *root, const char *ending);
void remove_tree(const char *root);

#endif
