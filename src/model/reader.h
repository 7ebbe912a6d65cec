/* Reads one safetensors file: a regular one on several threads, and a pipe from front to back. */
#ifndef PK_MODEL_READER_H
#define PK_MODEL_READER_H

#include "model/safetensors.h"
#include "tensor/fingerprint.h"

/* Hears how many tensors of a file have been read. A failure ends the reading. */
typedef plankey_status pk_model_watch(size_t done, size_t total);

typedef struct pk_model_reader {
    const char *path; /* "-" is standard input */
    int fd;           /* or -1 */
    bool regular;     /* so that it can be opened again, and read anywhere */
    pk_safetensors header;
    uint64_t data_start;
} pk_model_reader;

/* Reads and checks the header. A regular file is closed again, since a model may have thousands.
 * Free `reader` whether or not it succeeds. */
plankey_status pk_model_reader_open(pk_model_reader *reader, const char *path);
void pk_model_reader_free(pk_model_reader *reader);

/* Adds each tensor. A file that is not regular can do this only once. */
plankey_status pk_model_reader_sum(pk_model_reader *reader, pk_model_watch *watch,
                                   plankey_fingerprint *fingerprint);

#endif
