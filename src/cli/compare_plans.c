#include "cli/compare_plans.h"

#include "cli/output.h"
#include "cli/plan_view.h"
#include "plan/boxes.h"
#include "plan/diff.h"
#include "json/report.h"

#include <stdlib.h>

typedef struct report {
    plankey_diff *diff;
    pk_moves moves;
    size_t ranks;
    plankey_memory *before;
    plankey_memory *after;
} report;

static void write_json(plankey_writer *json, const report *self, bool differ) {
    plankey_write_map(json);
    pk_report_bool(json, "equal", !differ);
    pk_report_count(json, "moved_tables", self->moves.tables);
    pk_write_int_field(json, "moved_bytes", self->moves.bytes);
    pk_report_rows(json, "ranks");
    for (size_t rank = 0; rank < self->ranks; rank++) {
        plankey_write_map(json);
        pk_report_memory(json, "a", &self->before[rank]);
        pk_report_memory(json, "b", &self->after[rank]);
        plankey_write_end(json);
    }
    pk_report_end_lines(json);
    pk_report_changes(json, self->diff);
    plankey_write_end(json);
}

static void print_text(pk_buffer *out, const report *self, size_t tables, bool all) {
    pk_buffer_puts(out, plankey_diff_text(self->diff));
    if (self->ranks) {
        pk_buffer_printf(out, "\n%zu of %zu table%s placed anew, and %s would move\n\n",
                         self->moves.tables, tables, pk_plural(tables),
                         pk_format_size((uint64_t)self->moves.bytes).text);
        pk_view_rank_changes(out, self->before, self->after, self->ranks, all);
    }
}

plankey_status pk_print_plan_diff(pk_cli *cli, const plankey_plan *a, const plankey_plan *b) {
    size_t counts[] = {pk_plan_rank_count(a), pk_plan_rank_count(b)};
    report self = {.ranks = counts[0] > counts[1] ? counts[0] : counts[1]};
    self.before = calloc((2 * self.ranks) + 1, sizeof *self.before);
    plankey_status status =
        self.before ? pk_diff_plans(a, b, &self.diff, &self.moves) : pk_no_memory();
    if (status == PLANKEY_OK) {
        self.after = self.before + self.ranks;
        pk_plan_rank_usage(a, self.before, self.ranks);
        pk_plan_rank_usage(b, self.after, self.ranks);
        cli->negative = plankey_diff_count(self.diff) > 0;
        if (cli->options[PK_OPT_JSON]) {
            write_json(&cli->json, &self, cli->negative);
        } else if (cli->negative) {
            print_text(&cli->out, &self, plankey_plan_table_count(b), cli->options[PK_OPT_ALL]);
        }
    }
    plankey_diff_free(self.diff);
    free(self.before);
    return status;
}
