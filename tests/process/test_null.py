"""NULL for each pointer argument of each public function in turn, by the rule in plankey.h."""

import re
import subprocess

# The arguments for which NULL means something, so that the call may succeed.
OPTIONAL = re.compile(
    r"""\w+\ (options|user|drift|near|producer|replacing|tensors|shape|offset|prefix|url|request)
    | (planner_(run|run_request|get)|pin_run)\ plan | (planner_\w+|pin_run)\ result
    | bytes_new\ data | cache_put\ out | pin_new\ key | error_set\ message | cache_open\ url""",
    re.VERBOSE,
)

# A good argument of each type. Any other pointer leads to zeros.
GOOD = {
    "plankey_writer *": "writer",
    "plankey_context *": "context",
    "plankey_plan *": "plan",
    "plankey_cache *": "cache",
    "plankey_result *": "result",
    "plankey_diff *": "diff",
    "plankey_explanation *": "explanation",
    "plankey_pin *": "pin",
    "plankey_bytes *": "bytes",
    "plankey_fingerprint *": "fingerprint",
    "plankey_conditions *": "conditions",
    "plankey_reader *": "&reader",
    "plankey_tensor *": "&tensor",
    "plankey_key *": "&key",
    "plankey_call_options *": "NULL",
    "plankey_cache_options *": "NULL",
    "plankey_stats *": "&(plankey_stats){sizeof(plankey_stats)}",
    "plankey_gc *": "&(plankey_gc){sizeof(plankey_gc)}",
    "plankey_planner_fn ": "make_plan",
    "plankey_context_fn ": "make_context",
    "plankey_compute_fn ": "compute",
    "plankey_list_fn ": "visit",
    "void *": '"\\x01"',
}

PROGRAM = r"""
#include <plankey/plankey.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

plankey_writer *writer; plankey_context *context; plankey_plan *plan; plankey_cache *cache;
plankey_result *result; plankey_diff *diff; plankey_explanation *explanation; plankey_pin *pin;
plankey_bytes *bytes; plankey_fingerprint *fingerprint; plankey_reader reader; plankey_key key;
plankey_tensor tensor = {sizeof tensor, "uint8", .data = "x"};
int64_t zeros[4][64];
void *out;

plankey_status make_plan(void *_, plankey_plan *p) { plankey_plan_set_value(p, writer); return 0; }
plankey_status make_context(void *user, plankey_context **c) { *c = context; return 0; }
plankey_status compute(void *user, plankey_bytes **b) { return plankey_bytes_new("", 1, b); }
plankey_status visit(void *user, const plankey_key *k, uint64_t size, int64_t used) { return 0; }

#define TRY(name, ...) \
    if (fork() == 0) { out = zeros; __VA_ARGS__; _exit(0); } \
    wait(&status); \
    printf("%s: %d\n", name, status ? WEXITSTATUS(status) + 100 * WIFSIGNALED(status) : 0); \
    fflush(stdout);

/* This is the only place where a program has conditions to pass. */
plankey_status record(void *user, plankey_conditions *conditions) {
    int status = 0;
    CALLS
    _exit(0);
}

int main(void) {
    plankey_writer_new(&writer); plankey_write_map(writer); plankey_write_end(writer);
    plankey_context_new(&context); plankey_context_set_planner(context, "a", "1", NULL);
    plankey_context_set_inputs(context, writer); plankey_context_set_budget(context, "a", 1);
    plankey_reader_init(&reader, "\x01", 1);
    plankey_call_options options = {sizeof options, .record = record};
    return plankey_cache_open("cache", NULL, &cache) || plankey_bytes_new("", 1, &bytes) ||
        plankey_pin_run("pin.json", cache, context, make_plan, NULL, NULL, &plan, &result) ||
        plankey_pin_read("pin.json", &pin) || plankey_diff_plans(plan, plan, &diff) ||
        plankey_explain(cache, context, NULL, &explanation) ||
        plankey_fingerprint_new(0, &fingerprint) ||
        plankey_cache_put(cache, &key, "", 1, &options, NULL) || 1;
}
"""


def declarations(root):
    text = "".join(path.read_text() for path in sorted(root.glob("include/plankey/*.h")))
    text = re.sub(r"/\*.*?\*/|#define.*?\n", "", text, flags=re.DOTALL)
    found = re.findall(r"PLANKEY_API ([\w *]+?)\s*plankey_(\w+)\((.*?)\);", text, re.DOTALL)
    assert len(found) == text.count("PLANKEY_API") > 150
    for returns, name, listed in found:
        listed = re.sub(r"(\w+)\[\w+\]", r"*\1", re.sub(r"const\s*", "", listed))
        yield returns, name, re.findall(r"(\w+) ?(\**) ?(\w+)(?:,|$)", " ".join(listed.split()))


def good(index, kind, stars, name):
    if stars == "**":
        return "(void *)&out"
    if (kind, stars) == ("char", "*") and name not in ("out", "hex"):
        return '"pin.json"'
    return GOOD.get(f"{kind} {stars}", f"(void *)zeros[{index % 4}]" if stars else "1")


def test_no_null_crashes_and_none_passes_unless_it_is_optional(root, executable, tmp_path):
    calls, must_fail = [], set()
    for returns, function, parameters in declarations(root):
        for index, (kind, stars, name) in enumerate(parameters):
            if not (stars or kind.endswith("_fn")):
                continue
            arguments = [good(place, *parameter) for place, parameter in enumerate(parameters)]
            arguments[index] = "NULL"
            call, case = f"plankey_{function}({', '.join(arguments)})", f"{function} {name}"
            if returns == "plankey_status" and not OPTIONAL.fullmatch(case):
                must_fail.add(case)
                cleared = "!out" if "(void *)&out" in arguments else "1"
                call = f"status = {call}; _exit({cleared} ? status : 99)"
            calls.append(f'TRY("{case}", {call})')
    (tmp_path / "null.c").write_text(PROGRAM.replace("CALLS", "\n".join(calls)))
    build = executable.parent
    flags = ["-w", f"-I{root}/include", f"-L{build}", f"-Wl,-rpath,{build}", "-lplankey"]
    subprocess.run(["cc", "null.c", *flags], cwd=tmp_path, check=True)
    lines = subprocess.check_output([tmp_path / "a.out"], cwd=tmp_path, text=True).splitlines()
    ends = dict(line.split(": ") for line in lines)
    assert len(ends) == len(calls)
    wrong = {case: end for case, end in ends.items() if end != ("3" if case in must_fail else "0")}
    assert not wrong, "\n".join(f"{case}: {end}" for case, end in wrong.items())
