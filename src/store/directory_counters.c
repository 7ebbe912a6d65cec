#include "store/directory_counters.h"

#include "base/system.h"
#include "key/hash.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

enum { MAX_COUNTERS = 16 };

typedef struct counter_file {
    uint64_t values[MAX_COUNTERS];
    uint8_t checksum[PK_XXH128_SIZE];
} counter_file;

static int update(int fd, const int64_t *deltas, int64_t *totals, size_t count) {
    counter_file file = {0};
    pk_span values = {(const char *)file.values, sizeof file.values};
    uint8_t checksum[PK_XXH128_SIZE];
    size_t got = 0;
    int code = pk_read_fully(fd, &file, sizeof file, &got);
    if (code) {
        return code;
    }
    pk_xxh128(values, checksum);
    if (memcmp(checksum, file.checksum, sizeof checksum) != 0) {
        file = (counter_file){0};
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t total = le64toh(file.values[i]) + (deltas ? (uint64_t)deltas[i] : 0);
        totals[i] = (int64_t)total;
        file.values[i] = htole64(total);
    }
    if (!deltas) {
        return 0;
    }
    pk_xxh128(values, file.checksum);
    return lseek(fd, 0, SEEK_SET) < 0 ? errno : pk_write_fully(fd, &file, sizeof file);
}

plankey_status pk_directory_count(void *self, const char *name, const int64_t *deltas,
                                  int64_t *totals, size_t count) {
    pk_file_path path;
    PK_TRY(count <= MAX_COUNTERS ? pk_directory_path(self, PK_COUNTER_FOLDER, name, "", &path)
                                 : pk_fail(PLANKEY_STORE, "too many counters"));
    memset(totals, 0, count * sizeof *totals);
    int fd = deltas ? pk_directory_create(&path, O_RDWR)
                    : open(path.text, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    int code = fd < 0 ? errno : pk_lock_briefly(fd, deltas ? LOCK_EX : LOCK_SH);
    if (fd >= 0) {
        code = code ? code : update(fd, deltas, totals, count);
        flock(fd, LOCK_UN); /* a child forked meanwhile would keep the lock past close */
        close(fd);
    }
    if (code == 0 || (code == ENOENT && !deltas)) {
        return PLANKEY_OK;
    }
    return pk_fail_errno(PLANKEY_STORE, code, "cannot use %s", path.text);
}
