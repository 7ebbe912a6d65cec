/* Version, status codes, errors and byte strings. */
#ifndef PLANKEY_BASE_H
#define PLANKEY_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PLANKEY_VERSION "1.2.0"

/* The largest value, context, plan or payload: 512 MiB. */
#define PLANKEY_MAX_BYTES ((size_t)1 << 29)

#ifdef __cplusplus
#define PLANKEY_API extern "C" __attribute__((visibility("default")))
#else
#define PLANKEY_API __attribute__((visibility("default")))
#endif

/* Later releases may add codes: treat one that you do not know as a failure. */
typedef enum plankey_status {
    PLANKEY_OK = 0,
    PLANKEY_MISS = 1,        /* nothing usable is stored */
    PLANKEY_EXISTS = 2,      /* from a store: the name or lease is taken */
    PLANKEY_INVALID = 3,     /* bad input, input past a limit, or calls in the wrong order */
    PLANKEY_UNFIT = 4,       /* a plan fails its check */
    PLANKEY_STORE = 5,       /* the store failed or timed out */
    PLANKEY_NO_MEMORY = 6,   /* an allocation failed */
    PLANKEY_INTERRUPTED = 7, /* the caller asked to stop */
    PLANKEY_FAILED = 8       /* a callback or a library beneath plankey failed */
} plankey_status;

/* For logs: "ok", "miss", "exists", "invalid", "unfit", "store", "no memory", "interrupted" or
 * "failed"; and "unknown" for any other number. The text is constant. */
PLANKEY_API const char *plankey_status_name(plankey_status status);

/* The version of the library in use, which may be later than PLANKEY_VERSION. */
PLANKEY_API const char *plankey_version(void);

/* Why this thread's last call returned something other than PLANKEY_OK: "place: cause", with
 * control characters escaped. Valid until this thread's next call into the library. */
PLANKEY_API const char *plankey_error_message(void);

/* The place alone, such as "topology.devices[3].hbm" or "byte 17"; "" if there is none. */
PLANKEY_API const char *plankey_error_path(void);

/* For callbacks and stores: records `message` as this thread's error and returns `status`. */
PLANKEY_API plankey_status plankey_error_set(plankey_status status, const char *message);

/* A block of bytes that knows its size, as stores and callbacks hand them over. */
typedef struct plankey_bytes plankey_bytes;

/* Sets *out to a copy of the `size` bytes at `data`. With `data` NULL, the bytes are left for the
 * caller to fill. */
PLANKEY_API plankey_status plankey_bytes_new(const void *data, size_t size, plankey_bytes **out);

/* The contents, which may be written and last until plankey_bytes_free, and how many bytes they
 * are. */
PLANKEY_API uint8_t *plankey_bytes_data(const plankey_bytes *bytes);
PLANKEY_API size_t plankey_bytes_size(const plankey_bytes *bytes);
PLANKEY_API void plankey_bytes_free(plankey_bytes *bytes);

#endif
