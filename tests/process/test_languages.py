"""General contexts from C, C++, the command and Python; and the C++ example."""

import json
import os
import subprocess

import pytest

import plankey

CONTEXT = {
    "planner": {"name": "peer", "version": "1"},
    "inputs": {"name": "modèle", "costs": [0.1, 2.0], "tied": None, "offset": -2},
    "budgets": {"gpu0": 80 << 30, "host": 512 << 30},
}


def plan_by(author):
    return {"value": {"author": author, "cuts": [0, 300]}, "usage": {"gpu0": 1000}}


@pytest.fixture
def start(executable, tmp_path):
    """Runs a program of the build, on the cache that `cli` uses."""

    def run(program, *arguments):
        command = [executable.parent / program, *map(str, arguments)]
        env = {**os.environ, "PLANKEY_CACHE": str(tmp_path / "cache")}
        return subprocess.run(command, capture_output=True, text=True, env=env)

    return run


@pytest.mark.parametrize("first", ["c", "cpp", "command", "python"])
def test_one_key_and_one_plan_for_all(cli, save, start, tmp_path, first):
    key = plankey.Context(CONTEXT).key().hex()
    cache = plankey.Cache(tmp_path / "cache")
    if first == "python":
        cache.plan(CONTEXT, lambda: plan_by(first))
    elif first == "command":
        cli("put", save(CONTEXT), save(plan_by(first)))
    else:
        assert start(f"tests/peer_in_{first}").stdout == f"{key} stored {first} 0 300"

    for language in ("c", "cpp"):
        assert start(f"tests/peer_in_{language}").stdout == f"{key} hit {first} 0 300"
    assert cli("key", save(CONTEXT)).stdout.strip() == key
    order = {"params": {"plankey.order": [[1, 0]]}} if first == "python" else {}
    assert json.loads(cli("get", save(CONTEXT)).stdout) == plan_by(first) | order
    assert cache.plan(CONTEXT, pytest.fail).plan == plan_by(first)


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_check_reports_a_planted_plan(cli, save, start, monkeypatch, language):
    key = cli("put", save(CONTEXT), save(plan_by("nobody"))).stdout.strip()
    monkeypatch.setenv("PLANKEY_MODE", "check")
    assert start(f"tests/peer_in_{language}").stdout == f"{key} differs {language} 0 300"
    assert json.loads(cli("get", key).stdout) == plan_by("nobody")
    cli("rm", key)
    for outcome in "stored", "agrees":
        assert start(f"tests/peer_in_{language}").stdout == f"{key} {outcome} {language} 0 300"


def test_the_pipeline_example(start):
    def plan(batch, *memory):
        done = start("examples/pipeline_planner", batch, *memory)
        assert done.returncode == 0, done.stderr
        report, *lines = done.stdout.splitlines()
        stages = [[int(word) for word in line.split() if word.isdigit()] for line in lines]
        assert [first for first, _, _ in stages] + [34] == [0] + [s[1] + 1 for s in stages]
        assert all(stage[2] <= budget for stage, budget in zip(stages, memory, strict=True))
        return report, stages

    roomy = [81000] * 4
    report, stages = plan(1, *roomy)
    assert report.startswith("stored")
    # The output layer costs as much as 2.6 of the 32 blocks, so the slowest stage can have 9.
    blocks = [min(last, 32) - max(first, 1) + 1 for first, last, _ in stages]
    assert max(blocks) == 9 and blocks[-1] <= 6

    report, again = plan(1, 80998, *roomy[1:])
    assert report.startswith("hit") and again == stages
    report, _ = plan(2, *roomy)
    assert report.startswith("stored") and "inputs.layers" in report

    tight = stages[1][2]
    assert plan(1, 81000, tight, 81000, 81000)[1] == stages
    report, other = plan(1, 81000, tight - 1, 81000, 81000)
    assert report.startswith("stored") and other != stages

    refused = start("examples/pipeline_planner", 1, 1000, 1000)
    assert refused.returncode == 1 and "cannot be cut" in refused.stderr
