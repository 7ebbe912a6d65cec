/* plankey verify, plankey copy, plankey gc, plankey rm. */
#include "cache/eviction.h"
#include "cache/survey.h"
#include "cli/arguments.h"
#include "cli/input.h"
#include "cli/output.h"
#include "json/report.h"

#include <inttypes.h>

static const char *entries(uint64_t count) {
    return count == 1 ? "entry" : "entries";
}

static void print_problem(void *user, const pk_place *place, const char *why) {
    pk_cli *cli = user;
    if (cli->options[PK_OPT_JSON]) {
        plankey_write_map(&cli->json);
        pk_report_key(&cli->json, "key", &place->key);
        pk_report_count(&cli->json, "slot", place->slot);
        pk_report_text(&cli->json, "part", pk_span_of(place->saved_context ? "context" : "entry"));
        pk_report_text(&cli->json, "cause", pk_span_of(why));
        plankey_write_end(&cli->json);
    } else {
        pk_buffer_printf(&cli->out, "%s slot %u%s: %s\n", pk_key_hex(&place->key).text, place->slot,
                         place->saved_context ? ", its context" : "", why);
    }
    cli->negative = true;
}

/* Also after a failure, if problems were found before it. */
static void end_report(pk_cli *cli, const pk_survey *survey, const char *name, size_t count) {
    pk_report_end_lines(&cli->json);
    pk_report_count(&cli->json, "whole", survey->whole);
    pk_report_count(&cli->json, name, count);
    plankey_write_end(&cli->json);
}

/* Whatever could not be listed, repaired or removed makes the answer no, as damage does. */
static void note_incomplete(void *incomplete) {
    pk_note("skipped: %s", plankey_error_message());
    *(bool *)incomplete = true;
}

static pk_progress begin_survey(pk_cli *cli, const char *verb, bool *incomplete) {
    if (cli->options[PK_OPT_JSON]) {
        plankey_write_map(&cli->json);
        pk_report_rows(&cli->json, "problems");
    }
    return (pk_progress){pk_progress_begin(verb).report, note_incomplete, incomplete};
}

plankey_status pk_cli_verify(pk_cli *cli) {
    bool repair = cli->options[PK_OPT_REPAIR];
    bool incomplete = false;
    pk_progress progress = begin_survey(cli, "verifying", &incomplete);
    pk_survey survey = {.progress = &progress, .problem = print_problem, .user = cli};
    PK_TRY(pk_cli_cache(cli));
    plankey_status status = pk_cache_verify(cli->cache, repair, &survey);
    bool repaired = survey.repaired == survey.problems;
    if (cli->options[PK_OPT_JSON] && (status == PLANKEY_OK || survey.problems)) {
        end_report(cli, &survey, "repaired", survey.repaired);
    } else if (status == PLANKEY_OK) {
        const char *remedy = repaired ? ", repaired" : ", of which some remain";
        remedy = repair ? remedy : "; --repair clears damage";
        pk_buffer_printf(&cli->out, "%zu whole %s, %zu problem%s%s\n", survey.whole,
                         entries(survey.whole), survey.problems, pk_plural(survey.problems),
                         survey.problems ? remedy : "");
    }
    cli->negative = !repaired || incomplete;
    return status;
}

plankey_status pk_cli_copy(pk_cli *cli) {
    bool incomplete = false;
    pk_progress progress = begin_survey(cli, "copying", &incomplete);
    pk_survey survey = {.progress = &progress, .problem = print_problem, .user = cli};
    plankey_cache *to = NULL;
    if (!*cli->operands[0] || !*cli->operands[1]) {
        return pk_invalid(NULL, "FROM and TO must each name a cache");
    }
    PK_TRY(pk_cli_open(cli, cli->operands[0], &cli->cache));
    pk_buffer keys = {0};
    plankey_status status = PLANKEY_OK;
    for (size_t i = 2; i < cli->operand_count && status == PLANKEY_OK; i++) {
        plankey_key key = {0};
        status = pk_read_key(cli, cli->operands[i], &key);
        pk_buffer_append(&keys, &key, sizeof key);
    }
    status = status == PLANKEY_OK ? pk_buffer_status(&keys) : status;
    status = status == PLANKEY_OK ? pk_cli_open(cli, cli->operands[1], &to) : status;
    if (status == PLANKEY_OK) {
        status = pk_cache_copy(cli->cache, to, PK_ITEMS(&keys, plankey_key),
                               PK_LENGTH(&keys, plankey_key), &survey);
    }
    pk_buffer_free(&keys);
    cli->negative |= incomplete;
    if (cli->options[PK_OPT_JSON] && (status == PLANKEY_OK || survey.problems)) {
        end_report(cli, &survey, "copied", survey.copied);
    } else if (status == PLANKEY_OK) {
        pk_buffer_printf(&cli->out, "copied %zu of %zu whole %s; skipped %zu with problems\n",
                         survey.copied, survey.whole, entries(survey.whole), survey.problems);
    }
    plankey_cache_close(to);
    return status;
}

plankey_status pk_cli_gc(pk_cli *cli) {
    pk_progress progress = {pk_progress_begin("removing").report, note_incomplete, &cli->negative};
    plankey_gc gc = {.size = sizeof gc};
    PK_TRY(pk_option_size(cli, PK_OPT_MAX_SIZE, &gc.max_size));
    PK_TRY(pk_option_seconds(cli, PK_OPT_MAX_AGE, &gc.max_age_seconds));
    /* In the library zero means no limit given; here it means keep nothing. */
    if ((cli->options[PK_OPT_MAX_SIZE] && !gc.max_size) ||
        (cli->options[PK_OPT_MAX_AGE] && gc.max_age_seconds == 0)) {
        gc.max_size = 1;
    }
    PK_TRY(pk_cli_cache(cli));
    PK_TRY(pk_cache_gc(cli->cache, &progress, &gc));
    if (cli->options[PK_OPT_JSON]) {
        plankey_write_map(&cli->json);
        pk_report_count(&cli->json, "removed_entries", gc.removed_entries);
        pk_report_count(&cli->json, "removed_bytes", gc.removed_bytes);
        pk_report_count(&cli->json, "removed_leftovers", gc.removed_leftovers);
        pk_report_count(&cli->json, "kept_entries", gc.kept_entries);
        pk_report_count(&cli->json, "kept_bytes", gc.kept_bytes);
        plankey_write_end(&cli->json);
    } else {
        pk_buffer_printf(
            &cli->out,
            "removed %" PRIu64 " %s (%s) and %" PRIu64 " leftover%s; kept %" PRIu64 " (%s)\n",
            gc.removed_entries, entries(gc.removed_entries), pk_format_size(gc.removed_bytes).text,
            gc.removed_leftovers, pk_plural(gc.removed_leftovers), gc.kept_entries,
            pk_format_size(gc.kept_bytes).text);
    }
    return PLANKEY_OK;
}

/* Reports a key that is not stored, and lets the others go on. */
static plankey_status tolerate_miss(pk_cli *cli, const char *operand, plankey_status status) {
    if (status != PLANKEY_MISS) {
        return status;
    }
    pk_note("%s: %s", operand, plankey_error_message());
    cli->negative = true;
    return PLANKEY_OK;
}

static plankey_status remove_keys(pk_cli *cli, pk_buffer *keys) {
    /* Every operand is read first, so that a bad one leaves the cache as it was. */
    for (size_t i = 0; i < cli->operand_count; i++) {
        plankey_key key;
        plankey_status status = pk_read_key(cli, cli->operands[i], &key);
        PK_TRY(tolerate_miss(cli, cli->operands[i], status));
        pk_buffer_append(keys, &key, status == PLANKEY_OK ? sizeof key : 0);
    }
    PK_TRY(pk_buffer_status(keys));
    plankey_status status = PLANKEY_OK;
    bool json = cli->options[PK_OPT_JSON];
    if (json) {
        plankey_write_map(&cli->json);
        pk_report_rows(&cli->json, "removed");
    }
    for (size_t i = 0; i < PK_LENGTH(keys, plankey_key) && status == PLANKEY_OK; i++) {
        pk_hex hex = pk_key_hex(&PK_ITEMS(keys, plankey_key)[i]);
        status = plankey_cache_remove(cli->cache, &PK_ITEMS(keys, plankey_key)[i]);
        if (status == PLANKEY_OK && json) {
            plankey_write_string(&cli->json, hex.text);
        } else if (status == PLANKEY_OK) {
            pk_buffer_printf(&cli->out, "removed %s\n", hex.text);
        }
        status = tolerate_miss(cli, hex.text, status);
    }
    if (json) {
        pk_report_end_lines(&cli->json);
        plankey_write_end(&cli->json);
    }
    return status;
}

plankey_status pk_cli_rm(pk_cli *cli) {
    pk_buffer keys = {0};
    plankey_status status = remove_keys(cli, &keys);
    pk_buffer_free(&keys);
    return status;
}
