"""What `plankey run` notices of its command."""

import json
import os
import subprocess

import pytest

JOB = {"planner": {"name": "p", "version": "1"}, "inputs": 1}


@pytest.fixture
def run(cli, save, tmp_path, monkeypatch):
    """Gives the plan's value, and the line on standard error."""
    monkeypatch.chdir(tmp_path)
    context = save(JOB)

    def run(*command, context=context, flags=()):
        done = cli("run", *flags, context, "--", *command)
        return json.loads(done.stdout)["value"], done.stderr

    return run


def sh(script, *arguments):
    """A command whose plan is what the script prints."""
    return "sh", "-c", f'echo "{{\\"value\\": \\"$({script})\\"}}"', "sh", *arguments


def test_other_arguments_miss_and_earlier_ones_hit_again(run, cli, save):
    def stages(*words):
        return run(*sh('echo "$@"', *words))

    assert stages("--stages", 4)[0] == "--stages 4"
    value, line = stages("--stages", 8)
    assert value == "--stages 8" and "argument 5 (--stages) changed" in line
    for words in [("--stages",), ("--stages", 8, ""), ("--stages 8",), ("--stages", 4, 8)]:
        assert " miss " in stages(*words)[1] and " hit " in stages(*words)[1]
    for count in 4, 8:
        value, line = stages("--stages", count)
        assert value == f"--stages {count}" and " hit " in line
    assert " hit " in run("false", flags=["--any-command"])[1]
    assert json.loads(cli("get", save(JOB)).stdout)["value"] == "--stages 4 8"


@pytest.mark.parametrize("lead_in", ["", "--profile=", "@"])
def test_a_named_file_counts_by_its_content(run, tmp_path, lead_in):
    def read(name):
        return run(*sh(f'cat "${{1#{lead_in}}}" 2>&-', f"{lead_in}{name}"))

    assert read("a")[0] == ""
    for name in "ab":
        (tmp_path / name).write_text("slow")
    assert read("a")[0] == "slow" and " hit " in read("b")[1]
    (tmp_path / "a").write_text("fast")
    value, line = read("a")
    assert value == "fast" and "argument 4" in line


@pytest.mark.parametrize(
    "naming", ["-pa.json", "b,a.json", "--set=profile=a.json", "cd . && run <'a.json' >out"]
)
def test_a_file_that_is_named_within_an_argument_counts(run, tmp_path, naming):
    command = sh("cat a.js?n; date +%N >out", naming)
    for content, outcome in ("slow", "miss"), ("fast", "miss"), ("slow", "hit"), ("fast", "hit"):
        (tmp_path / "a.json").write_text(content)
        value, line = run(*command)
        assert value == content and f" {outcome} " in line


def test_an_input_that_is_replaced_before_it_is_read_is_no_output(run, cli, tmp_path):
    (tmp_path / "profile").write_text("slow")
    value, line = run(*sh('echo fast >new; mv new "$1"; cat "$1"', "profile"))
    assert value == "fast" and "profile was read, and changed" in line
    assert cli("ls").stdout == ""


def test_an_edited_program_misses_wherever_it_is_found(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"/nowhere:{tmp_path}:{os.environ['PATH']}")
    for value, name in enumerate(["./planner", "./planner", "planner", "planner"]):
        (tmp_path / "planner").write_text(f"#!/bin/sh\necho '{{\"value\": {value}}}'")
        (tmp_path / "planner").chmod(0o755)
        assert run(name)[0] == value and " hit " in run(name)[1]


def test_the_context_and_outputs_do_not_count_by_content(run, save, tmp_path):
    def plan(context, word="a"):
        script = 'cat "$2" >/dev/null 2>&1; echo $$ >>"$2"; echo $$ >"$3"; echo $4'
        return run(*sh(script, context, "log", "report", word, "/dev/stderr"), context=context)

    assert " miss " in plan(save(JOB))[1] and plan(save(JOB), "b")[0] == "b"
    assert " hit " in plan(save(JOB), "b")[1]
    (tmp_path / "report").unlink()
    (tmp_path / "spaced.json").write_text(json.dumps(JOB, indent=4))
    assert " hit " in plan(tmp_path / "spaced.json")[1]


@pytest.mark.parametrize("edit", ['echo faster >"$1"', 'echo faster >new; mv new "$1"'])
def test_nothing_is_stored_if_a_file_that_was_read_is_edited(run, cli, tmp_path, edit):
    (tmp_path / "profile").write_text("slow")
    value, line = run(*sh(f'cat "$1"; {edit}', "profile"))
    assert value == "slow" and "profile was read, and changed" in line
    assert cli("ls").stdout == ""


def test_a_file_on_standard_input_counts(executable, save, tmp_path):
    command = [executable, "run", "--cache", tmp_path / "cache", save(JOB), "--", "cat"]
    for value in 1, 2:
        with save({"value": value}).open() as plan:
            assert json.loads(subprocess.check_output(command, stdin=plan))["value"] == value


@pytest.mark.parametrize("flags", [[], ["--any-command"]])
@pytest.mark.parametrize("undone", [False, True])
def test_nothing_is_stored_if_the_context_changes(run, cli, save, flags, undone):
    live, old, new = save(JOB), save(JOB), save(JOB | {"inputs": 2})
    os.utime(live, (0, 0))
    script = f"cp {new} {live}" + (f"; cp {old} {live}" if undone else "")
    assert "changed while the command ran" in run(*sh(script), context=live, flags=flags)[1]
    assert cli("ls").stdout == ""


def test_a_named_pipe_cannot_be_seen(run, cli, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    line = run(*sh("true", "pipe"))[1]
    assert "not stored: pipe is not a regular file; with --any-command" in line
    assert cli("ls").stdout == ""


def test_no_argument_is_stored(run, tmp_path):
    run(*sh("true", "--token=hunter2", "--key", "hunter2", "hunter2"))
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert files and not any(b"hunter2" in path.read_bytes() for path in files)


def test_a_command_that_asks_for_its_own_key_does_not_wait(run, executable, save):
    command = executable, "run", save(JOB), "--", *sh("echo inner")
    value, line = run(*command)
    assert value == "inner" and "inside the planner of its own key" in line
    assert " hit " in run(*command)[1]
