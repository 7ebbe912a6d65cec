/* plankey ls, plankey stats. */
#include "cache/stats.h"
#include "cli/output.h"

#include <inttypes.h>

/* A damaged entry has nothing but its kind. */
static void print_row(pk_cli *cli, const pk_listed *listed, const pk_entry *entry, bool first) {
    pk_buffer *out = &cli->out;
    int64_t used = listed->used ? listed->used : entry->time;
    if (cli->options[PK_OPT_JSON]) {
        pk_buffer_printf(out,
                         "%s\n{\"key\":\"%s\",\"slots\":%u,\"bytes\":%" PRIu64 ",\"time\":%" PRId64
                         ",\"used\":%" PRId64 ",\"seconds\":%s",
                         first ? "" : ",", pk_key_hex(&listed->key).text, listed->entries,
                         listed->size, entry->time, used,
                         pk_format_float(entry->seconds, false).text);
        pk_json_text(out, ",\"kind\":", entry->kind);
        pk_json_text(out, ",\"label\":", entry->label);
        pk_buffer_puts(out, "}");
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
    pk_buffer_puts(&cli->out, cli->options[PK_OPT_JSON] ? "[" : "");
    for (size_t i = 0; i < count; i++) {
        const pk_listed *listed = &PK_ITEMS(list, pk_listed)[i];
        pk_object object = {0};
        plankey_status status =
            pk_listed_counts(listed) ? pk_cache_peek(cli->cache, listed, &object) : PLANKEY_OK;
        if (status == PLANKEY_OK && object.state != PK_EMPTY) {
            print_row(cli, listed, object.state == PK_WHOLE ? &object.entry : &damaged,
                      rows++ == 0);
        }
        plankey_bytes_free(object.bytes);
        status = pk_step_over(cli->cache, progress, status);
        if (status != PLANKEY_OK) {
            pk_buffer_clear(&cli->out);
            return status;
        }
        pk_progress_report(progress, i + 1, count);
    }
    pk_buffer_puts(&cli->out, cli->options[PK_OPT_JSON] ? "]\n" : "");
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

static void print_stats_json(pk_buffer *out, const char *location, const plankey_stats *stats) {
    pk_json_text(out, "{\"cache\":", pk_span_of(location));
    pk_buffer_printf(out,
                     ",\"entries\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"max_size\":", stats->entries,
                     stats->bytes);
    if (stats->max_size == UINT64_MAX) {
        pk_buffer_puts(out, "null");
    } else {
        pk_buffer_printf(out, "%" PRIu64, stats->max_size);
    }
    if (stats->counted) {
        pk_buffer_printf(out,
                         ",\"hits\":%" PRIu64 ",\"misses\":%" PRIu64 ",\"damaged\":%" PRIu64
                         ",\"seconds_saved\":%s}\n",
                         stats->hits, stats->misses, stats->damaged,
                         pk_format_float(stats->seconds_saved, false).text);
    } else {
        pk_buffer_puts(out,
                       ",\"hits\":null,\"misses\":null,\"damaged\":null,\"seconds_saved\":null}\n");
    }
}

plankey_status pk_cli_stats(pk_cli *cli) {
    plankey_stats stats = {.size = sizeof stats};
    pk_progress progress = pk_progress_begin("counting");
    pk_buffer *out = &cli->out;
    PK_TRY(pk_cli_cache(cli));
    PK_TRY(pk_cache_stats(cli->cache, &progress, &stats));
    if (cli->options[PK_OPT_JSON]) {
        print_stats_json(out, plankey_cache_location(cli->cache), &stats);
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
                         100.0 * (double)stats.hits / ((double)stats.hits + (double)stats.misses));
    }
    pk_buffer_printf(out, "\nmisses      %" PRIu64 "\ndamaged     %" PRIu64 "\ntime saved  %s\n",
                     stats.misses, stats.damaged, pk_format_seconds(stats.seconds_saved).text);
    return PLANKEY_OK;
}
