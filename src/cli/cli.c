/* The table of subcommands, help, and the exit status. */
#include "cli/cli.h"

#include "base/system.h"
#include "cli/arguments.h"
#include "cli/output.h"
#include "cli/spawn.h"
#include "json/report.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define OPT(name) (1U << PK_OPT_##name)

/* Every subcommand takes these, so that a wrapper script can always pass them. */
#define COMMON (OPT(CACHE) | OPT(MODE) | OPT(HELP))
#define MANY SIZE_MAX

typedef struct subcommand {
    const char *name;
    const char *operands;
    size_t least;
    size_t most;
    unsigned options;
    pk_subcommand *run;
    const char *summary;
} subcommand;

/* clang-format off */
static const subcommand subcommands[] = {
    {"key", "CONTEXT", 1, 1, OPT(FORMAT) | OPT(JSON) | OPT(VALUE) | OPT(INT), pk_cli_key,
     "print the key of a context, or of any value"},
    {"encode", "CONTEXT", 1, 1, OPT(FORMAT) | OPT(VALUE), pk_cli_encode,
     "print the canonical bytes, whose SHA-256 is the key"},
    {"put", "CONTEXT PLAN", 2, 2, OPT(FORMAT) | OPT(JSON) | OPT(LABEL), pk_cli_put,
     "check a plan, store it and print the key"},
    {"get", "CONTEXT|KEY", 1, 1, OPT(FORMAT) | OPT(JSON) | OPT(RAW) | OPT(PIN), pk_cli_get,
     "print the stored plan as JSON"},
    {"run", "CONTEXT -- COMMAND...", 2, MANY,
     OPT(FORMAT) | OPT(JSON) | OPT(RAW) | OPT(LABEL) | OPT(WAIT) | OPT(ANY_COMMAND) | OPT(PIN_FILE), pk_cli_run,
     "get, or run COMMAND once and store the plan it prints"},
    {"explain", "CONTEXT|KEY", 1, 1, OPT(FORMAT) | OPT(JSON) | OPT(ALL), pk_cli_explain,
     "say why a context misses, or why a stored key did"},
    {"diff", "A B", 2, 2, OPT(FORMAT) | OPT(JSON) | OPT(VALUE) | OPT(PLANS) | OPT(ALL), pk_cli_diff,
     "compare two contexts, plans, models, stored keys or values"},
    {"show", "KEY|FILE", 1, 1, OPT(FORMAT) | OPT(JSON) | OPT(ALL), pk_cli_show,
     "show a plan, its origin, and each rank's memory and time"},
    {"ls", "[PREFIX]", 0, 1, OPT(JSON), pk_cli_ls,
     "list the entries, the most recently used first"},
    {"stats", "[LOG...]", 0, MANY, OPT(JSON), pk_cli_stats,
     "show the size, hits and time saved, or sum up logs"},
    {"verify", "", 0, 0, OPT(JSON) | OPT(REPAIR), pk_cli_verify,
     "check every entry for damage"},
    {"gc", "", 0, 0, OPT(JSON) | OPT(MAX_SIZE) | OPT(MAX_AGE), pk_cli_gc,
     "evict the least recently used, and clear leftovers"},
    {"rm", "KEY...", 1, MANY, OPT(FORMAT) | OPT(JSON), pk_cli_rm,
     "remove entries"},
    {"copy", "FROM TO [KEY...]", 2, MANY, OPT(FORMAT) | OPT(JSON), pk_cli_copy,
     "copy these entries, or every whole one, to another cache"},
    {"fingerprint", "FILE...", 1, MANY, OPT(JSON), pk_cli_fingerprint,
     "print the fingerprint of the tensors in a safetensors file, index or folder"},
};
/* clang-format on */

static void print_options(pk_buffer *out, unsigned options) {
    pk_buffer_puts(out, "\nOptions:\n");
    for (size_t i = 0; i < PK_OPTIONS; i++) {
        const pk_option_info *info = &pk_option_table[i];
        if (options >> i & 1) {
            pk_buffer_printf(out, "  --%s %-*s %s\n", info->name, 15 - (int)strlen(info->name),
                             info->argument ? info->argument : "", info->help);
        }
    }
}

static void print_help(pk_buffer *out, const subcommand *command) {
    if (command) {
        pk_buffer_printf(out, "Usage: plankey %s [OPTION...] %s\n\n  %s\n", command->name,
                         command->operands, command->summary);
        print_options(out, COMMON | command->options);
        return;
    }
    pk_buffer_puts(out,
                   "Usage: plankey COMMAND [OPTION...] [OPERAND...]\n\n"
                   "Stable keys for a sharding planner's inputs, and a cache for its plans.\n\n"
                   "Commands:\n");
    for (size_t i = 0; i < PK_COUNT(subcommands); i++) {
        const subcommand *row = &subcommands[i];
        pk_buffer_printf(out, "  %s %-*s %s\n", row->name, 25 - (int)strlen(row->name),
                         row->operands, row->summary);
    }
    print_options(out, COMMON | OPT(FORMAT) | OPT(JSON) | OPT(VERSION));
    pk_buffer_puts(out,
                   "\nA file is JSON or msgpack, and - is standard input. A KEY may be a unique "
                   "prefix.\n`plankey COMMAND --help` lists a command's own options.\n\n"
                   "Exit status: 0 success, hit or equal; 1 miss, different or damaged;\n"
                   "             2 bad usage or input; 3 store failure.\n");
}

static plankey_status check_usage(const pk_cli *cli, const subcommand *command) {
    for (size_t i = 0; i < PK_OPTIONS; i++) {
        if (cli->options[i] && !((COMMON | command->options) >> i & 1)) {
            return pk_invalid(NULL, "%s has no option --%s; see plankey %s --help", command->name,
                              pk_option_table[i].name, command->name);
        }
    }
    if (cli->operand_count < command->least || cli->operand_count > command->most) {
        return pk_invalid(NULL, "usage: plankey %s [OPTION...] %s", command->name,
                          command->operands);
    }
    return PLANKEY_OK;
}

static plankey_status dispatch(pk_cli *cli) {
    const subcommand *command = NULL;
    if (cli->options[PK_OPT_VERSION]) {
        pk_buffer_printf(&cli->out, "plankey %s\n", plankey_version());
        return PLANKEY_OK;
    }
    for (size_t i = 0; cli->operand_count && i < PK_COUNT(subcommands); i++) {
        command = strcmp(cli->operands[0], subcommands[i].name) == 0 ? &subcommands[i] : command;
    }
    if (cli->operand_count && !command) {
        return pk_invalid(NULL, "unknown command \"%.*s\"; see plankey --help",
                          (int)strcspn(cli->operands[0], ":"), cli->operands[0]);
    }
    if (cli->options[PK_OPT_HELP]) {
        print_help(&cli->out, command);
        return PLANKEY_OK;
    }
    if (!command) {
        return pk_invalid(NULL, "usage: plankey COMMAND [OPTION...]; see plankey --help");
    }
    cli->operands++;
    cli->operand_count--;
    cli->before_dashes -= cli->before_dashes && cli->before_dashes != SIZE_MAX;
    PK_TRY(check_usage(cli, command));
    return command->run(cli);
}

static int exit_status(const pk_cli *cli, plankey_status status) {
    if (status == PLANKEY_OK) {
        return cli->negative ? PK_EXIT_NO : PK_EXIT_OK;
    }
    pk_note("%s", plankey_error_message());
    if (status == PLANKEY_MISS) {
        return PK_EXIT_NO;
    }
    return status == PLANKEY_STORE ? PK_EXIT_STORE : PK_EXIT_INPUT;
}

int pk_cli_main(int argc, char **argv, const pk_store_opener *opener) {
    /* A closed pipe and a file-size limit become errors, so that the cache is closed properly. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);

    char **operands = calloc((size_t)argc + 1, sizeof *operands);
    pk_cli cli = {.operands = operands, .opener = opener, .json = PK_REPORT_WRITER};
    plankey_status status = operands ? pk_parse_arguments(&cli, argc, argv) : pk_no_memory();
    if (status == PLANKEY_OK) {
        status = dispatch(&cli);
    }
    plankey_cache_close(cli.cache);
    pk_progress_end();
    pk_error failure = {0};
    pk_error_keep(&failure, status);
    pk_error_keep(&failure, pk_report_print(&cli.out, &cli.json));
    status = pk_error_raise(&failure);

    int code = cli.out.failed ? ENOMEM : pk_write_fully(STDOUT_FILENO, cli.out.data, cli.out.size);
    if (code && code != EPIPE && status == PLANKEY_OK) {
        status = pk_fail_errno(PLANKEY_FAILED, code, "cannot write the output");
    }
    pk_buffer_free(&cli.out);
    pk_writer_release(&cli.json);
    free(operands);
    code = exit_status(&cli, status);
    pk_spawn_raise_deferred();
    return code;
}
