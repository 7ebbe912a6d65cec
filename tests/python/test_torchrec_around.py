"""All that is around the search runs once on every call, and none of it is in a key."""

import collections
import contextlib
import copy
import dataclasses
import functools
import json
import logging
import random
import shutil
from unittest import mock

import pytest
import release_1_1_torchrec
import torch
from torchrec.distributed import types as sharding
from torchrec.distributed.planner import (
    EmbeddingShardingPlanner,
    ParameterConstraints,
    enumerators,
    planners,
    types,
)
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec_jobs import Job, Then, bags, constrain, logged, model, spelled_out, topology

import plankey
from plankey.torchrec import CachedPlanner, install

STOCK_CONVERSION = planners.to_sharding_plan


@dataclasses.dataclass
class Tagged(sharding.ParameterSharding):
    tag: object = None


class World:
    """All that a generated job can change."""

    def __init__(self, folder, seed):
        self.calls, self.used, self.rate = [], collections.Counter(), 0.1
        self.random, self.weights = random.Random(seed), torch.ones(2)
        self.file = folder / "log"
        self.file.write_text("")

    def state(self):
        changed = self.calls, self.used, self.rate, self.random.random(), self.weights.tolist()
        return *changed, self.file.read_text()


def tally(world, options):
    for shard in (shard for option in options for shard in option.shards):
        world.used[shard.rank] += shard.storage.hbm + shard.perf.total


def cut_rate(world, options):
    world.rate /= len(options)


def write_file(world, options):
    with world.file.open("a") as file:
        print([(option.fqn, option.get_shards_assignment()) for option in options], file=file)


def mark_model(world, options):
    module = options[0].module[1]
    module.marks = getattr(module, "marks", 0) + 1
    world.weights *= 2


def draw(world, options):
    world.random.choice(options).stochastic_rounding = world.random.random() < 0.5


def halve_caches(world, options):
    """Two tables share one constraint, and so are each halved twice."""
    for option in options:
        if option.cache_params:
            option.cache_params.load_factor /= 2


def move(world, options):
    for option in options:
        if option.sharding_type == "table_wise":
            option.shards[0].rank = (option.shards[0].rank + 1) % 4


def mark_options(world, options):
    for option in options:
        option.turns = getattr(option, "turns", 0) + 1
        option.input_lengths.append(0)
        option.input_lengths.pop(0)
    world.calls.append([(option.turns, option.input_lengths) for option in options])


def reverse(world, options):
    options.reverse()


EFFECTS = [tally, cut_rate, write_file, mark_model, draw, halve_caches, move, mark_options, reverse]


def constraints():
    cache = sharding.CacheParams(load_factor=0.8)
    shared = ParameterConstraints(["row_wise"], ["fused_uvm_caching"], cache_params=cache)
    return {"t0": shared, "t1": shared, **constrain("t2", sharding_types=["table_wise"])}


def generated(seed, folder, plan):
    """Runs the job of this seed through `plan`, and gives all that it leaves."""
    choose, world = random.Random(seed), World(folder, seed)

    def step(name):
        effects = choose.sample(EFFECTS, choose.randrange(4))

        def run(options):
            world.calls.append(name)
            for effect in effects:
                effect(world, options)
            return options

        return run

    converting, returning, logging_ = step("convert"), step("subclass"), step("stats")

    class Subclass(EmbeddingShardingPlanner):
        def plan(self, module, sharders):
            module.plans = getattr(module, "plans", 0) + 1
            made = super().plan(module, sharders)
            returning(self._best_plan)
            made.plan["sparse"]["t2"].enforce_hbm = not made.plan["sparse"]["t2"].enforce_hbm
            return made

    class Reservation(FixedPercentageStorageReservation):
        def reserve(self, *arguments, **keywords):
            world.calls.append("reserve")
            return super().reserve(*arguments, **keywords)

    class Stats:
        def log(self, best_plan, num_proposals, **_):
            world.calls.append(bool(num_proposals) or plan is not None)
            logging_(best_plan)

    def convert(options, machines):
        made = STOCK_CONVERSION(converting(options), machines)
        tables = made.plan["sparse"]
        tables["t0"] = Tagged(**vars(tables["t0"]) | {"compute_kernel": "custom"}, tag=len)
        return made

    job = Job(
        kind=choose.choice([Subclass, EmbeddingShardingPlanner]),
        constraints=constraints(),
        storage_reservation=Reservation(0.1),
        callbacks=[step(f"callback {n}") for n in range(choose.randrange(3))],
        stats=[Stats()] * choose.randrange(2),
    )
    conversion = choose.choice([convert, STOCK_CONVERSION])
    with mock.patch.object(planners, "to_sharding_plan", conversion):
        made, outcome = plan(job)
    marks = getattr(job.module, "plans", 0), getattr(job.module["sparse"], "marks", 0)
    left = [(o.fqn, o.shards, o.cache_params) for o in job.planner._best_plan]
    given = job.planner._constraints
    return spelled_out([made, left, marks, given, world.state()]), outcome


def uncached(job):
    return job.uncached(), None


def wrapped(cache, job, **options):
    outcome = job.run(cache, **options)
    return job.plan, outcome


def installed(cache, job, **options):
    with install(cache, **options) as installation:
        return job.uncached(), installation.last


@pytest.mark.parametrize("seed", range(40))
def test_uncached_cold_and_restarted_runs_end_alike(seed, tmp_path):
    expected, _ = generated(seed, tmp_path, uncached)
    ways = [wrapped, installed][:: 1 if seed % 2 else -1]
    for way, hit in zip(ways, (False, True), strict=True):
        found, outcome = generated(seed, tmp_path, functools.partial(way, tmp_path / "cache"))
        assert found == expected
        assert (outcome.hit, outcome.shared) == (hit, True), outcome
    assert generated(seed + 1, tmp_path, functools.partial(wrapped, tmp_path / "cache"))[1].hit


@pytest.mark.parametrize("seed", range(24))
def test_under_a_pin_a_job_gets_that_plan_or_an_error(seed, tmp_path):
    cache = plankey.Cache(tmp_path, mode="off")
    pinned = functools.partial([wrapped, installed][seed % 2], cache, pin=tmp_path / "plan.json")
    expected, _ = generated(seed, tmp_path, uncached)
    assert generated(seed, tmp_path, pinned)[0] == expected
    found, outcome = generated(seed, tmp_path, pinned)
    assert (outcome.hit, outcome.reason) == (True, "")
    assert found == expected


def flipping(options):
    options[0].enforce_hbm = not options[0].enforce_hbm
    return options


def moving(options):
    move(None, options)
    return options


def converting_after(edit):
    return mock.patch.object(
        planners, "to_sharding_plan", lambda options, given: STOCK_CONVERSION(edit(options), given)
    )


class Flipping(EmbeddingShardingPlanner):
    flips = True

    def plan(self, module, sharders):
        made = super().plan(module, sharders)
        made.plan["sparse"]["t0"].enforce_hbm = self.flips
        return made


def test_a_pin_overrules_code_that_has_changed_since(tmp_path):
    pin, whole = tmp_path / "plan.json", constrain("t0", "t1", "t2", sharding_types=["table_wise"])
    first = Job(constraints=whole, kind=Flipping, callbacks=[moving])
    first.run(tmp_path, pin=pin)
    for callbacks in ([], [moving, moving], [moving, flipping], [lambda options: options[1:]]):
        job = Job(constraints=whole, kind=Flipping, callbacks=callbacks)
        job.planner.flips = None
        reason = job.run(tmp_path, pin=pin).reason
        assert job.plan == first.plan
        assert "what the planner's own plan() made of sparse.t0" in reason
        assert ("what the callbacks made of" in reason) == bool(callbacks)
    job = Job(constraints=whole)
    assert job.run(tmp_path, pin=pin).hit and job.plan == first.plan
    with converting_after(flipping):
        assert "what the conversion made of sparse.t0" in job.run(tmp_path, pin=pin).reason
    assert job.plan == first.plan
    with converting_after(moving), pytest.raises(plankey.UnfitError, match="other ranks"):
        job.run(tmp_path, pin=pin)


def test_a_stored_plan_is_a_pin_for_the_callbacks_that_followed_it(cli, tmp_path):
    def job():
        return Job(constraints=constraints(), callbacks=[moving])

    key = job().run(tmp_path / "cache").key
    (tmp_path / "plan.json").write_text(cli("get", "--pin", key.hex()).stdout)
    for pin in (key, tmp_path / "plan.json"):
        served = job()
        assert served.run(tmp_path / "cache", pin=pin).reason == ""
        assert served.plan == job().uncached()


@pytest.mark.parametrize("name", release_1_1_torchrec.JOBS)
def test_what_release_1_1_stored_is_not_edited_twice(name, root, tmp_path):
    def run(**options):
        planner, *inputs = release_1_1_torchrec.job(**release_1_1_torchrec.JOBS[name])
        cached = CachedPlanner(planner, tmp_path / "cache", **options) if options else planner
        return spelled_out(cached.plan(*inputs)), options and cached.last

    shutil.copytree(root / "tests/vectors/release-1.1/torchrec", tmp_path, dirs_exist_ok=True)
    stock = json.loads((tmp_path / "stock.pin.json").read_text())["planned_for"]["key"]
    pin = tmp_path / f"{name}.pin.json"
    own = plankey.Key(json.loads(pin.read_text())["planned_for"]["key"])
    expected, _ = run()
    found, outcome = run(verify=True)
    assert (found, outcome.hit, outcome.key.hex()) == (expected, True, stock)
    assert run(pin=pin)[0] == run(pin=own)[0] == expected
    assert "planner.code" not in run(pin=pin)[1].reason
    for world_size in 6, 8:
        planner, *inputs = release_1_1_torchrec.job(world_size, **release_1_1_torchrec.JOBS[name])
        made = CachedPlanner(planner, tmp_path / "cache", pin=pin, adapt=True).plan(*inputs)
        assert made.plan[""]["users"].cache_params.load_factor == (0.4 if name == "stock" else 0.2)


@contextlib.contextmanager
def counting(calls, owner, name):
    original = getattr(owner, name)

    def counted(*arguments, **keywords):
        calls[name] += 1
        return original(*arguments, **keywords)

    with mock.patch.object(owner, name, counted):
        yield


PATCHED = [
    (planners, "to_sharding_plan"),
    (planners, "validate_rank_assignment"),
    (planners, "validate_compute_kernels"),
    (planners, "validate_modules_inclusion_in_sharding_plan"),
    (planners.EmbeddingStats, "log"),
    (planners.HeuristicalStorageReservation, "reserve"),
    (EmbeddingShardingPlanner, "plan"),
]


@pytest.mark.parametrize("patched", PATCHED, ids=lambda patched: patched[1])
@pytest.mark.parametrize("way", [wrapped, installed])
def test_a_patch_around_the_search_runs_once_and_keeps_the_key(way, patched, tmp_path):
    key, expected = Job().key(), Job().uncached()
    for hit in (False, True):
        calls, job = collections.Counter(), Job(stats=None)
        with counting(calls, *patched):
            made, outcome = way(tmp_path, job)
        assert (made, outcome.hit, outcome.key, calls.total()) == (expected, hit, key, 1)
        assert job.enumerated != hit


def test_a_patch_finds_what_it_keeps_for_the_planner(tmp_path):
    job, original = Job(), EmbeddingShardingPlanner.plan
    calls = {job.planner: 0}

    def plan(self, module, sharders):
        calls[self] += 1
        return original(self, module, sharders)

    with mock.patch.object(EmbeddingShardingPlanner, "plan", plan):
        job.run(tmp_path)
    assert calls == {job.planner: 1}


def test_a_plan_method_that_never_searches_is_run_and_not_pinned(tmp_path):
    class Fixed(EmbeddingShardingPlanner):
        def plan(self, module, sharders):
            return "a plan"

    job = Job(kind=Fixed)
    assert "does not call TorchRec's own plan()" in job.run(tmp_path).reason
    assert job.plan == "a plan"
    with pytest.raises(plankey.InvalidError, match="pin: "):
        job.run(tmp_path, pin=tmp_path / "plan.json")
    with mock.patch.object(EmbeddingShardingPlanner, "plan", Fixed.plan):
        assert "has been replaced" in Job().run(tmp_path).reason


def with_a_full_cache():
    fields = {
        "compute_kernels": ["fused_uvm_caching"],
        "cache_params": sharding.CacheParams(None, 1),
    }
    return Job(constraints=constrain(**fields))


def with_a_module_left_out():
    module = model()
    module["more"] = bags(prefix="u")
    return Job(module, constraints=constrain("u0", "u1", "u2", device_group="cpu"))


def with_replicas():
    class Replicating(enumerators.EmbeddingEnumerator):
        def enumerate(self, module, sharders):
            options = super().enumerate(module, sharders)
            for option in options:
                option.shards.append(copy.deepcopy(option.shards[0]))
            return [option for option in options if option.sharding_type == "table_wise"]

    return Job(enumerator=Replicating(topology(), 512))


@pytest.mark.parametrize("make", [with_a_full_cache, with_a_module_left_out, with_replicas])
def test_a_hit_raises_where_torchrec_does(make, tmp_path):
    with pytest.raises((types.PlannerError, ValueError)) as expected:
        make().uncached()
    for hit in (False, True):
        job = make()
        with pytest.raises(expected.type) as raised:
            job.run(tmp_path)
        assert str(raised.value) == str(expected.value)
        assert job.enumerated != hit


def test_a_failed_search_reports_to_the_statistics_once(tmp_path):
    logs = []
    tight = topology(hbm_cap=1 << 20, ddr_cap=1 << 20)
    job = Job(topology=tight, stats=[mock.Mock(log=lambda **given: logs.append(given))])
    with pytest.raises(types.PlannerError, match="insufficient storage"):
        job.run(tmp_path)
    assert [given["storage_reservation"] for given in logs] == [job.planner._storage_reservation]


class Opaque:
    def __init__(self, size):
        self.size = size


def test_callbacks_get_all_that_the_search_put_on_its_options(tmp_path):
    class Option(types.ShardingOption):
        pass

    class Marking(enumerators.EmbeddingEnumerator):
        def enumerate(self, module, sharders):
            options = super().enumerate(module, sharders)
            for option in options:
                option.__class__, option.made = Option, Opaque(len(option.shards))
                option.shards[0].storage.hbm += 0.5
            return options

    def mark(options):
        for option in options:
            option.score = {option.name: (1.5, b"x")}
        return options

    def run(way):
        seen = []

        def look(options):
            seen.extend((type(o), o.made.size, o.score, o.shards) for o in options)
            return options

        own = {"enumerator": Marking(topology(), 512), "partitioner": Then(mark)}
        return seen, way(Job(callbacks=[look], **own))[1]

    expected, _ = run(uncached)
    for hit in (False, True):
        seen, outcome = run(functools.partial(wrapped, tmp_path))
        assert (seen, outcome.hit) == (expected, hit)
    assert "it enumerated" in outcome.reason


@pytest.mark.parametrize("own", [False, True])
def test_each_rank_has_the_same_key(own, tmp_path):
    def job(rank):
        module = model()
        module["sparse"].home = module["sparse"]._device = torch.device("cuda", rank)
        module["sparse"].name = f"cuda:{rank}"
        return Job(module, partitioner=Then(lambda plan: plan) if own else None)

    assert [job(rank).run(tmp_path).hit for rank in (3, 0, 1)] == [False, True, True]


@pytest.mark.parametrize("own", [False, True])
def test_a_miss_leads_with_the_table(own, tmp_path):
    def reason(rows, prefix="t"):
        job = Job(model(bags(rows, prefix=prefix)), partitioner=Then(list) if own else None)
        return job.run(tmp_path).reason

    rows = [1000 * n for n in range(1, 13)]
    reason(rows)
    first = reason([77_000, *rows[1:]]).split(";")[0]
    assert all(part in first for part in ("sparse.t0", "1000", "77000")), first
    assert "sparse.t12" in reason([*rows, 5]).split(";")[0]
    assert reason([n + 1 for n in rows[:5]], "ads").startswith("it is new")


@pytest.mark.parametrize(
    "variable", [("PLANKEY_SECRET_FILE", "/nowhere/secret"), ("PLANKEY_MODE", "sometimes")]
)
def test_a_bad_environment_costs_a_plan_and_a_warning(variable, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "plankey")
    Job().run(tmp_path)
    monkeypatch.setenv(*variable)
    for way in (wrapped, installed):
        made, outcome = way(tmp_path, Job())
        assert (made, outcome.hit, outcome.key) == (Job().uncached(), False, None)
        level, line = logged(caplog)[-1]
        assert level == "WARNING" and variable[0] in line
        with pytest.raises(plankey.Error, match=variable[0]):
            way(tmp_path, Job(), strict=True)
    for hit in (False, True):
        assert Job().run(tmp_path, pin=tmp_path / "new/plan.json").hit == hit
