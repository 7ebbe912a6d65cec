/* What a subcommand is given, and the subcommands. */
#ifndef PK_CLI_COMMAND_H
#define PK_CLI_COMMAND_H

#include "cache/cache.h"
#include "canon/writer.h"

enum { PK_EXIT_OK = 0, PK_EXIT_NO = 1, PK_EXIT_INPUT = 2, PK_EXIT_STORE = 3 };

typedef enum pk_option {
    PK_OPT_CACHE,
    PK_OPT_MODE,
    PK_OPT_FORMAT,
    PK_OPT_JSON,
    PK_OPT_VALUE,
    PK_OPT_INT,
    PK_OPT_RAW,
    PK_OPT_PIN,
    PK_OPT_PIN_FILE,
    PK_OPT_PLANS,
    PK_OPT_LABEL,
    PK_OPT_WAIT,
    PK_OPT_ANY_COMMAND,
    PK_OPT_ALL,
    PK_OPT_REPAIR,
    PK_OPT_MAX_SIZE,
    PK_OPT_MAX_AGE,
    PK_OPT_HELP,
    PK_OPT_VERSION,
    PK_OPTIONS
} pk_option;

typedef struct pk_cli {
    const char *options[PK_OPTIONS]; /* NULL if absent; "" for a flag that is given */
    char **operands;                 /* ends with NULL */
    size_t operand_count;
    size_t before_dashes; /* operands before "--"; SIZE_MAX if there is none */
    const pk_store_opener *opener;
    bool stdin_taken;

    plankey_cache *cache; /* opened by pk_cli_cache */
    pk_buffer out;        /* standard output, written when the subcommand returns */
    plankey_writer json;  /* the report for --json, which is printed after `out` */

    /* The answer is no, and the subcommand has said so itself: exit with 1. */
    bool negative;
} pk_cli;

/* A subcommand returns PLANKEY_OK, or a status whose message is then printed. PLANKEY_MISS exits
 * with 1, PLANKEY_STORE with 3, and any other failure with 2. */
typedef plankey_status pk_subcommand(pk_cli *cli);

pk_subcommand pk_cli_key, pk_cli_encode, pk_cli_put, pk_cli_get, pk_cli_run;
pk_subcommand pk_cli_diff, pk_cli_explain, pk_cli_show, pk_cli_ls, pk_cli_stats;
pk_subcommand pk_cli_verify, pk_cli_gc, pk_cli_rm, pk_cli_copy;
pk_subcommand pk_cli_sum_logs, pk_cli_fingerprint;

/* Opens the cache at `url`, or the default one, with the options given. */
plankey_status pk_cli_open(const pk_cli *cli, const char *url, plankey_cache **out);

/* Opens cli->cache, unless it is open. */
plankey_status pk_cli_cache(pk_cli *cli);

/* Whether an operand names a key: hex digits that are no file's name. */
bool pk_cli_is_key(const char *operand);

/* The key that is, or alone starts with, `hex`. Opens cli->cache. */
plankey_status pk_cli_find_key(pk_cli *cli, const char *hex, plankey_key *out);

#endif
