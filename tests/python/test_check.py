"""The mode check reports a planted plan, and the job gets the right one.

The others are in test_rollout.py (the command), test_languages.py (C) and test_torchrec_check.py.
"""

import dataclasses
import json
import logging

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp

import plankey
import plankey.dcp

JOB = {"planner": {"name": "p", "version": "1"}, "inputs": {"n": 1}}


@pytest.fixture
def check(tmp_path, monkeypatch, caplog):
    """Tries a call, which gives its result and outcome, on its own plan and on a spoilt one."""

    def run(call, spoil):
        made, planted = tmp_path / "made", plankey.Cache(tmp_path / "planted")
        right, outcome = call(plankey.Cache(made))
        key, wrong = outcome.key, plankey.decode(plankey.Cache(made).get(outcome.key))
        spoil(wrong["value"])
        planted.put(key, plankey.encode(wrong))
        assert call(planted)[0] != right

        monkeypatch.setenv("PLANKEY_LOG", str(tmp_path / "log"))
        caplog.set_level(logging.INFO, "plankey")
        for folder, verdict, level in ("made", "agrees", "INFO"), ("planted", "differs", "WARNING"):
            found, outcome = call(plankey.Cache(tmp_path / folder, mode="check"))
            assert (found, outcome.hit, outcome.verdict) == (right, False, verdict)
            *_, last = (record for record in caplog.records if record.name.startswith("plankey"))
            assert last.levelname == level and verdict in last.getMessage()
        assert f"plankey rm {key.hex()[:12]}" in outcome.reason
        lines = (tmp_path / "log").read_text().splitlines()
        assert [json.loads(line)["outcome"] for line in lines] == ["agrees", "differs"]
        assert plankey.decode(planted.get(key)) == wrong
        return outcome.reason

    return run


def test_cache_plan(check):
    def call(cache):
        outcome = cache.plan(JOB, lambda: {"value": [1, 2]})
        return outcome.plan, outcome

    assert "value[0]: 2 -> 1" in check(call, list.reverse)


def test_the_decorator(check):
    def call(cache):
        cuts = plankey.cached(cache)(lambda count: list(range(count)))
        return cuts(2), cuts.last

    assert "value[0]: 1 -> 0" in check(call, lambda value: value[0].reverse())


def test_a_checkpoint(check, tmp_path):
    dcp.save({"a": torch.ones(2), "b": torch.ones(2)}, checkpoint_id=tmp_path / "saved")

    def call(cache):
        state = {"a": torch.zeros(2), "b": torch.zeros(2)}
        planner = plankey.dcp.CachedLoadPlanner(cache=cache)
        plankey.dcp.load(state, checkpoint_id=tmp_path / "saved", planner=planner)
        return {name: tensor.tolist() for name, tensor in state.items()}, planner.last

    assert "reads" in check(call, lambda value: value["reads"].pop())


@dataclasses.dataclass
class Stage:
    ranks: object


def checked(cache, stored, fresh):
    """The outcome of a call that gives `fresh` where `stored` is in the cache."""
    for mode, result in ("read-write", stored), ("check", fresh):
        give = plankey.cached(plankey.Cache(cache, mode=mode), ignore="make")(lambda make: make())
        assert give(lambda result=result: result) is not None
    return give.last


@pytest.mark.parametrize(
    ("stored", "fresh", "said"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 2}}, "value.a.b: 1 -> 2"),
        ((0, Stage([1])), (0, Stage([2])), "value[1].ranks[0]: 1 -> 2"),
        ({"w": np.zeros((2, 2))}, {"w": np.diag([0, 1.5])}, "value.w[1][1]: 0.0 -> 1.5"),
        (torch.tensor([1, 2]), torch.tensor([1, -3]), "value[1]: 2 -> -3"),
        ([{"a": 1, "b": 1}], [{"b": 1, "a": 1}], "value[0]: keys in one order -> in another"),
        (1, iter(()), "the fresh one cannot be"),
    ],
)
def test_a_difference_has_the_users_path(tmp_path, stored, fresh, said):
    outcome = checked(tmp_path, stored, fresh)
    assert outcome.verdict == "differs" and said in outcome.reason
