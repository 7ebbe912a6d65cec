"""This release and the real release 1.0, on one cache."""

import copy
import json
import re
import subprocess

import plankey

MIB = 1 << 20


def with_hbm(context, more):
    changed = copy.deepcopy(context)
    changed["reservation"]["available"][0]["hbm"] += more
    return changed


def test_its_plans_hit_and_are_passed_over_when_there_is_room(
    cli, old_cli, save, small, small_plan
):
    old_cli("put", save(small), save(small_plan))
    for more in (-2 * MIB, 0, 60 * MIB):
        assert json.loads(cli("get", save(with_hbm(small, more))).stdout) == small_plan
    assert "there is 100 MiB more" in cli("get", save(with_hbm(small, 100 * MIB)), status=1).stderr
    assert (
        "batch_size: 512 -> 1" in cli("explain", save(small | {"batch_size": 1}), status=1).stdout
    )


def test_it_reads_and_maintains_what_this_one_writes(
    cli, old_cli, tmp_path, save, small, small_plan, general, general_plan
):
    with plankey.Cache(tmp_path / "cache") as cache:
        cache.plan(small, lambda: small_plan, request=small | {"search_space": []})
        cache.plan(general, lambda: general_plan)
    assert json.loads(old_cli("get", save(small)).stdout) == small_plan
    assert (
        "batch_size: 512 -> 1"
        in old_cli("explain", save(small | {"batch_size": 1}), status=1).stdout
    )
    assert "0 problems" in old_cli("verify").stdout

    # Its copy drops the header fields that it does not know.
    old_cli("copy", tmp_path / "cache", tmp_path / "copy")
    with plankey.Cache(tmp_path / "copy") as copied:
        assert copied.plan(lambda: None, lambda: None, request=small | {"search_space": []}).hit
        assert copied.plan(general, lambda: None).plan == general_plan
        general["budgets"]["höst"] -= 1
        assert not copied.plan(general, lambda: general_plan).hit
        assert not copied.plan(with_hbm(small, 100 * MIB), lambda: small_plan).hit

    old_cli("gc", "--max-size=0")
    assert json.loads(cli("stats", "--json").stdout)["bytes"] == 0


def test_rm_takes_the_slots_that_it_leaves(cli, old_cli, tmp_path, save, small, small_plan):
    for roomier in range(10):
        key = cli(
            "put", save(with_hbm(small, roomier * 75 * MIB - 300 * MIB)), save(small_plan)
        ).stdout.strip()
    assert json.loads(cli("ls", "--json").stdout)[0]["slots"] == 10
    old_cli("rm", key)
    cli("rm", key)
    assert not list((tmp_path / "cache").rglob(f"{key}*"))


# All that abidiff may report: new values of an enum, and new fields at the end of a struct that
# starts with its own size.
HARMLESS = re.compile(
    r"""(Leaf|Changed\ leaf|Removed/Changed/Added\ \w+)\ .*summary:\ (?![1-9]\d*\ Removed).*\n
    | 'enum\ .*\n\ \ type\ size\ hasn't\ changed\n\ \ \d+\ enumerator\ insertions?:\n(\ {4}.*\n)+
    | 'struct\ plankey_(cache_options|call_options|store_vtable|stats|gc|tensor)\ .*\n
      \ \ type\ size\ changed\ from\ (?P<old_size>\d+).*\n
      \ \ \d+\ data\ member\ insertions?:\n(\ {4}.*\n)+
    | Leaf\ changes\ summary.*\n | \n""",
    re.VERBOSE,
)


def without_harmless(found):
    """A new field must lie beyond the old size, since old programs leave garbage in padding."""
    offsets = map(int, re.findall(r"at offset (\d+)", found[0]))
    return found[0] if any(offset < int(found["old_size"]) for offset in offsets) else ""


def test_its_programs_run_on_this_library(first_release, executable, tmp_path):
    private = tmp_path / "private.abignore"
    rule = "[suppress_type]\n  type_kind = {}\n  source_location_not_regexp = include/plankey/\n"
    private.write_text(rule.format("struct") + rule.format("enum"))

    def breaks(old, new):
        options = ["--no-added-syms", "--leaf-changes-only", "--harmless", "--fail-no-debug-info"]
        command = ["abidiff", *options, "--suppressions", private, old, new]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode & 3 == 0, done.stderr
        return HARMLESS.sub(without_harmless, done.stdout)

    old, new = first_release / "build/libplankey.so", executable.parent / "libplankey.so"
    assert breaks(old, new) == ""
    assert "data member deletions" in breaks(new, old) and "Removed functions" in breaks(new, old)
