/* Plans the context of test_languages.py in the default cache, and prints the key, the outcome and
 * what the plan holds. */
#include <plankey/plankey.h>

#include <inttypes.h>
#include <stdio.h>

static plankey_status make_plan(void *user, plankey_plan *plan) {
    plankey_writer *writer = user;
    plankey_writer_reset(writer);
    plankey_write_map(writer);
    plankey_write_string(writer, "cuts");
    plankey_write_array(writer);
    plankey_write_int(writer, 0);
    plankey_write_int(writer, 300);
    plankey_write_end(writer);
    plankey_write_string(writer, "author");
    plankey_write_string(writer, "c");
    plankey_write_end(writer);
    plankey_plan_set_value(plan, writer);
    plankey_plan_set_usage(plan, "gpu0", 1000);
    return PLANKEY_OK;
}

static void describe(plankey_context *context, plankey_writer *writer) {
    plankey_write_map(writer);
    plankey_write_string(writer, "costs");
    plankey_write_array(writer);
    plankey_write_float(writer, 0.1);
    plankey_write_float(writer, 2);
    plankey_write_end(writer);
    plankey_write_string(writer, "offset");
    plankey_write_int(writer, -2);
    plankey_write_string(writer, "name");
    plankey_write_string(writer, "modèle");
    plankey_write_string(writer, "tied");
    plankey_write_nil(writer);
    plankey_write_end(writer);
    plankey_context_set_planner(context, "peer", "1", NULL);
    plankey_context_set_inputs(context, writer);
    plankey_context_set_budget(context, "host", INT64_C(512) << 30);
    plankey_context_set_budget(context, "gpu0", INT64_C(80) << 30);
}

static plankey_status report(const plankey_plan *plan, const plankey_result *result) {
    char hex[PLANKEY_HEX_SIZE];
    plankey_reader author;
    size_t size = 0;
    const uint8_t *value = plankey_plan_value(plan, &size);
    plankey_reader_init(&author, value, size);
    plankey_reader cuts = author;
    plankey_read_field(&author, "author");
    const char *name = plankey_read_string(&author, &size);
    plankey_key_to_hex(plankey_result_key(result), hex);
    printf("%s %s %.*s", hex, plankey_outcome_name(plankey_result_outcome(result)), (int)size,
           name);
    plankey_read_field(&cuts, "cuts");
    for (size_t left = plankey_read_array(&cuts); left; left--) {
        printf(" %" PRId64, plankey_read_int(&cuts));
    }
    return plankey_reader_status(&cuts);
}

int main(void) {
    plankey_cache *cache = NULL;
    plankey_context *context = NULL;
    plankey_writer *writer = NULL;
    plankey_plan *plan = NULL;
    plankey_result *result = NULL;
    bool ok = plankey_cache_open(NULL, NULL, &cache) == PLANKEY_OK &&
              plankey_context_new(&context) == PLANKEY_OK &&
              plankey_writer_new(&writer) == PLANKEY_OK;
    if (ok) {
        describe(context, writer);
        ok = plankey_planner_run(cache, context, make_plan, writer, NULL, &plan, &result) ==
                 PLANKEY_OK &&
             report(plan, result) == PLANKEY_OK;
    }
    fputs(ok ? "" : plankey_error_message(), stderr);
    plankey_result_free(result);
    plankey_plan_free(plan);
    plankey_writer_free(writer);
    plankey_context_free(context);
    plankey_cache_close(cache);
    return !ok;
}
