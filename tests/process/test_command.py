"""put, get and run, and how the command treats its arguments and its output."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest


def test_the_samples(cli, samples):
    first, restart, larger = (
        samples / f"criteo-{name}.context.json" for name in ("8x80g", "8x80g-restart", "8x141g")
    )
    plan = samples / "criteo-8x80g.plan.json"
    assert "miss" in cli("get", first, status=1).stderr
    key = cli("put", first, plan).stdout.strip()
    assert key == cli("key", restart).stdout.strip() != cli("key", larger).stdout.strip()
    for name in (first, restart, key, key[:6].upper()):
        assert cli("get", name).stdout == plan.read_text()
    assert cli("get", larger, status=1).stdout == ""
    assert json.loads(cli("put", restart, plan, "--json").stdout) == {
        "key": key,
        "outcome": "found",
    }
    assert json.loads(cli("put", larger, plan, "--json").stdout)["outcome"] == "stored"
    ranks = json.loads(cli("show", key, "--json").stdout)["slots"][0]["ranks"]
    assert round(max(rank["used"]["hbm"] for rank in ranks) / 2**30, 2) == 24.08


def test_params_come_back_with_their_types(cli, save, small, small_plan):
    small_plan["params"] = {"a": [1, 1.0, True, None, -0.0, 0.1, 2**70, float("inf"), "é\x1b"]}
    cli("put", save(small), save(small_plan))
    assert repr(json.loads(cli("get", save(small)).stdout)["params"]) == repr(small_plan["params"])


def test_what_json_lacks_is_valid_json_and_exact_when_raw(cli, save, small, small_plan):
    small_plan["params"] = {"bytes": b"\x00\xff", "nan": float("nan"), "map": {1: 2}}
    key = cli("put", save(small), "-", stdin=msgpack.packb(small_plan)).stdout.strip()
    params = json.loads(cli("get", key, "--json").stdout, parse_constant=pytest.fail)["params"]
    assert params == {
        "bytes": {"$bytes": "00ff"},
        "nan": {"$float": "NaN"},
        "map": {"$map": [[1, 2]]},
    }
    raw = msgpack.unpackb(cli("get", key, "--raw", text=False).stdout, strict_map_key=False)
    assert raw["params"]["bytes"] == b"\x00\xff"


def test_a_prefix_must_be_unique(cli, save, small, small_plan):
    keys = [
        cli("put", save({**small, "batch_size": size}), save(small_plan)).stdout
        for size in range(1, 18)
    ]
    shared = next(key[0] for key in keys if sum(other[0] == key[0] for other in keys) > 1)
    assert f"keys start with {shared}" in cli("get", shared, status=2).stderr
    assert "no stored key starts with" in cli("get", "0" * 20, status=1).stderr


def test_run_plans_once_for_many_processes(cli, tmp_path, save, small, small_plan):
    log, plan, context = tmp_path / "log", save(small_plan), save(small)
    command = ["sh", "-c", 'echo ran >>"$1"; sleep 0.2; cat "$2"', "sh", log, plan]
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: cli("run", context, "--", *command), range(8)))
    assert log.read_text() == "ran\n"
    assert all(json.loads(run.stdout) == small_plan for run in runs)
    assert sorted(run.stderr.split()[1] for run in runs) == ["hit"] * 7 + ["miss"]
    assert json.loads(cli("run", "--any-command", context, "--", "false").stdout) == small_plan


def test_run_passes_its_arguments_as_text(cli, save, small, small_plan):
    words = ["$(touch x); *", "--json", "", "--"]
    script = """if True:
        import json, sys
        print(json.dumps({**json.load(sys.stdin), "params": {"a": sys.argv[1:]}}))
    """
    command = [sys.executable, "-c", script, *words]
    done = cli("run", save(small), "--", *command, stdin=json.dumps(small_plan))
    assert json.loads(done.stdout)["params"] == {"a": words}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('cat "$1"; exit 7', "sh exited with status 7"),
        ('cat "$1"; kill -9 $$', "sh was ended by signal 9"),
        ("true", "the command's output: it is empty"),
        ('echo starting; cat "$1"', "the command's output: malformed JSON at line 1"),
        ('sed s/128000/80000000000/ "$1"', "does not fit rank 0"),
    ],
)
def test_run_stores_nothing_from_a_bad_command(cli, save, small, small_plan, script, message):
    done = cli("run", save(small), "--", "sh", "-c", script, "sh", save(small_plan), status=2)
    assert message in done.stderr
    assert bool(done.stdout) == ("fit" in message)
    assert cli("ls").stdout == ""


def test_run_returns_when_its_command_exits(cli, tmp_path, save, small, small_plan):
    """The daemon holds the output open until this test lets it go."""
    os.mkfifo(gate := tmp_path / "gate")
    script = 'cat "$2" 2>&- & cat "$1"'
    try:
        done = cli("run", save(small), "--", "sh", "-c", script, "sh", save(small_plan), gate)
    finally:
        gate.write_text("")
    assert json.loads(done.stdout) == small_plan


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_run_passes_a_signal_on(cli, executable, tmp_path, save, small, small_plan, number):
    script = """if True:
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print("ready", file=sys.stderr, flush=True)
        print("got", int(signal.sigwait(signal.valid_signals())), file=sys.stderr)
        print(open(sys.argv[1]).read())
    """
    command = [executable, "run", "--cache", tmp_path / "cache", save(small), "--"]
    command += [sys.executable, "-c", script, save(small_plan)]
    options = {
        "stderr": subprocess.PIPE,
        "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL),
    }
    with subprocess.Popen(command, text=True, **options) as process:
        assert process.stderr.readline() == "ready\n"
        process.send_signal(number)
        said = process.stderr.read()
    assert process.returncode == -number
    assert f"got {int(number)}" in said and "nothing was stored" in said
    assert cli("ls").stdout == ""


def test_json_reports_are_valid_for_any_path(cli, tmp_path):
    path = os.fsdecode(bytes(tmp_path) + b'/"caf\xe9\x1b')
    report = json.loads(cli("stats", "--json", "--cache", path).stdout)
    assert report["cache"].startswith(f'{tmp_path}/"caf') and report["entries"] == 0


def test_a_store_failure_exits_3_but_never_stops_run(cli, save, small, small_plan):
    context, plan = save(small), save(small_plan)
    for arguments in (("get", context), ("put", context, plan), ("ls",), ("explain", context)):
        assert "Not a directory" in cli(*arguments, "--cache", context, status=3).stderr
    done = cli("--cache", context, "run", context, "--", "cat", plan)
    assert json.loads(done.stdout) == small_plan and "not stored" in done.stderr


def test_modes(cli, tmp_path, save, small, small_plan):
    context, plan = save(small), save(small_plan)
    assert "read-only" in cli("put", context, plan, "--mode=read-only").stderr
    assert "off" in cli("run", context, "--", "cat", plan, env={"PLANKEY_MODE": "off"}).stderr
    assert not (tmp_path / "cache").exists()
    cli("put", context, plan, "--mode", "read-write", env={"PLANKEY_MODE": "off"})
    cli("get", context, "--mode", "read-only")
    cli("get", context, "--mode", "off", status=1)
    assert "read-only" in cli("gc", "--mode", "read-only", status=2).stderr


def test_canonical_bytes_cannot_check_a_plan(cli, save, small, small_plan):
    canonical = cli("encode", save(small), text=False).stdout
    assert "exact memory" in cli("put", "-", save(small_plan), stdin=canonical, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "usage: plankey COMMAND"),
        (("frob",), 'unknown command "frob"'),
        (("key",), "usage: plankey key"),
        (("key", "a", "b"), "usage: plankey key"),
        (("key", "a", "--rep"), "unknown option --rep"),
        (("key", "a", "-x"), "unknown option -x"),
        (("key", "a", "--repair"), "key has no option --repair"),
        (("key", "a", "--int=1"), "--int takes no argument"),
        (("key", "a", "--format", "yaml"), "json or msgpack"),
        (("ls", "--cache"), "--cache needs a URL"),
        (("gc", "--cache", ""), "--cache needs a URL"),
        (("ls", "--mode", "read"), "read-write, read-only, off, require or check"),
        (("gc", "--max-size", "big"), "such as 500M"),
        (("run", "a", "cat"), "CONTEXT -- COMMAND"),
        (("diff", "-", "-"), "only one file"),
        (("rm", ""), "cannot open"),
    ],
)
def test_bad_usage(cli, arguments, message):
    done = cli(*arguments, stdin="1", status=2)
    assert message in done.stderr and done.stdout == ""


def test_help_version_and_the_man_page_agree(cli, root):
    listing = cli("--help").stdout
    manual = (root / "docs/plankey.1").read_text().replace("\\-", "-")
    for line in listing.split("Commands:\n")[1].split("\n\n")[0].splitlines():
        command = line.split()[0]
        words = cli(command, "--help").stdout.split()
        assert f".B {command}" in manual or f'.BI "{command} ' in manual
        assert all(word in manual for word in words if word.startswith("--") and word != "--")
    assert cli("--version").stdout.strip() in manual
    groff = ["groff", "-man", "-ww", "-z", root / "docs/plankey.1"]
    assert subprocess.run(groff, capture_output=True, check=True).stderr == b""


def test_a_closed_pipe_is_quiet_and_a_full_output_is_not(executable, samples):
    command = [executable, "encode", samples / "criteo-8x80g.context.json"]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    with open("/dev/full", "wb") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"No space left" in done.stderr


def test_without_a_home_run_still_plans(cli, save, small, small_plan):
    homeless = {"PLANKEY_CACHE": "", "XDG_CACHE_HOME": "", "HOME": "nowhere"}
    done = cli("run", save(small), "--", "cat", save(small_plan), env=homeless)
    assert json.loads(done.stdout) == small_plan
    assert "not stored: there is no home directory" in done.stderr
    for arguments in (["get", save(small)], ["ls"], ["rm", "0" * 64]):
        assert "no home directory" in cli(*arguments, env=homeless, status=3).stderr
