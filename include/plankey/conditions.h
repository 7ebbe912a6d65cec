/* Conditions: what planning depended on that its context does not hold.
 *
 * A condition is a name and a digest, such as "file profile.csv" and the digest of that file. An
 * entry keeps its conditions, and is served only to callers that work out the same digests. They
 * change no key: one key has a variant for each set of digests that was planned for.
 *
 * The callbacks `condition` and `record` of plankey_call_options connect them to a call. Names are
 * stored and printed, so they must hold no secret.
 */
#ifndef PLANKEY_CONDITIONS_H
#define PLANKEY_CONDITIONS_H

#include <plankey/key.h>

/* The most that the conditions of one entry may take, counting 33 bytes and the name for each. */
#define PLANKEY_MAX_CONDITIONS ((size_t)4 << 20)

/* The largest file, in bytes, and the longest listing, in names, that has a digest. */
#define PLANKEY_MAX_DIGESTED_FILE ((size_t)256 << 20)
#define PLANKEY_MAX_DIGESTED_NAMES ((size_t)1 << 16)

/* The conditions of a new entry, which the library lends to a `record` callback. */
typedef struct plankey_conditions plankey_conditions;

/* Adds a condition. `name` is any text but "". Adding a name again with another digest means that
 * it changed during planning: that is PLANKEY_UNFIT, and so is going over the limit. */
PLANKEY_API plankey_status plankey_conditions_add(plankey_conditions *conditions, const char *name,
                                                  const plankey_key *digest);

/* Sets *out to the digest of what is at `path`, following links: the SHA-256 of a regular file, or
 * a constant for a folder, or another if there is nothing. It opens only regular files. Returns
 * PLANKEY_UNFIT for a pipe, socket or device, and for a file that is unreadable or too large. */
PLANKEY_API plankey_status plankey_digest_file(const char *path, plankey_key *out);

/* The same for the listing of a folder: its names, in any order, and which of them are folders.
 * There is a constant for nothing at `path`, and another for something that is no folder. */
PLANKEY_API plankey_status plankey_digest_folder(const char *path, plankey_key *out);

#endif
