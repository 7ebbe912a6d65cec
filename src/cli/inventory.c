/* plankey ls, plankey stats. */
#include "base/secrets.h"
#include "cache/stats.h"
#include "cli/output.h"
#include "json/report.h"

#include <inttypes.h>

/* A damaged entry has nothing but its kind. */
static void print_row(pk_cli *cli, const pk_listed *listed, const pk_entry *entry, bool first) {
    pk_buffer *out = &cli->out;
    int64_t used = listed->used ? listed->used : entry->time;
    if (cli->options[PK_OPT_JSON]) {
        plankey_writer *json = &cli->json;
        plankey_write_map(json);
        pk_report_key(json, "key", &listed->key);
        pk_report_count(json, "slots", listed->entries);
        pk_report_count(json, "bytes", listed->size);
        pk_write_int_field(json, "time", entry->time);
        pk_write_int_field(json, "used", used);
        pk_report_float(json, "seconds", entry->seconds);
        pk_report_text(json, "kind", entry->kind);
        pk_report_text(json, "label", entry->label);
        plankey_write_end(json);
        return;
    }
    char kind[16];
    pk_text_escape_into(kind, sizeof kind, entry->kind);
    if (first) {
        pk_buffer_printf(out, "%-12s  %-7s %5s %11s %9s  %-16s  %s\n", "KEY", "KIND", "SLOTS",
                         "SIZE", "TOOK", "LAST USED", "LABEL");
    }
    pk_buffer_printf(out, "%.12s  %-7s %5u %11s %9s  %s%s", pk_key_hex(&listed->key).text, kind,
                     listed->entries, pk_format_size(listed->size).text,
                     entry->seconds > 0 ? pk_format_seconds(entry->seconds).text : "-",
                     pk_format_time(used).text, entry->label.size ? "  " : "");
    pk_text_escape(out, entry->label);
    pk_buffer_puts(out, "\n");
}

static plankey_status print_rows(pk_cli *cli, pk_buffer *list, const pk_progress *progress) {
    const pk_entry damaged = {.kind = pk_span_of("damaged"), .label = pk_span_of("")};
    size_t count = PK_LENGTH(list, pk_listed);
    size_t rows = 0;
    pk_buffer_sort(list, sizeof(pk_listed), pk_listed_newest_first);
    if (cli->options[PK_OPT_JSON]) {
        pk_report_begin_lines(&cli->json, plankey_write_array);
    }
    for (size_t i = 0; i < count; i++) {
        const pk_listed *listed = &PK_ITEMS(list, pk_listed)[i];
        pk_object object = {0};
        plankey_status status =
            pk_listed_counts(listed) ? pk_cache_peek(cli->cache, listed, &object) : PLANKEY_OK;
        if (status == PLANKEY_OK && object.state != PK_EMPTY) {
            pk_buffer label = {0};
            pk_entry shown = object.state == PK_WHOLE ? object.entry : damaged;
            pk_mask_label(&shown.label, &label);
            print_row(cli, listed, &shown, rows++ == 0);
            pk_buffer_free(&label);
        }
        plankey_bytes_free(object.bytes);
        status = pk_step_over(cli->cache, progress, status);
        if (status != PLANKEY_OK) {
            pk_buffer_clear(&cli->out);
            return status;
        }
        pk_progress_report(progress, i + 1, count);
    }
    if (cli->options[PK_OPT_JSON]) {
        pk_report_end_lines(&cli->json);
    }
    return PLANKEY_OK;
}

plankey_status pk_cli_ls(pk_cli *cli) {
    pk_progress progress = pk_progress_begin("reading");
    pk_buffer list = {0};
    PK_TRY(pk_cli_cache(cli));
    plankey_status status = pk_cache_scan(cli->cache, cli->operands[0], &progress, &list);
    if (status == PLANKEY_OK) {
        status = print_rows(cli, &list, &progress);
    }
    pk_buffer_free(&list);
    return status;
}

static void report_stats(plankey_writer *json, const char *location, const plankey_stats *stats) {
    static const char *const counters[] = {"hits",     "misses",  "unstored",
                                           "bypasses", "damaged", "seconds_saved"};
    const pk_span null = {0};
    plankey_write_map(json);
    pk_report_text(json, "cache", pk_span_of(location));
    pk_report_count(json, "entries", stats->entries);
    pk_report_count(json, "bytes", stats->bytes);
    if (stats->max_size == UINT64_MAX) {
        pk_report_text(json, "max_size", null);
    } else {
        pk_report_count(json, "max_size", stats->max_size);
    }
    if (stats->counted) {
        pk_report_count(json, "hits", stats->hits);
        pk_report_count(json, "misses", stats->misses);
        pk_report_count(json, "unstored", stats->unstored);
        pk_report_count(json, "bypasses", stats->bypasses);
        pk_report_count(json, "damaged", stats->damaged);
        pk_report_float(json, "seconds_saved", stats->seconds_saved);
    }
    for (size_t i = 0; !stats->counted && i < PK_COUNT(counters); i++) {
        pk_report_text(json, counters[i], null);
    }
    plankey_write_end(json);
}

plankey_status pk_cli_stats(pk_cli *cli) {
    plankey_stats stats = {.size = sizeof stats};
    pk_progress progress = pk_progress_begin("counting");
    pk_buffer *out = &cli->out;
    if (cli->operand_count) {
        return pk_cli_sum_logs(cli);
    }
    PK_TRY(pk_cli_cache(cli));
    PK_TRY(pk_cache_stats(cli->cache, &progress, &stats));
    if (cli->options[PK_OPT_JSON]) {
        report_stats(&cli->json, plankey_cache_location(cli->cache), &stats);
        return PLANKEY_OK;
    }
    pk_buffer_puts(out, "cache       ");
    pk_text_escape(out, pk_span_of(plankey_cache_location(cli->cache)));
    pk_buffer_printf(out, "\nentries     %" PRIu64 "\nsize        %s", stats.entries,
                     pk_format_size(stats.bytes).text);
    if (stats.max_size != UINT64_MAX) {
        pk_buffer_printf(out, " of %s", pk_format_size(stats.max_size).text);
    }
    if (!stats.counted) {
        pk_buffer_puts(out, "\nThis store does not count hits and misses.\n");
        return PLANKEY_OK;
    }
    pk_buffer_printf(out, "\nhits        %" PRIu64, stats.hits);
    if (stats.hits) {
        pk_buffer_printf(out, " (%.0f%%)",
                         100.0 * (double)stats.hits /
                             ((double)stats.hits + (double)stats.misses + (double)stats.bypasses));
    }
    pk_buffer_printf(out,
                     "\nmisses      %" PRIu64 "\nnot stored  %" PRIu64 "\nbypasses    %" PRIu64,
                     stats.misses, stats.unstored, stats.bypasses);
    pk_buffer_printf(out, "\ndamaged     %" PRIu64 "\ntime saved  %s\n", stats.damaged,
                     pk_format_seconds(stats.seconds_saved).text);
    return PLANKEY_OK;
}
