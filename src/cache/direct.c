#include "cache/direct.h"

#include "base/spread.h"
#include "key/hash.h"
#include "store/directory.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

/* Starting a thread takes about as long as reading one piece. */
enum { PIECE = 256 << 10, PIECES_FOR_A_THREAD = 6, MOST_READERS = 4 };

typedef struct reading {
    int fd;
    size_t offset; /* of the payload, in the file */
    char *payload;
    size_t size;
    size_t pieces;
    atomic_bool arrived[PLANKEY_MAX_BYTES / PIECE];

    atomic_flag summing; /* guards the next two */
    XXH3_state_t *checksum;
    size_t summed; /* pieces */
} reading;

static size_t piece_size(const reading *self, size_t index) {
    return index + 1 < self->pieces ? PIECE : self->size - (index * PIECE);
}

/* The checksum must take the pieces in order, so whichever thread is free adds those that are next.
 */
static void sum_arrivals(reading *self) {
    if (atomic_flag_test_and_set(&self->summing)) {
        return;
    }
    for (; self->summed < self->pieces && self->arrived[self->summed]; self->summed++) {
        XXH3_128bits_update(self->checksum, self->payload + (self->summed * PIECE),
                            piece_size(self, self->summed));
    }
    atomic_flag_clear(&self->summing);
}

static bool read_at(int fd, void *data, size_t size, size_t offset) {
    return pread(fd, data, size, (off_t)offset) == (ssize_t)size;
}

static plankey_status read_piece(void *user, size_t index) {
    reading *self = user;
    if (!read_at(self->fd, self->payload + (index * PIECE), piece_size(self, index),
                 self->offset + (index * PIECE))) {
        return PLANKEY_STORE;
    }
    self->arrived[index] = true;
    sum_arrivals(self);
    return PLANKEY_OK;
}

/* The checksum also covers `start`, so it fails if the file was replaced since that was read. */
static bool read_and_verify(reading *self, pk_span start) {
    XXH128_canonical_t stored;
    size_t readers = self->pieces / PIECES_FOR_A_THREAD;
    XXH3_128bits_reset(self->checksum);
    XXH3_128bits_update(self->checksum, start.data, self->offset);
    if (!read_at(self->fd, &stored, sizeof stored, self->offset + self->size) ||
        pk_spread(read_piece, self, self->pieces,
                  readers < MOST_READERS ? readers : MOST_READERS) != PLANKEY_OK) {
        return false;
    }
    sum_arrivals(self);
    return XXH128_isEqual(XXH3_128bits_digest(self->checksum), XXH128_hashFromCanonical(&stored));
}

/* A signature costs far more than the copy that this saves. */
bool pk_can_read_directly(const plankey_cache *cache) {
    return cache->store.get == pk_directory_vtable.get && !cache->secret.size;
}

bool pk_read_directly(plankey_cache *cache, const pk_place *place, pk_span start,
                      const pk_destination *destination, pk_entry *out) {
    pk_file_path path;
    struct stat info;
    pk_name name = pk_name_object(cache->top_folder, place);
    if (pk_entry_peek(start, place, out) != PLANKEY_OK || out->payload.size > PLANKEY_MAX_BYTES ||
        pk_directory_path(cache->self, NULL, name.text, "", &path) != PLANKEY_OK) {
        return false;
    }
    reading self = {.fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK),
                    .offset = out->payload_at,
                    .size = out->payload.size,
                    .pieces = (out->payload.size + PIECE - 1) / PIECE,
                    .summing = ATOMIC_FLAG_INIT,
                    .checksum = XXH3_createState()};
    if (self.fd >= 0 && self.checksum && fstat(self.fd, &info) == 0 &&
        (size_t)info.st_size == self.offset + self.size + PK_ENTRY_CHECKSUM) {
        self.payload = destination->reserve(destination->user, self.size);
    }
    bool whole = self.payload && read_and_verify(&self, start);
    out->payload.data = self.payload;
    XXH3_freeState(self.checksum);
    if (self.fd >= 0) {
        close(self.fd);
    }
    return whole;
}
