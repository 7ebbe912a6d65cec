"""Diffs and explanations from Python, and the command that the package carries."""

import argparse
import json
import math
import os
import pickle
import signal
import subprocess
import sys

import pytest

import plankey
from plankey import Change, InvalidError

COMMAND = [sys.executable, "-m", "plankey"]


@pytest.fixture
def context(samples):
    return lambda name: json.loads((samples / f"criteo-{name}.context.json").read_text())


def test_a_diff_names_each_path_with_both_values():
    a = argparse.Namespace(flag=1, loss=math.nan, old="x", sizes=(1, 2))
    b = argparse.Namespace(flag=True, loss=math.nan, new=None, sizes=[1, 3])
    diff = plankey.diff(a, b)
    assert set(diff) == {
        Change("flag", "1", "true", None),
        Change("new", None, "null", None),
        Change("old", '"x"', None, None),
        Change("sizes[1]", "2", "3", None),
    }
    assert [line.split(":")[0] for line in str(diff).split("\n")] == [c.path for c in diff]
    assert pickle.loads(pickle.dumps(diff)) == diff and diff[-1] in diff[2:]


def test_a_diff_is_empty_exactly_when_the_keys_are_equal():
    values = [1, 1.0, (1,), [1], {1}, {"a": math.nan}, {"a": -math.nan}, 2**70, b"\x01", "\x1b"]
    for a in values:
        for b in values:
            diff = plankey.diff(a, b)
            assert bool(diff) == bool(str(diff)) == (plankey.key(a) != plankey.key(b))
            assert "\x1b" not in str(diff)


@pytest.mark.parametrize(
    ("a", "b", "in_a", "in_b", "place"),
    [
        ("caf\xe9", "cafe\u0301", "U+00E9", "U+0065 U+0301", 4),
        ("\xe9t\xe9", "\xe9t\xe9\u200b", "nothing", "U+200B", 4),
        ("p\u0430ss", "pass", "U+0430", "U+0061", 2),
        ("a\xa0b", "a b", "U+00A0", "U+0020", 2),
        ("a b", "a  b", "nothing", "U+0020", 3),
        ("layer_1", "layer_l", "U+0031", "U+006C", 7),
        ("-\u2010-", "-\u2011-", "U+2010", "U+2011", 2),  # they share their first bytes
        ("-\u0430-", "-\u04f0-", "U+0430", "U+04F0", 2),  # and these their last
        ("x" * 40 + "a" + "y" * 20, "x" * 40 + "b" + "y" * 20, "U+0061", "U+0062", 41),
    ],
)
def test_strings_that_look_alike_say_where_they_differ(a, b, in_a, in_b, place):
    notes = [f"{held} at character {place})" for held in (in_a, in_b)]
    [change] = plankey.diff({"name": a}, {"name": b})
    assert (change.a, change.b) == (f'"{a}" ({notes[0]}', f'"{b}" ({notes[1]}')

    removed, added = sorted(plankey.diff({a: 1, "z": 0}, {b: 1, "z": 0}), key=lambda c: not c.a)
    assert (removed.a, added.b) == (f"1 (its key has {notes[0]}", f"1 (its key has {notes[1]}")
    removed, added = sorted(plankey.diff({a}, {b}), key=lambda c: not c.a)
    assert (removed.a, added.b) == (change.a, change.b)


def test_strings_that_plainly_differ_get_no_note():
    assert str(plankey.diff("row_wise", "col_wise")) == 'the value: "row_wise" -> "col_wise"'
    assert "U+" not in str(plankey.diff({"\xe9": 1, "ab": 2}, {"\xfc": 1, "ac": 2}))
    assert "(U+0444 U+0444 U+0444 ... at character 1)" in str(plankey.diff("\u0444" * 9, ""))


def test_contexts_differ_by_their_own_rules(context, cli, samples):
    small, large = context("8x80g"), context("8x141g")
    assert plankey.diff(small, context("8x80g-restart"))
    assert not plankey.diff_contexts(small, context("8x80g-restart"))
    canonical = cli("encode", samples / "criteo-8x80g.context.json", text=False).stdout
    assert not plankey.diff_contexts(canonical, small)

    first = plankey.diff_contexts(small, large)[0]
    assert first.path.endswith("hbm") and "80 GiB" in first.a and "141 GiB" in first.b
    with pytest.raises(InvalidError, match="context b: batch_size") as caught:
        plankey.diff_contexts(small, small | {"batch_size": "many"})
    assert caught.value.path == "batch_size"


def test_explain(context, cli, samples, tmp_path):
    cache = plankey.Cache(tmp_path / "cache")
    assert cache.explain(context("8x80g")).finding == "empty"
    files = [samples / f"criteo-8x80g.{part}.json" for part in ("context", "plan")]
    stored = plankey.Key(cli("put", *files).stdout.strip())
    hit = cache.explain(context("8x80g-restart"))
    assert (hit.finding, hit.nearest, hit.diff) == ("hit", None, None)
    miss = cache.explain(context("8x141g"))
    assert (miss.finding, miss.nearest) == ("differs", stored)
    assert "141 GiB" in str(miss) and miss.diff[0].path.endswith("hbm")
    assert (cache.stats().hits, cache.stats().misses) == (0, 0)
    with pytest.raises(InvalidError):
        cache.explain({"topology": 1})


@pytest.mark.parametrize("arguments", [["--version"], ["--help"], ["get", "0" * 64], ["bad"], []])
def test_the_package_runs_the_same_command(executable, arguments):
    ours, theirs = (
        subprocess.run([*program, *arguments], capture_output=True)
        for program in (COMMAND, [executable])
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        theirs.returncode,
        theirs.stdout,
        theirs.stderr,
    )


@pytest.mark.parametrize("locale", ["C", "C.UTF-8", "en_US.ISO-8859-1"])
def test_arguments_reach_the_command_byte_for_byte(tmp_path, locale):
    path = tmp_path / os.fsdecode(b"\xff caf\xc3\xa9.json")
    path.write_text("[1.5]")
    env = {**os.environ, "LC_ALL": locale}
    printed = subprocess.check_output([*COMMAND, "key", "--value", path], env=env, text=True)
    assert printed == f"{plankey.key([1.5])}\n"


def test_a_closed_pipe_ends_the_command_quietly(samples):
    arguments = [*COMMAND, "encode", "--value", samples / "criteo-8x80g.context.json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 0


def test_ctrl_c_ends_the_command_at_once(tmp_path):
    os.mkfifo(tmp_path / "value.json")
    with (
        subprocess.Popen(
            [*COMMAND, "key", "--value", tmp_path / "value.json"],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
        open(tmp_path / "value.json", "w"),
    ):  # opens once the command is reading
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
        assert process.stderr.read() == b""
