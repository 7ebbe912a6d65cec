/* Finding the cache and the key that a command line names. */
#include "cli/output.h"

#include <sys/stat.h>

plankey_status pk_cli_open(const pk_cli *cli, const char *url, plankey_cache **out) {
    plankey_cache_options options = {.size = sizeof options};
    *out = NULL;
    if (cli->options[PK_OPT_MODE]) {
        PK_TRY(pk_parse_mode("--mode", cli->options[PK_OPT_MODE], &options.mode));
    }
    return pk_cache_open(url, &options, cli->opener, out);
}

plankey_status pk_cli_cache(pk_cli *cli) {
    return cli->cache ? PLANKEY_OK : pk_cli_open(cli, cli->options[PK_OPT_CACHE], &cli->cache);
}

bool pk_cli_is_key(const char *operand) {
    struct stat info;
    size_t digits = strspn(operand, "0123456789abcdefABCDEF");
    return digits && !operand[digits] && (stat(operand, &info) != 0 || S_ISDIR(info.st_mode));
}

typedef struct matches {
    plankey_key keys[2];
    size_t count;
} matches;

static plankey_status note_match(void *user, const plankey_key *key, uint64_t size, int64_t used) {
    matches *found = user;
    (void)size, (void)used;
    if (found->count < PK_COUNT(found->keys)) {
        found->keys[found->count] = *key;
    }
    found->count++;
    return PLANKEY_OK;
}

plankey_status pk_cli_find_key(pk_cli *cli, const char *hex, plankey_key *out) {
    matches found = {0};
    PK_TRY(pk_cli_cache(cli));
    if (!*hex || strlen(hex) == PLANKEY_HEX_SIZE - 1) {
        return plankey_key_from_hex(hex, out);
    }
    PK_TRY(plankey_cache_list(cli->cache, hex, note_match, &found));
    if (found.count > 1) {
        return pk_invalid(NULL, "%zu keys start with %s, such as %s and %s", found.count, hex,
                          pk_key_hex(&found.keys[0]).text, pk_key_hex(&found.keys[1]).text);
    }
    *out = found.keys[0];
    return found.count ? PLANKEY_OK : pk_fail(PLANKEY_MISS, "no stored key starts with %s", hex);
}
