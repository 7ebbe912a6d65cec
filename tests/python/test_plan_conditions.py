"""Cache.plan loses nothing of a plan, notices what it can see, and says what happened."""

import dataclasses
import functools
import json
import logging
import random
import sys
import types

import numpy as np
import pytest
import torch
from generated_values import array, spelled

import plankey
from plankey import Context, Record


@pytest.fixture
def cache(tmp_path):
    with plankey.Cache(tmp_path / "cache") as opened:
        yield opened


def job(inputs=1, **budgets):
    return {"planner": {"name": "mine", "version": "1"}, "inputs": inputs, "budgets": budgets}


def gives(value, **usage):
    return lambda: {"value": value, "usage": usage}


def never():
    pytest.fail("called on a hit")


@pytest.fixture
def module(monkeypatch):
    def make(source):
        made = types.ModuleType("mine")
        monkeypatch.setitem(sys.modules, "mine", made)
        exec(source, vars(made))
        return made

    return make


@dataclasses.dataclass
class Holder:
    held: object


def generated(rng, depth):
    """A value that comes back as it is."""
    if depth == 0:
        made = array(rng)
        native = made if torch.is_tensor(made) else np.asarray(made, made.dtype.name)
        return rng.choice([1, "tensor", {1, 2}, native])
    items = [generated(rng, rng.randrange(depth)) for _ in range(rng.randrange(5))]
    names = rng.sample(["norm", "a", "head", "layers.10", 3, -1, (1, 2), None], len(items))
    return rng.choice([items, dict(zip(names, items, strict=True))])


def test_dicts_keep_their_order_and_arrays_their_elements(cache):
    for seed in range(60):
        value = generated(random.Random(seed), 4)
        for make_plan in (gives(value), never):
            plan = cache.plan(job(seed), make_plan).plan
            assert list(plan) == ["value"] and spelled(plan["value"]) == spelled(value), seed


def test_the_planners_own_params_stay_beside_the_order(cache):
    plan = {"value": {"b": 1, "a": 2}, "params": {"solver": "greedy"}}
    assert cache.plan(job(), lambda: plan).plan == cache.plan(job(), never).plan == plan


def test_other_classes_are_records_as_before(cache):
    plan = cache.plan(job(), gives((Holder({"b": torch.ones(1), "a": (1,)}), torch.Size([2])))).plan
    own = [Record("elements", [1]), Record("tensor", {"a": 1})]
    assert cache.plan(job(2), gives(own)).plan["value"] == own and cache.plan(job(2), never).hit
    record, size = plan["value"]
    assert (record.name, size) == ("test_plan_conditions.Holder", [2])
    assert spelled(record.value["held"]) == spelled({"b": torch.ones(1), "a": [1]})


def test_the_command_reads_a_plain_map_and_the_elements(cache, cli, tmp_path):
    outcome = cache.plan(job({"b": 1, "a": 2}), gives({"z": 1, "a": np.array([1], ">i2")}))
    elements = Record("elements", {"data": b"\1\0", "dtype": "int16", "shape": [1]})
    assert plankey.decode(outcome.data)["value"] == {"a": elements, "z": 1}
    (tmp_path / "context.json").write_text(json.dumps(job({"a": 2, "b": 1})))
    printed = cli("get", "--cache", cache.location, tmp_path / "context.json").stdout
    assert json.loads(printed)["value"]["z"] == 1
    (tmp_path / "plan.json").write_text(printed)
    cli("put", "--cache", tmp_path / "other", tmp_path / "context.json", tmp_path / "plan.json")
    copied = plankey.Cache(tmp_path / "other").plan(job({"a": 2, "b": 1}), never)
    assert spelled(copied.plan) == spelled(outcome.plan)


def test_a_plan_with_only_the_hash_of_a_tensor_is_passed_over(cache):
    hashed = plankey.encode({"value": [torch.ones(2)]})
    cache.put(Context(job()).key(), hashed)
    outcome = cache.plan(job(), gives([torch.ones(2)]))
    assert "only the hash" in outcome.reason and outcome.plan["value"][0].tolist() == [1, 1]
    assert cache.plan(job(), never).hit
    assert cache.plan(job(2), lambda: hashed).plan == plankey.decode(hashed)


def test_a_plan_without_conditions_serves_everyone(cache):
    cache.put(Context(job({"a": 1, "b": 2})).key(), plankey.encode({"value": "old"}))
    assert cache.plan(job({"b": 2, "a": 1}), gives("new")).plan["value"] == "old"


PLANNER = """
def helper(): return {0}
def plan(): return {{"value": helper()}}
def other(): return {{"value": -1}}
class Planner:
    def plan(self): return plan()
"""


@pytest.mark.parametrize(
    "wrap",
    [
        lambda mine: mine.plan,
        lambda mine: lambda: mine.plan(),
        lambda mine: functools.partial(mine.plan),
        lambda mine: mine.Planner().plan,
    ],
)
def test_an_edited_planner_misses_and_is_named(cache, module, wrap):
    first, edited, again = (cache.plan(job(), wrap(module(PLANNER.format(n)))) for n in (1, 2, 1))
    assert [one.plan["value"] for one in (first, edited, again)] == [1, 2, 1]
    assert again.hit and "helper" in edited.reason and edited.key == first.key
    assert cache.plan(job(), module(PLANNER.format(1)).other).plan["value"] == -1


def test_racers_share_a_plan_whatever_their_closures_hold(cache):
    def run(rank, lock):
        return cache.plan(job(), lambda: {"value": [rank, bool(lock)]}).plan["value"]

    assert run(0, iter([])) == run(1, object()) == [0, True]


@pytest.mark.parametrize(
    ("held", "used"),
    [
        ("{{'stages': {0}, 'rank': {1}}}", "held['stages']"),
        ("Namespace(stages={0}, rank={1})", "held.stages"),
        ("Namespace(sort={0}, seen=[{1}])", "[held.sort, held.seen.pop()][0]"),
        ("{0}; rank = {1}", "held"),
        ("[0, {0}]", "sum(held)"),
        ("dict.fromkeys(range(99), abs) | {{99: lambda: {0}}}", "held[99]()"),
    ],
)
def test_what_the_planner_uses_of_a_global_counts(cache, module, held, used):
    def run(stages, rank):
        source = f"from argparse import Namespace\nrank = 0\nheld = {held.format(stages, rank)}\n"
        source += f"calls = [{rank}]\ndef plan():\n  calls.append(1)\n  print(rank)\n"
        source += f"  return {{'value': {used}}}"
        outcome = cache.plan(job(), module(source).plan)
        return outcome.plan["value"], outcome.hit

    assert [run(4, 0), run(4, 1), run(8, 0)] == [(4, False), (4, True), (8, False)]


def test_the_variables_at_the_top_of_a_script_are_the_planners_closure(cache):
    def run(**variables):
        make_plan = eval("lambda: {'value': [rank, STAGES]}", {"__name__": "__main__"} | variables)
        return cache.plan(job(), make_plan).plan["value"]

    assert run(rank=0, STAGES=4) == run(rank=1, STAGES=4) == [0, 4]
    assert run(rank=1, STAGES=8) == [1, 8]


def test_code_under_another_python_is_not_compared(cache, module, monkeypatch):
    cache.plan(job(), module(PLANNER.format(1)).plan)
    monkeypatch.setattr("plankey._own_planner._PYTHON", " (cpython-399)")
    assert cache.plan(job(), module(PLANNER.format(2)).plan).hit


@pytest.mark.parametrize("by_request", [False, True])
@pytest.mark.parametrize("hold", [lambda cls: cls, lambda cls: [cls()]])
def test_the_classes_of_the_inputs_count(cache, module, hold, by_request):
    def run(body):
        source = "import dataclasses\nclass Base:\n  stages = 2\n@dataclasses.dataclass\n"
        config = module(f"{source}class Config(Base):\n  {body}").Config
        request = job("cheap") if by_request else None
        return cache.plan(lambda: job(hold(config)), gives(body), request=request)

    bodies = ["pass", "stages = 4", "stages = 8", "def f(self): return 1", "def f(self): return 2"]
    for is_hit in (False, True):
        for body in bodies:
            outcome = run(body)
            assert (outcome.hit, outcome.plan["value"]) == (is_hit, body)
    assert "code of Config" in run("stages = 16").reason


@pytest.mark.parametrize(
    "data",
    ["_limits = [{}]", "costs = numpy.ones({})", "path = Path('{}')", "rule = Policy([{}])"],
)
def test_any_data_of_a_class_counts(cache, module, data):
    source = "import numpy\nfrom pathlib import Path\n"
    source += "class Policy:\n  def __init__(self, n): self.n = n\nclass Config:\n  "
    configs = (module(source + data.format(number)).Config for number in (1, 2, 1))
    assert [cache.plan(job(one), gives(1)).hit for one in configs] == [False, False, True]


@pytest.mark.parametrize(
    "given_as", [lambda source: source, Context, lambda source: lambda: source]
)
@pytest.mark.parametrize("hold", [lambda sizes: sizes, lambda sizes: [0, {"x": Holder(sizes)}]])
def test_the_order_of_dicts_in_inputs_counts(cache, given_as, hold):
    for is_hit in (False, True):
        for names in ("ab", "ba"):
            outcome = cache.plan(given_as(job(hold(dict.fromkeys(names)))), gives(names))
            assert (outcome.hit, outcome.plan["value"]) == (is_hit, names)


def test_a_request_leads_to_the_plan_for_its_own_order(cache):
    pairs = [("ab", "first"), ("ba", "second"), ("ab", {"x": 1, "y": 2}), ("ba", {"y": 2, "x": 1})]
    for names, cheap in pairs:
        context = job(dict.fromkeys(names))
        assert cache.plan(context, gives(names), request=job(cheap)).plan["value"] == names
    for names, cheap in pairs:
        assert cache.plan(never, never, request=job(cheap)).plan["value"] == names


def test_files_count_and_one_that_changes_meanwhile_is_not_stored_under(cache, tmp_path):
    profile = tmp_path / "profile"

    def run(then=None):
        def make_plan():
            found = profile.read_text() if profile.exists() else None
            if then:
                profile.write_text(then)
            return {"value": found}

        return cache.plan(job(), make_plan)

    assert run().plan["value"] is None and run().hit
    profile.write_text("1")
    assert str(profile) in run().reason and run().plan["value"] == "1"
    profile.write_text("2")
    assert not run(then="3").shared and run().plan["value"] == "3"


def test_after_many_edits_a_hit_reads_no_more(tmp_path, module):
    def reads():
        with open("/proc/thread-self/io") as file:
            return int(dict(line.split(": ") for line in file)["syscr"])

    def cost_of_a_hit(edits):
        with plankey.Cache(tmp_path / str(edits)) as cache:
            for edit in range(edits):
                planner = module(PLANNER.format(edit)).plan
                assert not cache.plan(job(), planner).hit
            cache.plan(job(), planner)
            before = reads()
            assert cache.plan(job(), planner).plan["value"] == edits - 1
            return reads() - before

    assert cost_of_a_hit(300) <= cost_of_a_hit(3)


def test_each_call_logs_a_line_and_a_plan_that_is_not_stored_is_a_warning(cache, caplog):
    caplog.set_level(logging.INFO, "plankey")
    for _ in range(2):
        cache.plan(job(gpu=1), gives(1, gpu=1))
    cache.plan(job(2, gpu=1), gives(1, gpu=2))
    cache.plan(job(3), gives(1), accept=lambda plan: "too slow")
    lines = [(record.levelname, record.message.split()[0]) for record in caplog.records]
    assert lines == [("INFO", "miss"), ("INFO", "hit"), ("WARNING", "miss"), ("WARNING", "miss")]
    assert "budgets.gpu" in caplog.messages[2] and "too slow" in caplog.messages[3]
