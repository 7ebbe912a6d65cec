"""Pins that adapt."""

import collections
import json
import logging
import multiprocessing
import os
import random
import re
from pathlib import Path

import pytest
import torch
from test_torchrec_plans import tower
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed.embedding_tower_sharding import EmbeddingTowerCollectionSharder
from torchrec.distributed.planner import (
    EmbeddingShardingPlanner,
    ParameterConstraints,
    enumerators,
    proposers,
    types,
)
from torchrec.distributed.types import CacheParams
from torchrec.modules.embedding_tower import EmbeddingTower, EmbeddingTowerCollection
from torchrec_growing import with_placeholders
from torchrec_jobs import GIB, META, Job, Then, bags, constrain, logged, model, scale_up, topology
from torchrec_launch import launch

import plankey
from plankey.torchrec import CachedPlanner, install

TW, RW, CW = "table_wise", "row_wise", "column_wise"
GIB_OF_ROWS = GIB // 512


@pytest.fixture
def pin(tmp_path):
    return tmp_path / "run/plan.json"


@pytest.fixture
def adapt(pin, tmp_path):
    def run(job, **options):
        job.last = job.run(tmp_path / "cache", pin=pin, adapt=True, **options)
        return job

    return run


def whole(sizes, world_size=4, hbm=10, kinds=(TW,), kernels=("fused",), **planner):
    """A job with tables of so many GiB."""
    fields = {"sharding_types": list(kinds), "compute_kernels": list(kernels)}
    return Job(
        model(bags([int(size * GIB_OF_ROWS) for size in sizes])),
        topology=topology(world_size, hbm_cap=int(hbm / 0.85 * GIB)),
        constraints=constrain(*(f"t{n}" for n in range(len(sizes))), **fields),
        **planner,
    )


def tables(job):
    return {name: table for module in job.plan.plan.values() for name, table in module.items()}


def changed(before, after):
    then, now = tables(before), tables(after)
    return [name for name in now if name in then and then[name] != now[name]]


def test_a_new_table_is_planned_alone_and_the_old_pin_is_kept(adapt, pin, caplog):
    class Noting(proposers.GreedyProposer):
        def load(self, search_space, enumerator=None):
            self.names = {option.name for option in search_space}
            super().load(search_space, enumerator)

    caplog.set_level(logging.INFO, "plankey")
    first = adapt(whole([1, 2, 3, 4, 5]))
    texts = [pin.read_bytes()]
    second = adapt(whole([1, 2, 3, 4, 5, 4.5], proposer=Noting()))
    assert changed(first, second) == [] != changed(first, fresh(whole([1, 2, 3, 4, 5, 4.5])))
    assert second.planner._proposers[0].names == {"t5"}
    assert (second.last.hit, second.last.shared, second.last.pin) == (False, True, str(pin))
    level, line = logged(caplog)[-1]
    assert level == "INFO" and "added sparse.t5; 0 B move between ranks; the estimated" in line
    assert "unknown" not in line
    texts.append(pin.read_bytes())
    again = adapt(whole([1, 2, 3, 4, 5, 4.5], proposer=Noting()))
    assert (again.plan, again.last.hit, again.last.reason) == (second.plan, True, "")
    assert "removed sparse.t5" in adapt(whole([1, 2, 3, 4, 5])).last.reason
    assert [Path(f"{pin}.~{n}~").read_bytes() for n in (1, 2)] == texts
    assert len(os.listdir(pin.parent)) == 3


def test_a_few_new_tables_get_no_grid_search_that_the_whole_job_would_skip(adapt):
    def job(count):
        def note(options):
            tried.append(len(options))
            return options

        both = [proposers.GridSearchProposer(max_proposals=30), proposers.GreedyProposer()]
        return whole([1] * count, kinds=[TW, RW, CW], proposer=both, partitioner=Then(note))

    tried = []
    adapt(job(1))
    adapt(job(4))
    assert 0 < tried.count(3) < 3**3


def fresh(job):
    job.plan = job.uncached()
    return job


def test_a_resized_table_keeps_its_type_if_it_can(adapt, caplog):
    first = adapt(whole([4, 4, 4, 4]))
    second = adapt(whole([9, 4, 4, 4], kinds=[TW, RW, CW]))
    assert changed(first, second) == ["t0"] and tables(second)["t0"].sharding_type == TW
    assert logged(caplog) == []
    third = adapt(whole([15, 4, 4, 4], kinds=[TW, RW]))
    assert changed(second, third) == ["t0"]
    [(level, line)] = logged(caplog)
    assert level == "WARNING" and "resharded sparse.t0 (table_wise -> row_wise)" in line
    assert "optimizer state" in line


def test_a_table_that_changes_its_size_or_kernel_keeps_its_rank(adapt):
    first = adapt(whole([1, 2, 3], world_size=8))
    for sizes in [1, 2, 4], [0.5, 2, 4]:
        job = adapt(whole(sizes, world_size=8))
        assert "resized sparse.t" in job.last.reason and "moved" not in job.last.reason
    job = whole([0.5, 2, 4], world_size=8)
    job.planner._constraints["t1"].compute_kernels = ["fused_uvm"]
    assert "allow only fused_uvm" in adapt(job).last.reason
    assert [t.ranks for t in tables(job).values()] == [t.ranks for t in tables(first).values()]


def test_other_columns_are_a_warning_even_in_as_many_blocks(adapt, caplog):
    for width in 64, 48:
        constraints = constrain(sharding_types=[CW], min_partition=width)
        adapt(Job(model(bags([1000], dim=2 * width)), constraints=constraints))
    [(level, line)] = logged(caplog)
    assert level == "WARNING" and "64 columns -> column_wise in 2 blocks of 48 columns" in line


def test_as_few_tables_as_possible_make_room(adapt):
    first = adapt(whole([3, 3, 3, 3]))
    second = adapt(whole([3, 3, 3, 3, 9], kernels=["fused"]))
    assert len(changed(first, second)) == 1
    assert re.search(r"moved sparse\.t\d; 3\.0\d* GiB move", second.last.reason)


def test_tables_stay_on_the_ranks_that_remain(adapt):
    first = adapt(whole([1] * 8))
    second = adapt(whole([1] * 8, world_size=2, kinds=[TW, RW]))
    assert changed(first, second) == [k for k, table in tables(first).items() if table.ranks > [1]]
    assert {table.sharding_type for table in tables(second).values()} == {TW}
    assert changed(second, adapt(whole([1] * 8, world_size=8))) == []


def test_kernels_are_freed_before_types_and_as_few_as_will_do(adapt):
    free = {"kinds": [TW, RW, CW], "kernels": ["fused", "fused_uvm_caching"]}
    first = adapt(whole([9, 4, 4, 4, 1]))
    second = adapt(whole([9, 4, 4, 4, 1], hbm=8, **free))
    kinds = [(table.sharding_type, table.compute_kernel) for table in tables(second).values()]
    assert kinds == [(TW, "fused_uvm_caching")] + [(TW, "fused")] * 4
    assert changed(first, second) == ["t0"]
    assert "changed the kernel of sparse.t0 (fused -> fused_uvm_caching)" in second.last.reason


def test_a_job_that_cannot_be_planned_leaves_the_file_alone(adapt, pin, tmp_path):
    def fail(options):
        raise KeyError("no luck")

    adapt(whole([1, 2]))
    text = pin.read_bytes()
    with pytest.raises(types.PlannerError):
        adapt(whole([1, 2, 50]))
    with pytest.raises(KeyError, match="no luck"):
        adapt(whole([1, 2, 3], callbacks=[fail]))
    with pytest.raises(plankey.MissError, match=r"it lacks sparse\.t2"):
        whole([1, 2, 3]).run(plankey.Cache(tmp_path, mode="require"), pin=pin, adapt=True)
    assert (pin.read_bytes(), os.listdir(pin.parent)) == (text, [pin.name])
    pin.write_bytes(text[:-200])
    with pytest.raises(plankey.InvalidError, match="cut short"):
        adapt(whole([1, 2, 3]))
    assert pin.read_bytes() == text[:-200]


@pytest.mark.parametrize("given", [None, plankey.key(0)])
def test_it_needs_a_file(given):
    with pytest.raises(plankey.InvalidError, match="adapt: it needs the path"):
        CachedPlanner(Job().planner, pin=given, adapt=True)


def test_callbacks_run_once_and_edit_each_table_once(adapt):
    def job(count, world_size):
        def halve(options):
            calls.append(len(options))
            for option in options:
                option.cache_params.load_factor /= 2
            return options

        made = whole([1] * count, world_size, kernels=["fused_uvm_caching"], callbacks=[halve])
        for constraint in made.planner._constraints.values():
            constraint.cache_params = CacheParams(load_factor=0.4)
        return made

    calls = []
    for count, world_size in (4, 4), (5, 4), (5, 2), (5, 2):
        found = adapt(job(count, world_size))
        assert {table.cache_params.load_factor for table in tables(found).values()} == {0.2}
        assert "overrules" not in found.last.reason
    assert calls == [4, 5, 5, 5] and found.last.hit


def test_a_callback_does_not_move_a_new_table_onto_a_full_rank(adapt):
    def mirror(options):
        for option in options:
            option.shards[0].rank = 3 - option.shards[0].rank
        return options

    first = adapt(whole([8, 8, 8], callbacks=[mirror]))
    for hit in False, True:
        job = adapt(whole([8] * 4, callbacks=[mirror]))
        assert (changed(first, job), tables(job)["t3"].ranks, job.last.hit) == ([], [0], hit)


def test_a_subclass_that_places_by_the_world_size_adapts(adapt):
    class Last(EmbeddingShardingPlanner):
        def plan(self, module, sharders):
            made = super().plan(module, sharders)
            made.plan["sparse"]["t0"].ranks = [self._topology.world_size - 1]
            return made

    adapt(whole([1], kind=Last))
    job = adapt(whole([1], world_size=6, kind=Last))
    assert tables(job)["t0"].ranks == [5] and "moved sparse.t0" in job.last.reason
    assert adapt(whole([1], world_size=6, kind=Last)).last.hit


def test_the_order_of_an_enumerators_options_does_not_decide(tmp_path):
    class Ordering(enumerators.EmbeddingEnumerator):
        def enumerate(self, module, sharders):
            return sorted(super().enumerate(module, sharders), key=order)

    def run(sizes, name):
        job = whole(sizes, world_size=2, kinds=[TW, CW])
        job.planner._enumerator.__class__ = Ordering
        job.run(plankey.Cache(tmp_path, mode="off"), pin=tmp_path / name, adapt=True)
        return tables(job)["t1"].sharding_type if len(sizes) > 1 else None

    found = set()
    for first in TW, CW:

        def order(option, first=first):
            return option.name, option.sharding_type != first

        run([1], first)
        found.add(run([1, 1], first))
    assert len(found) == 1


def test_a_smaller_cache_is_reported_with_both_costs(adapt):
    adapt(scale_up(hbm=GIB))
    reason = adapt(scale_up(hbm=GIB * 3 // 4)).last.reason
    assert "changed the settings of sparse.t0" in reason and "unknown" not in reason


def test_a_table_joins_its_tower_on_that_host(adapt):
    def job(*rows):
        grown = EmbeddingTower(bags(rows, prefix="a"), torch.nn.Identity(), META)
        towers = EmbeddingTowerCollection([grown, tower("b")])
        return Job(model(towers), [EmbeddingTowerCollectionSharder()])

    first = adapt(job(50_000_000))
    second = adapt(job(50_000_000, 9_000_000))
    assert changed(first, second) == []
    assert len({rank // 2 for name in ("a0", "a1") for rank in tables(second)[name].ranks}) == 1


def test_the_tables_of_a_tower_do_not_all_move_for_one(adapt):
    def job(full=None):
        sparse = bags([size * GIB_OF_ROWS for size in (3, 2, 2, 1)])
        towers = EmbeddingTowerCollection([EmbeddingTower(sparse, torch.nn.Identity(), META)])
        host = topology(4, local_world_size=4, hbm_cap=9 * GIB)
        if full is not None:
            host.devices[full].storage.hbm = GIB // 2
        whole = constrain("t0", "t1", "t2", "t3", sharding_types=["table_column_wise"])
        return Job(
            model(towers), [EmbeddingTowerCollectionSharder()], topology=host, constraints=whole
        )

    first = adapt(job())
    assert changed(first, adapt(job(full=tables(first)["t0"].ranks[0]))) == ["t0"]


def test_placeholders_adapt(adapt):
    first, second = adapt(with_placeholders()), with_placeholders()
    second.module["sparse"] = bags((5_000_000, 30_000, 3, 77))
    assert changed(first, adapt(second)) == []
    assert "added sparse.t3" in second.last.reason and "resharded" not in second.last.reason


def race(rank, pin, barrier, plans):
    def meet(options):
        barrier.wait(60)  # Each has planned, and none has written.
        return options

    def choose(options):
        options[0].shards[0].rank = rank
        return options

    job = whole([1, 1, 1], partitioner=Then(choose), callbacks=[meet])
    job.run(plankey.Cache(pin.parent, mode="off"), pin=pin, adapt=True)
    plans.put(str(job.plan))


def test_racing_jobs_end_with_one_plan(adapt, pin):
    adapt(whole([1, 1]))
    fork = multiprocessing.get_context("fork")
    barrier, plans = fork.Barrier(4), fork.Queue()
    racers = [fork.Process(target=race, args=(n, pin, barrier, plans)) for n in range(4)]
    for racer in racers:
        racer.start()
    found = {plans.get(timeout=120) for _ in racers}
    assert found == {str(adapt(whole([1, 1, 1])).plan)}
    assert sorted(os.listdir(pin.parent)) == ["plan.json", "plan.json.~1~"]


class Experiment:
    """A job that changes at random."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows = {f"t{n}": self.size() for n in range(5)}
        self.world_size, self.hbm, self.optimizer = 4, 6, torch.optim.SGD
        self.constraints = collections.defaultdict(dict)

    def size(self):
        return int(GIB_OF_ROWS * 10 ** self.random.uniform(-2, 0.7))

    def change(self):
        """Returns the tables that it changed."""
        choose = self.random.choice
        name = choose(sorted(self.rows))
        kind = choose(["add", "remove", "resize", "optimizer", "memory", "world", "constraint"])
        if kind == "add":
            self.rows[name := f"t{self.random.randrange(10**6)}"] = self.size()
        elif kind == "remove" and len(self.rows) > 2:
            del self.rows[name]
        elif kind == "resize":
            self.rows[name] = self.size()
        elif kind == "constraint":
            kernels = {"compute_kernels": [choose(["fused", "fused_uvm_caching"])]}
            kinds = {"sharding_types": [choose([TW, RW, CW])]}
            self.constraints[name] = choose([kernels, kinds, {"min_partition": choose([32, 64])}])
        else:
            self.optimizer = (
                choose([torch.optim.SGD, torch.optim.Adam])
                if kind == "optimizer"
                else self.optimizer
            )
            self.hbm = choose([1, 2, 4, 8]) if kind == "memory" else self.hbm
            self.world_size = choose([2, 4, 6]) if kind == "world" else self.world_size
            return []
        return [name]

    def job(self):
        sparse = bags(self.rows.values())
        for config, name in zip(sparse.embedding_bag_configs(), self.rows, strict=True):
            config.name, config.feature_names = name, [name]
        sparse = type(sparse)(sparse.embedding_bag_configs(), device=META)
        _apply_optimizer_in_backward(self.optimizer, sparse.parameters(), {})
        return Job(
            model(sparse),
            topology=topology(self.world_size, hbm_cap=self.hbm * GIB, ddr_cap=6 * GIB),
            constraints={k: ParameterConstraints(**v) for k, v in self.constraints.items()},
        )


def passes(job, pin, cache):
    try:
        return job.run(cache, pin=pin).hit
    except plankey.Error:
        return False


@pytest.mark.parametrize("seed", range(10))
def test_a_pin_follows_any_sequence_of_changes(seed, pin, tmp_path):
    experiment, cache = Experiment(seed), plankey.Cache(tmp_path, mode="off")
    last, touched = None, []
    for _ in range(7):
        job = experiment.job()
        try:
            with install(cache, pin=pin, adapt=True):
                job.plan = job.uncached()  # TorchRec validates it.
        except types.PlannerError:
            with pytest.raises(types.PlannerError):
                experiment.job().uncached()
            assert last is None or pin.read_text() == last
        else:
            served = experiment.job()
            assert passes(served, pin, cache) and served.plan == job.plan
            old = {table["fqn"]: table for table in json.loads(last)["tables"]} if last else {}
            last = pin.read_text()
            # No table could have stayed as it was, beside the others as they are.
            for index, table in enumerate(json.loads(last)["tables"]):
                before = old.get(table["fqn"], table)
                if placement(before) != placement(table):
                    undone = json.loads(last)
                    undone["tables"][index] = before
                    (tmp_path / "undone.json").write_text(json.dumps(undone))
                    assert not passes(experiment.job(), tmp_path / "undone.json", cache), touched
        touched = experiment.change()


def placement(table):
    shards = [(shard["rank"], shard["offset"], shard["size"]) for shard in table["shards"]]
    return table["sharding_type"], table["compute_kernel"], shards


def test_training_resumes_on_fewer_ranks_with_one_more_table(tmp_path):
    script = Path(__file__).with_name("torchrec_elastic.py")
    reports = [json.loads(launch(script, tmp_path, n).stdout.splitlines()[-1]) for n in (4, 2)]
    first, resumed = reports
    assert "added 0.ads" in resumed["reason"] and "resharded" not in resumed["reason"]
    assert any("momentum" in name for name in first["saved"])
    assert {name: resumed["loaded"][name] for name in first["saved"]} == first["saved"]
    assert all(resumed["saved"][name] != digest for name, digest in resumed["loaded"].items())
    kinds = {name: resumed["kinds"][name] for name in first["kinds"]}
    assert kinds == first["kinds"] != {name: resumed["unpinned"][name] for name in kinds}
