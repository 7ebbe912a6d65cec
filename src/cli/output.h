/* What the command says: notes and progress on standard error, and pieces of reports. */
#ifndef PK_CLI_OUTPUT_H
#define PK_CLI_OUTPUT_H

#include "base/text.h"
#include "cache/listing.h"
#include "cli/command.h"

/* Prints "plankey: ..." on standard error, with control characters escaped. */
void pk_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Shows "verb done/total" once work has lasted a moment, if standard error is a terminal, and notes
 * each failure that the work steps over. */
pk_progress pk_progress_begin(const char *verb);
void pk_progress_end(void);

/* Whether standard output is a terminal that wants colour. */
bool pk_use_colour(void);

/* Appends bytes that are not text, unless they would go to a terminal. */
plankey_status pk_print_binary(pk_cli *cli, const void *data, size_t size);

typedef struct pk_hex {
    char text[PLANKEY_HEX_SIZE];
} pk_hex;

pk_hex pk_key_hex(const plankey_key *key);

/* "2026-03-01 14:05", in local time; "-" for 0. */
pk_short_text pk_format_time(int64_t time);

/* "" or "s". */
static inline const char *pk_plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

#endif
