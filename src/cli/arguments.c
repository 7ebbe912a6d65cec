/* Not getopt_long, which keeps global state and takes any abbreviation, so that a later option
 * could break a script. */
#include "cli/arguments.h"

#include "base/text.h"
#include "base/units.h"

const pk_option_info pk_option_table[PK_OPTIONS] = {
    [PK_OPT_CACHE] = {"cache", "URL", "the cache: a path or URL (default: $PLANKEY_CACHE)"},
    [PK_OPT_MODE] = {"mode", "MODE",
                     "read-write, read-only, off, require or check (default: $PLANKEY_MODE)"},
    [PK_OPT_FORMAT] = {"format", "FORMAT", "json or msgpack (default: by each file's ending)"},
    [PK_OPT_JSON] = {"json", NULL, "report in JSON"},
    [PK_OPT_VALUE] = {"value", NULL, "read plain values, not contexts"},
    [PK_OPT_INT] = {"int", NULL, "print the key in decimal"},
    [PK_OPT_RAW] = {"raw", NULL, "print the stored bytes, which for a plan are msgpack"},
    [PK_OPT_PIN] = {"pin", NULL, "print a pin: the plan, and what it was planned for"},
    [PK_OPT_PIN_FILE] = {"pin", "FILE", "serve the plan in FILE if it fits, or first write FILE"},
    [PK_OPT_PLANS] = {"plans", NULL, "compare the plans of keys or contexts"},
    [PK_OPT_LABEL] = {"label", "TEXT", "keep a note with a new entry"},
    [PK_OPT_WAIT] = {"wait", "TIME", "wait this long for another planner (default: 30m)"},
    [PK_OPT_ANY_COMMAND] = {"any-command", NULL, "serve a plan whichever command made it"},
    [PK_OPT_ALL] = {"all", NULL, "list or search everything, however long"},
    [PK_OPT_REPAIR] = {"repair", NULL, "clear what is damaged"},
    [PK_OPT_MAX_SIZE] = {"max-size", "SIZE", "such as 500M or 2G (default: the cache's limit)"},
    [PK_OPT_MAX_AGE] = {"max-age", "TIME", "since the last use, such as 12h or 30d"},
    [PK_OPT_HELP] = {"help", NULL, "show help"},
    [PK_OPT_VERSION] = {"version", NULL, "show the version"},
};

/* Takes the option at argv[*at], and its argument. */
static plankey_status parse_option(pk_cli *cli, int argc, char **argv, int *at) {
    const char *word = strcmp(argv[*at], "-h") == 0 ? "--help" : argv[*at];
    pk_span name = {word + 2, word[1] == '-' ? strcspn(word + 2, "=") : 0};
    const char *attached = name.data[name.size] == '=' ? name.data + name.size + 1 : NULL;
    /* Two options are called --pin, and only that of `run` takes an argument. */
    bool runs = cli->operand_count && strcmp(cli->operands[0], "run") == 0;
    for (size_t i = 0; i < PK_OPTIONS; i++) {
        const pk_option_info *info = &pk_option_table[i];
        if (!pk_span_equal(name, pk_span_of(info->name)) || (runs && i == PK_OPT_PIN)) {
            continue;
        }
        if (!info->argument) {
            cli->options[i] = "";
            return attached ? pk_invalid(NULL, "--%s takes no argument", info->name) : PLANKEY_OK;
        }
        if (!attached && *at + 1 < argc) {
            attached = argv[++*at];
        }
        /* An empty argument is an unset shell variable, and must not mean the default cache. */
        if (!attached || (!*attached && i != PK_OPT_LABEL)) {
            return pk_invalid(NULL, "--%s needs a %s", info->name, info->argument);
        }
        cli->options[i] = attached;
        return PLANKEY_OK;
    }
    /* Not the part after "=", which may be a URL with a password. */
    return pk_invalid(NULL, "unknown option %.*s; see plankey --help", (int)strcspn(word, "="),
                      word);
}

plankey_status pk_parse_arguments(pk_cli *cli, int argc, char **argv) {
    cli->before_dashes = SIZE_MAX;
    for (int at = 1; at < argc; at++) {
        if (cli->before_dashes != SIZE_MAX || argv[at][0] != '-' || argv[at][1] == '\0') {
            cli->operands[cli->operand_count++] = argv[at];
        } else if (strcmp(argv[at], "--") == 0) {
            cli->before_dashes = cli->operand_count;
        } else {
            PK_TRY(parse_option(cli, argc, argv, &at));
        }
    }
    return PLANKEY_OK;
}

static pk_short_text spelling(pk_option option) {
    pk_short_text name;
    stpcpy(stpcpy(name.text, "--"), pk_option_table[option].name);
    return name;
}

plankey_status pk_option_size(const pk_cli *cli, pk_option option, uint64_t *out) {
    const char *text = cli->options[option];
    return text ? pk_parse_size(spelling(option).text, text, out) : PLANKEY_OK;
}

plankey_status pk_option_seconds(const pk_cli *cli, pk_option option, double *out) {
    const char *text = cli->options[option];
    if (text && option == PK_OPT_MAX_AGE) {
        return pk_parse_age(spelling(option).text, text, out);
    }
    return text ? pk_parse_seconds(spelling(option).text, text, out) : PLANKEY_OK;
}
