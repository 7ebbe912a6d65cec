#include "support/files.h"

#include "base/system.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void require(bool condition, const char *path) {
    if (!condition) {
        perror(path);
        abort();
    }
}

pk_buffer read_file(const char *path) {
    pk_buffer contents = {0};
    int fd = open(path, O_RDONLY);
    require(fd >= 0 && pk_read_to_end(fd, PLANKEY_MAX_BYTES, &contents) == 0, path);
    close(fd);
    return contents;
}

void write_file(const char *path, const void *data, size_t size) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    require(fd >= 0 && pk_write_fully(fd, data, size) == 0, path);
    close(fd);
}

static const char *wanted_ending;
static size_t matches;

static int count_one(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    size_t size = strlen(path);
    size_t ending = strlen(wanted_ending);
    (void)kind, (void)walk;
    matches += S_ISREG(info->st_mode) && size >= ending &&
               strcmp(path + size - ending, wanted_ending) == 0;
    return 0;
}

size_t count_files(const char *root, const char *ending) {
    wanted_ending = ending;
    matches = 0;
    require(nftw(root, count_one, 16, FTW_PHYS) == 0, root);
    return matches;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

void remove_tree(const char *root) {
    require(nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS) == 0, root);
}
