#include "cli/plan_view.h"

#include "cli/output.h"
#include "diff/render.h"
#include "plan/boxes.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_TABLES = 32, MOST_ROWS = 16, BAR_WIDTH = 16, NAME_WIDTH = 36, RANKS_WIDTH = 16 };

#define GROUP_NOTE "Each row shows its fullest rank; --all shows every rank.\n"

typedef struct table_row {
    size_t index;
    plankey_memory storage;
} table_row;

static int largest_first(const void *a, const void *b) {
    const table_row *rows[] = {a, b};
    double totals[2] = {0, 0};
    for (size_t side = 0; side < 2; side++) {
        for (size_t tier = 0; tier < PK_TIERS; tier++) {
            totals[side] += (double)pk_tier(&rows[side]->storage, tier);
        }
    }
    if (totals[0] != totals[1]) {
        return totals[0] > totals[1] ? -1 : 1;
    }
    return rows[0]->index < rows[1]->index ? -1 : 1;
}

/* Appends a name made safe, and returns its width, counting each character as one column. A name
 * wider than `most` keeps its end, where names in one module differ. */
static size_t print_name(pk_buffer *out, const char *name, size_t most) {
    pk_buffer safe = {0};
    pk_text_escape(&safe, pk_span_of(name));
    size_t start = safe.size;
    size_t width = 0;
    while (start && width < most) {
        width += (safe.data[--start] & 0xc0) != 0x80;
    }
    for (size_t dropped = start ? 0 : 3; dropped < 3; dropped++) {
        while ((safe.data[++start] & 0xc0) == 0x80) {
        }
        pk_buffer_puts(out, ".");
    }
    pk_buffer_append(out, pk_buffer_span(&safe).data + start, safe.size - start);
    out->failed |= safe.failed;
    pk_buffer_free(&safe);
    return width;
}

static void print_table_rows(pk_buffer *out, const plankey_plan *plan, const table_row *rows,
                             size_t count, bool all) {
    static const char *const titles[] = {"TABLE", "SHARDING", "KERNEL"};
    static const char *(*const columns[])(const plankey_plan *, size_t) = {
        plankey_plan_table_fqn, plankey_plan_table_sharding_type,
        plankey_plan_table_compute_kernel};
    size_t most = all ? SIZE_MAX : NAME_WIDTH;
    size_t widths[PK_COUNT(titles)];
    for (size_t c = 0; c < PK_COUNT(titles); c++) {
        size_t mark = out->size;
        widths[c] = strlen(titles[c]);
        for (size_t i = 0; i < count; i++) {
            size_t width = print_name(out, columns[c](plan, rows[i].index), NAME_WIDTH);
            widths[c] = width > widths[c] ? width : widths[c];
            out->size = mark;
        }
        pk_buffer_printf(out, "%-*s  ", (int)widths[c], titles[c]);
    }
    pk_buffer_printf(out, "%6s %11s %11s  %s\n", "SHARDS", "HBM", "DDR", "RANKS");
    for (size_t i = 0; i < count; i++) {
        for (size_t c = 0; c < PK_COUNT(titles); c++) {
            size_t width = print_name(out, columns[c](plan, rows[i].index), most);
            pk_buffer_printf(out, "%*s  ", width < widths[c] ? (int)(widths[c] - width) : 0, "");
        }
        pk_buffer_printf(out, "%6zu %11s %11s  ", plankey_plan_shard_count(plan, rows[i].index),
                         pk_format_size((uint64_t)rows[i].storage.hbm).text,
                         pk_format_size((uint64_t)rows[i].storage.ddr).text);
        pk_plan_table_ranks(out, plan, rows[i].index, all ? SIZE_MAX : RANKS_WIDTH);
        pk_buffer_puts(out, "\n");
    }
}

void pk_view_tables(pk_buffer *out, const plankey_plan *plan, bool all) {
    pk_buffer rows = {0};
    for (size_t table = 0; table < plankey_plan_table_count(plan); table++) {
        table_row row = {.index = table};
        for (size_t i = 0; i < plankey_plan_shard_count(plan, table); i++) {
            pk_memory_add(&row.storage, &plankey_plan_shard(plan, table, i, NULL)->storage);
        }
        pk_buffer_append(&rows, &row, sizeof row);
    }
    size_t count = PK_LENGTH(&rows, table_row);
    size_t shown = all || count <= MOST_TABLES ? count : MOST_TABLES;
    if (shown < count) {
        pk_buffer_sort(&rows, sizeof(table_row), largest_first);
    }
    print_table_rows(out, plan, PK_ITEMS(&rows, table_row), shown, all);
    if (shown < count) {
        pk_buffer_printf(out, "... and %zu smaller tables, which --all lists\n", count - shown);
    }
    out->failed |= rows.failed;
    pk_buffer_free(&rows);
}

/* Without the available memory, bars are against the fullest rank. */
static int64_t capacity(const pk_rank_memory *ranks, size_t rank, size_t tier, int64_t peak) {
    return ranks->available ? pk_tier(&ranks->available[rank], tier) : peak;
}

static double fill(const pk_rank_memory *ranks, size_t rank, size_t tier, int64_t peak) {
    int64_t has = capacity(ranks, rank, tier, peak);
    return (double)pk_tier(&ranks->used[rank], tier) / (double)(has ? has : 1);
}

/* A bar that is `share` full, and the bytes that it stands for. */
static void print_share(pk_buffer *out, double share, int64_t used) {
    int cells = share >= 1 ? BAR_WIDTH : (int)((share * (int)BAR_WIDTH) + 0.5);
    bool colour = pk_use_colour();
    const char *paint = share > 0.95 ? "\033[31m" : "\033[32m";
    pk_buffer_printf(out, "  %s%.*s%s%.*s %10s", colour ? paint : "", cells, "################",
                     colour ? "\033[0m" : "", BAR_WIDTH - cells, "................",
                     pk_format_size((uint64_t)used).text);
}

/* One cell of a row: the fullest of the ranks from `first` to before `end`. */
static void print_bar(pk_buffer *out, const pk_rank_memory *ranks, size_t first, size_t end,
                      size_t tier, int64_t peak) {
    size_t rank = first;
    for (size_t i = first; i < end; i++) {
        rank = fill(ranks, i, tier, peak) > fill(ranks, rank, tier, peak) ? i : rank;
    }
    print_share(out, fill(ranks, rank, tier, peak), pk_tier(&ranks->used[rank], tier));
    if (ranks->available) {
        pk_buffer_printf(out, " of %-10s",
                         pk_format_size((uint64_t)capacity(ranks, rank, tier, peak)).text);
    }
}

static void end_line(pk_buffer *out) {
    while (out->size && out->data[out->size - 1] == ' ') {
        out->size--;
    }
    pk_buffer_puts(out, "\n");
}

static const char *const tier_titles[] = {"HBM", "DDR", "SSD"};

/* Starts the heading of a table with a row for each `group` of ranks. Returns the column's width.
 */
static int print_rank_title(pk_buffer *out, size_t count, size_t group) {
    int width = group > 1 ? (2 * snprintf(NULL, 0, "%zu", count)) + 1 : 5;
    pk_buffer_printf(out, "%-*s", width, group > 1 ? "RANKS" : "RANK");
    return width;
}

static void print_rank_label(pk_buffer *out, int width, size_t first, size_t end) {
    char label[48];
    (void)snprintf(label, sizeof label, end - first > 1 ? "%zu-%zu" : "%zu", first, end - 1);
    pk_buffer_printf(out, "%-*s", width, label);
}

/* The most that any of the ranks from `first` to before `end` uses. */
static int64_t peak_of(const plankey_memory *used, size_t first, size_t end, size_t tier) {
    int64_t peak = 0;
    for (size_t rank = first; rank < end; rank++) {
        peak = pk_tier(&used[rank], tier) > peak ? pk_tier(&used[rank], tier) : peak;
    }
    return peak;
}

static void print_time(pk_buffer *out, const pk_rank_memory *ranks, size_t first, size_t end) {
    double slowest = ranks->times[first];
    for (size_t rank = first; rank < end; rank++) {
        slowest = ranks->times[rank] > slowest ? ranks->times[rank] : slowest;
    }
    pk_buffer_printf(out, "  %.4g", slowest);
}

void pk_view_ranks(pk_buffer *out, const pk_rank_memory *ranks, bool all) {
    size_t group = all ? 1 : (ranks->count + MOST_ROWS - 1) / MOST_ROWS;
    int64_t peaks[PK_TIERS];
    for (size_t tier = 0; tier < PK_TIERS; tier++) {
        peaks[tier] = peak_of(ranks->used, 0, ranks->count, tier);
    }
    size_t tiers = peaks[2] ? 3 : 2;
    int width = print_rank_title(out, ranks->count, group);
    for (size_t tier = 0; tier < tiers; tier++) {
        pk_buffer_printf(out, "  %-*s", BAR_WIDTH + (ranks->available ? 25 : 11),
                         tier_titles[tier]);
    }
    pk_buffer_puts(out, ranks->times ? "  EST. TIME" : "");
    end_line(out);
    for (size_t first = 0; first < ranks->count; first += group) {
        size_t end = first + group < ranks->count ? first + group : ranks->count;
        print_rank_label(out, width, first, end);
        for (size_t tier = 0; tier < tiers; tier++) {
            print_bar(out, ranks, first, end, tier, peaks[tier]);
        }
        if (ranks->times) {
            print_time(out, ranks, first, end);
        }
        end_line(out);
    }
    pk_buffer_puts(out, group > 1 ? GROUP_NOTE : "");
    pk_buffer_puts(out, ranks->available
                            ? ""
                            : "The context was not kept, so bars are against the fullest rank.\n");
}

void pk_view_rank_changes(pk_buffer *out, const plankey_memory *before, const plankey_memory *after,
                          size_t count, bool all) {
    size_t group = all ? 1 : (count + MOST_ROWS - 1) / MOST_ROWS;
    size_t tiers = peak_of(before, 0, count, 2) || peak_of(after, 0, count, 2) ? 3 : 2;
    int width = print_rank_title(out, count, group);
    for (size_t tier = 0; tier < tiers; tier++) {
        pk_buffer_printf(out, "  %4s BEFORE    %-11s", tier_titles[tier], "AFTER");
    }
    end_line(out);
    for (size_t first = 0; first < count; first += group) {
        size_t end = first + group < count ? first + group : count;
        print_rank_label(out, width, first, end);
        for (size_t tier = 0; tier < tiers; tier++) {
            pk_buffer_printf(out, "  %11s -> %-11s",
                             pk_format_size((uint64_t)peak_of(before, first, end, tier)).text,
                             pk_format_size((uint64_t)peak_of(after, first, end, tier)).text);
        }
        end_line(out);
    }
    pk_buffer_puts(out, group > 1 ? GROUP_NOTE : "");
}

static void print_budgets(pk_buffer *out, const pk_amounts *usage, const pk_amounts *budgets,
                          bool all) {
    const pk_amounts *rows = budgets ? budgets : usage;
    size_t count = pk_amounts_count(rows);
    size_t shown = all || count <= MOST_TABLES ? count : MOST_TABLES;
    size_t width = strlen("BUDGET");
    for (size_t i = 0, mark = out->size; i < shown; i++, out->size = mark) {
        size_t own = print_name(out, pk_names_get(&rows->names, i).data, NAME_WIDTH);
        width = own > width ? own : width;
    }
    pk_buffer_printf(out, "%-*s  USAGE\n", (int)width, "BUDGET");
    for (size_t i = 0; i < shown; i++) {
        pk_span name = pk_names_get(&rows->names, i);
        int64_t has = pk_amounts_size(rows, i);
        int64_t stated = pk_amounts_find(usage, name);
        int64_t used = stated < 0 ? has : stated;
        size_t own = print_name(out, name.data, all ? SIZE_MAX : NAME_WIDTH);
        pk_buffer_printf(out, "%*s", own < width ? (int)(width - own) : 0, "");
        if (budgets) {
            print_share(out, (double)used / (double)(has ? has : 1), used);
            pk_buffer_printf(out, " of %s%s\n", pk_format_size((uint64_t)has).text,
                             stated < 0 ? " (not stated, so counted as full)" : "");
        } else {
            pk_buffer_printf(out, "  %s\n", pk_format_size((uint64_t)used).text);
        }
    }
    if (shown < count) {
        pk_buffer_printf(out, "... and %zu more, which --all lists\n", count - shown);
    }
}

void pk_view_general(pk_buffer *out, const plankey_plan *plan, const pk_amounts *budgets,
                     bool all) {
    pk_buffer_puts(out, "value     ");
    pk_render_encoded(out, pk_plan_span(plan, plan->value), all ? PK_JSON : PK_FOR_PEOPLE);
    pk_buffer_puts(out, "\n");
    if (pk_amounts_count(budgets ? budgets : &plan->usage)) {
        pk_buffer_puts(out, "\n");
        print_budgets(out, &plan->usage, budgets, all);
        pk_buffer_puts(out,
                       budgets ? "" : "The context was not kept, so the budgets are unknown.\n");
    }
}
