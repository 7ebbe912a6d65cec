"""plankey.cached."""

import argparse
import copy
import dataclasses
import datetime
import functools
import json
import logging
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
import time
import types
import uuid
from pathlib import Path

import numpy as np
import pytest
import torch
from generated_values import spelled, value

import plankey

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANKEY_CACHE", str(tmp_path / "cache"))
    return plankey.Cache()


def module(source):
    made = types.ModuleType("mine")
    exec("import plankey\n" + source, vars(made))
    return made


@plankey.cached
def same(thing):
    return thing


def test_a_miss_and_a_hit_return_the_callers_types_and_order():
    copied = plankey.cached(lambda thing: copy.deepcopy(thing))
    for seed in range(60):
        thing = [seed, value(random.Random(seed))]
        for is_hit in (False, True):
            assert spelled(copied(thing)) == spelled(thing), seed
            assert (copied.last.hit, copied.last.shared) == (is_hit, True), copied.last.reason


def test_a_result_holds_the_callers_own_objects():
    @plankey.cached
    def deal(model):
        return {weight: rank for rank, weight in enumerate(model.parameters())}, model[0]

    for is_hit in (False, True):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2, device="meta"))
        ranks, first = deal(model)
        assert (ranks[model[0].bias], first, deal.last.hit) == (1, model[0], is_hit)

    second, one, other = plankey.cached(lambda a, b: b), torch.ones(1), torch.ones(1)
    assert second(one, one) is one and second(one, other) is other
    assert plankey.cached(lambda things: [*things])({one})[0] is one


def test_a_part_that_appears_twice_stays_one_object():
    @plankey.cached
    def rows(depth):
        row = [0]
        for _ in range(depth):
            row = [row, {"again": row}]
        return row

    for is_hit in (False, True):
        row = rows(40)
        assert row[0] is row[1]["again"] and row[0][0] is row[0][1]["again"]
        assert (rows.last.hit, rows.last.shared) == (is_hit, True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: argparse.Namespace(z=1, a=2),
        lambda: [datetime.date(2020, 1, 2), datetime.time(3, fold=1), uuid.UUID(int=7)],
        lambda: datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc),
        lambda: torch.tensor([3, 1]).sort(),
        lambda: vars(state := torch.nn.BatchNorm1d(1).state_dict()) | {"state": state},
    ],
)
def test_other_common_results_come_back(make):
    plan = plankey.cached(make)
    assert repr(plan()) == repr(plan()) == repr(make()) and plan.last.hit


def test_arguments_count_by_content_type_and_order():
    things = [1, 1.0, True, [1], (1,), {1}, frozenset({1}), {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    things += [np.ones(2), np.zeros(2), np.ones(2, "f4"), torch.ones(2), torch.zeros(2)]
    things += [np.float32(1), np.float64(1), torch.ones(2, requires_grad=True), torch.ones(1, 2)]
    things += [{1: 2}.values(), {1: 3}.values(), {3: 1}.keys()]
    for thing in things:
        assert spelled(same(thing)) == spelled(thing) and not same.last.hit


def test_it_does_not_matter_how_arguments_are_passed():
    @plankey.cached(ignore=["log", "run"])
    def add(a, b=2, *, log=None, **more):
        return a + b + sum(more.get(name, 0) for name in "xy")

    assert add(1, x=1) == 4
    for result in (add(1, 2, x=1), add(b=2, a=1, x=1), add(1, log=threading.Lock(), run="r", x=1)):
        assert result == 4 and add.last.hit
    assert add(1, y=1) == 4 and not add.last.hit
    with pytest.raises(TypeError, match=r"add\(\) missing 1 required"):
        add()


def test_a_wrapper_may_supply_arguments():
    def configured(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **{"stages": 8} | kwargs)

        return wrapper

    @plankey.cached(ignore=["log"])
    @configured
    def plan(log, *, stages=4):
        return stages

    assert [plan("a"), plan("a", stages=4), plan("b")] == [8, 4, 8] and plan.last.hit

    counts = plankey.cached(functools.wraps(sorts)(lambda *args, **kwargs: len(args)))
    assert (counts([1]), counts(sizes=[1])) == (1, 0)


SOURCE = """
SCALE = {scale}
class Config:
    stages = {stages}
def helper(size):
    return size {operator} SCALE
@plankey.cached
def plan(config, size):
    return helper(size) * config.stages
"""


@pytest.mark.parametrize(
    ("edit", "named"),
    [({"scale": 3}, "SCALE"), ({"stages": 8}, "Config.stages"), ({"operator": "-"}, "helper")],
)
def test_an_edit_misses_and_is_named(edit, named):
    def run(**edit):
        mine = module(SOURCE.format(**{"scale": 2, "stages": 4, "operator": "+"} | edit))
        assert mine.plan(mine.Config(), 5) == mine.plan.__wrapped__(mine.Config(), 5)
        return mine.plan.last

    assert not run().hit and run().hit
    assert named in run(**edit).reason
    assert run().hit


def test_a_miss_can_be_explained_by_its_key(cache):
    same(1), same(2)
    assert "1 -> 2" in str(cache.explain(same.last.key).diff).replace('"', "")


def test_what_a_call_reads_counts_even_through_a_nested_hit(tmp_path, monkeypatch):
    @plankey.cached
    def cost(path):
        return json.loads(Path(path).read_text()) + int(os.environ.get("EXTRA", 0))

    @plankey.cached
    def total(path):
        return 2 * cost(path)

    profile = tmp_path / "profile.json"
    profile.write_text("1")
    assert (cost(profile), total(profile), cost.last.hit) == (1, 2, True)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert total(profile) == 2 and total.last.hit
    profile.write_text("2")
    assert total(profile) == 4 and "profile.json" in total.last.reason
    monkeypatch.setenv("EXTRA", "1")
    assert total(profile) == 6 and "EXTRA" in total.last.reason


def test_other_effects_are_not_repeated(tmp_path):
    calls = []

    @plankey.cached
    def plan(size):
        calls.append(size)
        (tmp_path / "out").write_text("done")
        start = time.perf_counter()
        return size, time.perf_counter() - start

    first = plan(1)
    assert plan(1) == first and type(first[1]) is float and calls == [1]


def test_a_local_class_comes_back():
    @dataclasses.dataclass
    class Stage:
        layers: tuple

    plan = plankey.cached(lambda count: Stage((count,)))
    assert plan(1) == plan(1) == Stage((1,)) and plan.last.hit


class Node:
    def __init__(self, *after):
        self.name, self.after = "node", after

    @functools.cached_property
    def count(self):
        return len(self.after)


NOWHERE = Node()


def test_a_plain_class_comes_back_but_no_copy_stands_for_a_global():
    chain, nowhere = plankey.cached(lambda end: Node(end)), plankey.cached(lambda: [NOWHERE])
    for is_hit in (False, True):
        end = Node()
        assert list(vars(chain(end)).items()) == [("name", "node"), ("after", (end,))]
        assert chain.last.hit == is_hit
        assert nowhere() == [NOWHERE] and "global" in nowhere.last.reason


def test_filling_a_cached_property_is_no_change_and_a_filled_one_counts():
    count, edited = plankey.cached(lambda node: node.count), Node(1)
    assert count(Node(1)) == count(Node(1)) == 1 and count.last.hit
    edited.count = 5
    assert count(edited) == 5


def test_a_random_state_is_cached_only_with_a_seed():
    draw = plankey.cached(lambda seed: np.random.RandomState(seed).rand())
    assert draw(1) == draw(1) == np.random.RandomState(1).rand() and draw.last.hit
    assert draw(None) != draw(None) and "without a seed" in draw.last.reason


class Planner:
    def __init__(self, ranks):
        self.ranks = ranks

    @plankey.cached
    def share(self, size):
        return size // self.ranks

    def remember(self):
        self.best = self.ranks

    @plankey.cached
    @classmethod
    def name(cls):
        return cls.__name__


def test_methods():
    assert [Planner(ranks).share(8) for ranks in (2, 4, 2)] == [4, 2, 4]
    assert Planner(2).share.last.hit
    assert Planner.name() == Planner(1).name() == "Planner" and Planner.name.last.hit
    assert pickle.loads(pickle.dumps(same)) is same


def sorts(sizes):
    sizes.sort()
    return sizes[0]


@pytest.mark.parametrize(
    ("function", "argument", "why"),
    [
        (sorts, lambda: [2, 1], "changes its argument sizes"),
        (lambda weights: weights.zero_().numel(), lambda: torch.ones(2), "argument weights"),
        (Planner.remember, lambda: Planner(2), "changes its argument self"),
        (lambda out: out.append(1), list, "changes its argument out"),
        (lambda size: threading.Lock().locked, lambda: 1, "not plain data"),
        (lambda size: torch.ones(1, requires_grad=True) * 2, lambda: 1, "detach"),
        (lambda text: "\ud800", lambda: 1, "surrogate"),
        (lambda size: subprocess.run(["true"]).returncode, lambda: 1, "child process"),
        (lambda sizes: sum(sizes), lambda: (n for n in [1]), "cannot identify"),
    ],
)
def test_what_cannot_be_cached_is_computed_and_said_once(function, argument, why, cache, caplog):
    plan = plankey.cached(function)
    for _ in range(2):
        assert type(plan(argument())) is type(function(argument()))
        assert not plan.last.shared and why in plan.last.reason
    (record,) = caplog.records
    assert record.levelname == "WARNING" and why in record.message and cache.list() == []


def test_a_salt_stands_for_what_cannot_be_seen_and_for_no_argument():
    def run(size):
        return subprocess.run(["true"]).returncode

    for salt, is_hit in [("a", False), ("a", True), ("b", False)]:
        plan = plankey.cached(salt=salt)(run)
        assert plan(1) == 0 and (plan.last.hit, plan.last.shared) == (is_hit, True)
    total = plankey.cached(salt="a")(lambda sizes: sum(sizes))
    assert [total(n for n in range(count)) for count in (3, 4)] == [3, 6]


def test_an_exception_passes_through_and_nothing_is_stored(cache):
    @plankey.cached
    def fail(error):
        raise error("mine")

    for error in (KeyError, plankey.InvalidError):
        with pytest.raises(error, match="mine"):
            fail(error)
    assert cache.list() == [] and fail.last is None


def test_misuse_is_a_clear_error():
    async def waits():
        pass

    with pytest.raises(plankey.InvalidError, match="waits: an async function cannot be cached"):
        plankey.cached(waits)
    with pytest.raises(plankey.InvalidError, match="sorts has no argument 'size'"):
        plankey.cached(ignore=["size"])(sorts)
    with pytest.raises(plankey.InvalidError, match="wait: expected"):
        plankey.cached(wait=-1)


def test_the_environment_costs_only_the_computation_unless_a_hit_is_required(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "plankey")
    same(1)
    assert caplog.messages[0].startswith(f"same: miss {same.last.key}")
    monkeypatch.setenv("PLANKEY_MODE", "require")
    assert same(1) == 1
    for argument in (2, (n for n in [1])):
        with pytest.raises(plankey.MissError):
            same(argument)
    monkeypatch.delenv("PLANKEY_MODE")
    monkeypatch.setenv("PLANKEY_SECRET_FILE", "/absent")
    assert same(1) == 1 and not same.last.hit and "PLANKEY_SECRET_FILE" in caplog.messages[-1]


@plankey.cached(ignore=["log"])
def slow(log):
    with open(log, "a") as file:
        file.write("x")
    time.sleep(0.3)
    return time.time()


def test_of_several_processes_one_computes(tmp_path):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert len(set(pool.map(slow, [tmp_path / "log"] * 3, chunksize=1))) == 1
    assert (tmp_path / "log").read_text() == "x"


def test_a_restart_with_another_hash_seed_hits():
    script = """import attrs, plankey
@attrs.frozen(cache_hash=True)
class Table:
    name: str
count = plankey.cached(lambda tables: len(tables))
count({Table("users"), Table("items"), "a", "b"})
print(count.last.hit)"""
    for seed, is_hit in [("1", False), ("2", True)]:
        env = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
        assert printed == f"{is_hit}\n"


def test_the_example_with_a_learned_cost_model_hits_after_a_restart():
    script = Path(__file__).resolve().parents[2] / "examples/learned_placement.py"
    first, second = (
        subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
        for _ in range(2)
    )
    assert [": hit" in line for line in first.splitlines()] == [False, True, False]
    assert second == first.replace("planned", "hit")
