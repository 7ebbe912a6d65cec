/* Sizes and times, as people write them in settings. `name` is the setting, for the error.
 *
 * A limit that is read too small empties a cache, so one that may have been meant otherwise is
 * refused. Zero is zero in every unit. */
#ifndef PK_BASE_UNITS_H
#define PK_BASE_UNITS_H

#include "base/error.h"

/* "500M", "1.5 GiB", "2GB". K, M, G and T alone or with iB are powers of 1024; with B, of 1000. A
 * bare number is bytes, from 100,000 up. */
plankey_status pk_parse_size(const char *name, const char *text, uint64_t *bytes);

/* Seconds, or a number with ms, s, m, min, h, d or w. */
plankey_status pk_parse_seconds(const char *name, const char *text, double *seconds);

/* The same, for how long entries are kept. A bare number under 3,600 may mean days, and "6M" or
 * "6m" may mean months. */
plankey_status pk_parse_age(const char *name, const char *text, double *seconds);

#endif
