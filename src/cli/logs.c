/* plankey stats LOG...: what the calls in some logs add up to, by planner and label. */
#include "cli/output.h"
#include "key/names.h"
#include "json/file.h"
#include "json/report.h"

#include <inttypes.h>

enum { HIT, MISS, BYPASS, PIN, AGREES, DIFFERS, OUTCOMES };
enum { MOST_SHOWN = 5 }; /* causes of one kind, or labels of one planner, in the text */
static const char *const outcomes[OUTCOMES] = {"hit", "miss", "bypass", "pin", "agrees", "differs"};

/* Texts, and how often each came. */
typedef struct tally {
    pk_names texts;
    pk_buffer counts; /* uint64_t */
} tally;

enum { MISSES, BYPASSES, FAILURES, DIFFERENCES, LABELS, TALLIES };

typedef struct group {
    uint64_t outcomes[OUTCOMES];
    uint64_t unstored;
    uint64_t failed;
    double seconds_saved; /* less what the hits took */
    tally tallies[TALLIES];
} group;

typedef struct summary {
    pk_names names;   /* of the groups: the planner, and unless it is the total, NUL and a label */
    pk_buffer groups; /* group */
    uint64_t skipped; /* lines */
    pk_buffer text;   /* scratch */
} summary;

/* Gives the index of `name`, and appends `size` zero bytes to `items` if it is new. */
static plankey_status index_of(pk_names *names, pk_span name, pk_buffer *items, size_t size,
                               size_t *out) {
    *out = pk_names_find(names, name);
    if (*out != PK_NOT_FOUND) {
        return PLANKEY_OK;
    }
    *out = pk_names_count(names);
    PK_TRY(pk_buffer_grow(items, size) ? pk_names_add(names, name) : pk_no_memory());
    memset(items->data + items->size, 0, size);
    items->size += size;
    return PLANKEY_OK;
}

static plankey_status count_text(tally *self, pk_span text) {
    size_t index = 0;
    PK_TRY(index_of(&self->texts, text, &self->counts, sizeof(uint64_t), &index));
    PK_ITEMS(&self->counts, uint64_t)[index]++;
    return PLANKEY_OK;
}

static pk_span text_field(const msgpack_object *line, const char *name) {
    const msgpack_object *field = pk_object_field(line, name);
    return field && field->type == MSGPACK_OBJECT_STR ? pk_object_span(field) : (pk_span){"", 0};
}

static double seconds_field(const msgpack_object *line, const char *name) {
    double seconds = 0;
    bool usable = pk_object_number(pk_object_field(line, name), &seconds);
    return usable && seconds > 0 && seconds < 1e12 ? seconds : 0;
}

static bool flag_field(const msgpack_object *line, const char *name) {
    const msgpack_object *flag = pk_object_field(line, name);
    return flag && flag->type == MSGPACK_OBJECT_BOOLEAN && flag->via.boolean;
}

/* Where `mark` starts in the text, or else its size. */
static size_t find(pk_span text, const char *mark) {
    const char *found = memmem(text.data, text.size, mark, strlen(mark));
    return found ? (size_t)(found - text.data) : text.size;
}

static pk_span from(pk_span text, size_t at) {
    return at < text.size ? (pk_span){text.data + at, text.size - at} : text;
}

/* What a miss has in common with others: why it was not stored, or else the place that changed. */
static pk_span cause_of(pk_span reason, bool stored) {
    const char *refusal = " misses: "; /* follows the key, in the mode "require" */
    size_t at = find(reason, refusal) + strlen(refusal);
    bool explained = stored || at < reason.size;
    reason = from(reason, explained ? at : find(reason, "not stored: "));
    reason.size = find(reason, explained ? ": " : " (not tried again for ");
    return reason;
}

static plankey_status add_to_group(summary *self, pk_span name, size_t outcome,
                                   const msgpack_object *line, group **out) {
    size_t index = 0;
    PK_TRY(index_of(&self->names, name, &self->groups, sizeof(group), &index));
    group *own = *out = &PK_ITEMS(&self->groups, group)[index];
    bool stored = flag_field(line, "stored");
    pk_span reason = text_field(line, "reason");
    reason = outcome == MISS ? cause_of(reason, stored) : reason;
    own->outcomes[outcome]++;
    if (flag_field(line, "failed")) {
        own->failed++;
        return count_text(&own->tallies[FAILURES], reason);
    }
    switch (outcome) {
    case HIT:
        own->seconds_saved += seconds_field(line, "seconds_saved") - seconds_field(line, "seconds");
        return PLANKEY_OK;
    case MISS:
        own->unstored += !stored;
        return count_text(&own->tallies[MISSES], reason);
    case BYPASS:
        return count_text(&own->tallies[BYPASSES], reason);
    case DIFFERS:
        return count_text(&own->tallies[DIFFERENCES], reason);
    default:
        return PLANKEY_OK;
    }
}

/* PLANKEY_INVALID if it is no line of a log. */
static plankey_status add_call(summary *self, const msgpack_object *line) {
    size_t outcome = 0;
    group *own = NULL;
    while (outcome < OUTCOMES &&
           !pk_span_equal(text_field(line, "outcome"), pk_span_of(outcomes[outcome]))) {
        outcome++;
    }
    PK_TRY(outcome < OUTCOMES ? PLANKEY_OK : PLANKEY_INVALID);
    pk_buffer_clear(&self->text);
    pk_text_escape(&self->text, text_field(line, "planner"));
    size_t end = self->text.size;
    pk_buffer_append(&self->text, "", 1);
    pk_text_escape(&self->text, text_field(line, "label"));
    PK_TRY(pk_buffer_status(&self->text));
    pk_span name = pk_buffer_span(&self->text);
    PK_TRY(add_to_group(self, (pk_span){name.data, end}, outcome, line, &own));
    PK_TRY(count_text(&own->tallies[LABELS], (pk_span){name.data + end + 1, name.size - end - 1}));
    return add_to_group(self, name, outcome, line, &own);
}

static plankey_status add_line(summary *self, pk_span text) {
    pk_buffer value = {0};
    pk_document line = {0};
    pk_buffer_append(&value, text.data, text.size);
    plankey_status status = pk_buffer_status(&value);
    status = status == PLANKEY_OK ? pk_file_to_msgpack(&value, PK_FILE_JSON, false) : status;
    status = status == PLANKEY_OK ? pk_document_read(&line, pk_buffer_span(&value)) : status;
    status = status == PLANKEY_OK ? add_call(self, pk_document_root(&line)) : status;
    pk_document_free(&line);
    pk_buffer_free(&value);
    return status;
}

static bool is_blank(pk_span line) {
    size_t size = 0;
    while (size < line.size && line.data[size] && strchr(" \t\r\n", line.data[size])) {
        size++;
    }
    return size == line.size;
}

/* A writer that died or ran out of disk leaves a cut line, which is stepped over. But a file with
 * no whole line is no log, unless all that it holds is the start of one. */
static plankey_status add_lines(summary *self, pk_span rest) {
    const pk_span start = pk_span_of("{\"time\"");
    bool is_log =
        !rest.size || memcmp(rest.data, start.data, pk_smaller(rest.size, start.size)) == 0;
    uint64_t skipped = 0;
    while (rest.size) {
        pk_span line = {rest.data, pk_smaller(find(rest, "\n") + 1, rest.size)};
        rest = (pk_span){line.data + line.size, rest.size - line.size};
        line.size = is_blank(line) ? 0 : line.size;
        plankey_status status = line.size ? add_line(self, line) : PLANKEY_OK;
        PK_TRY(status == PLANKEY_INVALID ? PLANKEY_OK : status);
        skipped += status != PLANKEY_OK;
        is_log = is_log || (line.size && status == PLANKEY_OK);
    }
    self->skipped += skipped;
    return is_log || !skipped
               ? PLANKEY_OK
               : pk_invalid(NULL, "it is not a log of PLANKEY_LOG, which has a line of JSON in "
                                  "UTF-8 for each call");
}

typedef struct ranked {
    uint64_t count;
    pk_span text;
} ranked;

static int commonest_first(const void *a, const void *b) {
    const ranked *left = a;
    const ranked *right = b;
    int order = (left->count < right->count) - (left->count > right->count);
    return order ? order : pk_span_compare(left->text, right->text);
}

static void print_tally(pk_cli *cli, const group *own, size_t kind) {
    static const char *const names[TALLIES] = {"miss_causes", "bypass_causes", "failure_causes",
                                               "differences"};
    static const char *const titles[TALLIES] = {"misses", "bypasses", "failures", "differences",
                                                "labels"};
    const tally *texts = &own->tallies[kind];
    bool json = cli->options[PK_OPT_JSON];
    size_t most = json || kind == DIFFERENCES ? SIZE_MAX : MOST_SHOWN;
    pk_buffer list = {0};
    for (size_t i = 0; i < pk_names_count(&texts->texts); i++) {
        ranked item = {PK_ITEMS(&texts->counts, uint64_t)[i], pk_names_get(&texts->texts, i)};
        pk_buffer_append(&list, &item, sizeof item);
    }
    pk_buffer_sort(&list, sizeof(ranked), commonest_first);
    if (json) {
        plankey_write_string(&cli->json, names[kind]);
        plankey_write_array(&cli->json);
    }
    for (size_t i = 0; i < PK_LENGTH(&list, ranked) && i < most; i++) {
        const ranked *item = &PK_ITEMS(&list, ranked)[i];
        if (json) {
            plankey_write_map(&cli->json);
            pk_report_count(&cli->json, "count", item->count);
            pk_report_text(&cli->json, "reason", item->text);
            plankey_write_end(&cli->json);
        } else {
            pk_buffer_printf(&cli->out, "  %-11s %" PRIu64 " x ", i ? "" : titles[kind],
                             item->count);
            pk_text_escape(&cli->out, item->text.size ? item->text : pk_span_of("none given"));
            pk_buffer_puts(&cli->out, "\n");
        }
    }
    if (json) {
        plankey_write_end(&cli->json);
    } else if (PK_LENGTH(&list, ranked) > most) {
        pk_buffer_printf(&cli->out, "%14sand %zu more\n", "", PK_LENGTH(&list, ranked) - most);
    }
    cli->out.failed |= list.failed;
    pk_buffer_free(&list);
}

/* Of the calls that asked the cache for a plan, or would have. */
static double hit_rate(const group *self) {
    const uint64_t *counts = self->outcomes;
    uint64_t asked = counts[HIT] + counts[MISS] + counts[BYPASS];
    return asked ? (double)counts[HIT] / (double)asked : 0;
}

static void report_totals(plankey_writer *json, const char *planner, const char *label,
                          const group *self) {
    pk_report_text(json, "planner", pk_span_of(planner));
    if (label) {
        pk_report_text(json, "label", pk_span_of(*label ? label : NULL));
    }
    for (size_t i = 0; i < OUTCOMES; i++) {
        pk_report_count(json, outcomes[i], self->outcomes[i]);
    }
    pk_report_count(json, "unstored", self->unstored);
    pk_report_count(json, "failed", self->failed);
    pk_report_float(json, "hit_rate", hit_rate(self));
    pk_report_float(json, "seconds_saved", self->seconds_saved);
}

static void print_totals(pk_buffer *out, const char *planner, const char *label,
                         const group *self) {
    const char *separator = "";
    pk_buffer_printf(out, "%s%s%s%s\n  calls       ", out->size ? "\n" : "", planner,
                     label ? ", " : "", label ? (*label ? label : "no label") : "");
    for (size_t i = 0; i < OUTCOMES; i++) {
        if (self->outcomes[i]) {
            pk_buffer_printf(out, "%s%s %" PRIu64, separator, outcomes[i], self->outcomes[i]);
            separator = ", ";
        }
    }
    if (self->unstored) {
        pk_buffer_printf(out, "\n  not stored  %" PRIu64, self->unstored);
    }
    if (self->failed) {
        pk_buffer_printf(out, "\n  failed      %" PRIu64, self->failed);
    }
    double saved = self->seconds_saved;
    pk_buffer_printf(out, "\n  hit rate    %.0f%%\n  time saved  %s%s\n", 100 * hit_rate(self),
                     saved < 0 ? "-" : "", pk_format_seconds(saved < 0 ? -saved : saved).text);
}

/* NULL for a planner's total. */
static const char *label_of(const summary *self, size_t index) {
    pk_span name = pk_names_get(&self->names, index);
    return strlen(name.data) < name.size ? name.data + strlen(name.data) + 1 : NULL;
}

static void print_group(pk_cli *cli, const summary *self, size_t index) {
    const group *own = &PK_ITEMS(&self->groups, const group)[index];
    const char *planner = pk_names_get(&self->names, index).data;
    bool json = cli->options[PK_OPT_JSON];
    if (json) {
        plankey_write_map(&cli->json);
        report_totals(&cli->json, planner, label_of(self, index), own);
    } else {
        print_totals(&cli->out, planner, label_of(self, index), own);
    }
    for (size_t kind = 0; kind < LABELS; kind++) {
        print_tally(cli, own, kind);
    }
    if (json) {
        plankey_write_end(&cli->json);
    }
}

/* Its total, and then each of a few labels. Of many, it only names the commonest. */
static void print_planner(pk_cli *cli, const summary *self, size_t index) {
    const group *total = &PK_ITEMS(&self->groups, const group)[index];
    const pk_names *labels = &total->tallies[LABELS].texts;
    const char *planner = pk_names_get(&self->names, index).data;
    size_t count = pk_names_count(labels);
    print_group(cli, self, index);
    if (count > MOST_SHOWN || (count == 1 && pk_names_get(labels, 0).size)) {
        print_tally(cli, total, LABELS);
    }
    for (size_t i = index + 1; count > 1 && count <= MOST_SHOWN && i < pk_names_count(&self->names);
         i++) {
        if (strcmp(pk_names_get(&self->names, i).data, planner) == 0) {
            print_group(cli, self, i);
        }
    }
}

static void report_groups(pk_cli *cli, const summary *self, const char *name, bool totals) {
    pk_report_rows(&cli->json, name);
    for (size_t i = 0; i < pk_names_count(&self->names); i++) {
        if (!label_of(self, i) == totals) {
            print_group(cli, self, i);
        }
    }
    pk_report_end_lines(&cli->json);
}

static void print_summary(pk_cli *cli, const summary *self) {
    if (cli->options[PK_OPT_JSON]) {
        plankey_write_map(&cli->json);
        pk_report_count(&cli->json, "skipped_lines", self->skipped);
        report_groups(cli, self, "planners", true);
        report_groups(cli, self, "groups", false);
        plankey_write_end(&cli->json);
    } else {
        pk_buffer_puts(&cli->out, self->groups.size ? "" : "no calls\n");
        for (size_t i = 0; i < pk_names_count(&self->names); i++) {
            if (!label_of(self, i)) {
                print_planner(cli, self, i);
            }
        }
    }
    if (self->skipped) {
        pk_note("stepped over %" PRIu64 " cut or foreign line%s", self->skipped,
                pk_plural(self->skipped));
    }
}

plankey_status pk_cli_sum_logs(pk_cli *cli) {
    summary self = {0};
    plankey_status status = PLANKEY_OK;
    for (size_t i = 0; status == PLANKEY_OK && i < cli->operand_count; i++) {
        pk_buffer log = {0};
        status = pk_file_contents(cli->operands[i], &log);
        status = status == PLANKEY_OK ? add_lines(&self, pk_buffer_span(&log)) : status;
        status = pk_in_file(cli->operands[i], status);
        pk_buffer_free(&log);
    }
    if (status == PLANKEY_OK) {
        print_summary(cli, &self);
    }
    for (size_t i = 0; i < PK_LENGTH(&self.groups, group); i++) {
        group *own = &PK_ITEMS(&self.groups, group)[i];
        for (size_t j = 0; j < TALLIES; j++) {
            pk_names_free(&own->tallies[j].texts);
            pk_buffer_free(&own->tallies[j].counts);
        }
    }
    pk_names_free(&self.names);
    pk_buffer_free(&self.groups);
    pk_buffer_free(&self.text);
    return status;
}
