"""The user's own parts, and fields that plankey has not met."""

import argparse
import dataclasses
import functools

import pytest
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import (
    EmbeddingShardingPlanner,
    enumerators,
    partitioners,
    proposers,
    shard_estimators,
    types,
)
from torchrec.distributed.planner.storage_reservations import (
    FixedPercentageStorageReservation,
)
from torchrec.distributed.types import ShardingPlanner
from torchrec_jobs import (
    Job,
    LinearStats,
    Then,
    constrain,
    logged,
    model,
    offloaded,
    scale_up,
    topology,
)

import plankey
from plankey.torchrec import CachedPlanner


class Enumerator(enumerators.EmbeddingEnumerator):
    calls = 0

    def enumerate(self, module, sharders):
        self.calls += 1
        return super().enumerate(module, sharders)


class Estimator(shard_estimators.EmbeddingStorageEstimator):
    extra = 0

    def estimate(self, sharding_options, *args, **kwargs):
        super().estimate(sharding_options, *args, **kwargs)
        for option in sharding_options:
            option.shards[0].storage.hbm += self.extra


class Sharder(EmbeddingBagCollectionSharder):
    pass


class Bandwidths(types.BasicCommsBandwidths):
    pass


class Proposer(proposers.GreedyProposer):
    pass


class Partitioner(partitioners.GreedyPerfPartitioner):
    pass


@dataclasses.dataclass
class PerfModel:
    def rate(self, plan):
        return 1.0


class Planner(EmbeddingShardingPlanner):
    pass


class Timed(EmbeddingShardingPlanner):
    def _loader_plan_validation(self, *args):
        computed()


class Unchanged:
    def __call__(self, options):
        return options


def own_estimator(extra=0, kind=Estimator, **planner):
    estimator = kind(topology())
    estimator.extra = extra
    estimators = [shard_estimators.EmbeddingPerfEstimator(topology()), estimator]
    constraints = planner.get("constraints")
    enumerator = enumerators.EmbeddingEnumerator(topology(), 512, constraints, estimators)
    return Job(enumerator=enumerator, **planner)


# In a module of its own, since all the globals that `eval` could read count.
exec("def computed(*_): return eval('1')", alone := {"__name__": "alone"})
computed = alone["computed"]


class Unknowable:
    """A base class through which a part may run text: a property counts even if unnamed."""

    @property
    def stamp(self):
        return computed()


ESTIMATING = {
    "enumerator": lambda *base: Job(enumerator=subclass(Enumerator, *base)(topology(), 512)),
    "estimator": lambda *base: own_estimator(kind=subclass(Estimator, *base)),
    "sharder": lambda *base: Job(sharders=[subclass(Sharder, *base)()]),
    "bandwidths": lambda *base: Job(
        topology=topology(generalized_comms_bandwidths=subclass(Bandwidths, *base)())
    ),
    "statistics": lambda *base: Job(constraints=offloaded(subclass(LinearStats, *base)())),
    "constraint": lambda *base: Job(
        constraints={"t0": subclass(types.ParameterConstraints, *base)(min_partition=32)}
    ),
    "mapping": lambda *base: Job(constraints=subclass(dict, *base)(constrain(min_partition=32))),
}

SEARCHING = {
    "callable": lambda *base: Job(partitioner=Then(subclass(Unchanged, *base)())),
    "partial": lambda *base: Job(
        partitioner=Then(functools.partial(lambda _, options: options, subclass(object, *base)()))
    ),
    "proposer": lambda *base: Job(proposer=subclass(Proposer, *base)()),
    "partitioner": lambda *base: Job(partitioner=subclass(Partitioner, *base)()),
    "cost model": lambda *base: Job(performance_model=subclass(PerfModel, *base)()),
    "planner": lambda *base: Job(kind=Timed if base else Planner),
    # The scale-up proposer asks these about options that are not in the search space.
    "statistics": lambda *base: scale_up(subclass(LinearStats, *base)()),
    "estimator": lambda *base: own_estimator(
        kind=subclass(Estimator, *base),
        constraints=offloaded(None),
        proposer=proposers.EmbeddingOffloadScaleupProposer(),
    ),
}


def subclass(cls, *base):
    return type("Mine", (*base, cls), {})


@pytest.mark.parametrize(
    "make",
    [*ESTIMATING.values(), *SEARCHING.values()],
    ids=[*ESTIMATING, *(f"search's {name}" for name in SEARCHING)],
)
def test_own_parts_hit_with_no_salt_and_no_enumeration(make, tmp_path):
    first, second = make(), make()
    assert first.run(tmp_path).shared
    outcome = second.run(tmp_path)
    assert (outcome.hit, outcome.reason, second.enumerated) == (True, "", False)
    assert second.plan.plan.keys() == make().uncached().plan.keys()
    assert make().run(tmp_path, verify=True).hit


@pytest.mark.parametrize("salt", [None, 1])
@pytest.mark.parametrize("name", ESTIMATING)
def test_what_a_search_space_shows_falls_back_on_the_context_key(name, salt, tmp_path):
    first, second = (ESTIMATING[name](Unknowable) for _ in range(2))
    if name == "sharder":  # Only what planning calls counts of a sharder.
        for job in (first, second):
            job.sharders[0].computed = computed
    assert not first.run(tmp_path, salt=salt).hit
    outcome = second.run(tmp_path, salt=salt)
    assert outcome.hit
    assert "must enumerate (computed: cannot identify what eval gives)" in outcome.reason
    assert second.enumerated


def test_an_estimators_effect_counts(tmp_path):
    own_estimator(1).run(tmp_path)
    assert not own_estimator(2).run(tmp_path).hit


def test_a_miss_enumerates_once_and_leaves_the_planner_as_planning_does(tmp_path):
    job = ESTIMATING["enumerator"]()
    job.run(tmp_path)
    assert job.planner._enumerator.calls == 1
    assert "enumerate" not in vars(job.planner._enumerator)
    assert "reserve" not in vars(job.planner._storage_reservation)
    assert len(job.planner._best_plan) == 3


def test_a_hit_puts_back_what_the_enumerator_counted(tmp_path):
    ESTIMATING["enumerator"]().run(tmp_path)
    job = ESTIMATING["enumerator"]()
    assert job.run(tmp_path).hit
    assert (job.enumerated, job.planner._enumerator.calls) == (False, 1)


def test_the_users_reservation_needs_no_identity(tmp_path):
    class Reservation(FixedPercentageStorageReservation):
        def reserve(self, *args, **kwargs):
            reserved = super().reserve(*args, **kwargs)
            reserved.devices[0].perf.fwd_compute = self.load
            return reserved

    def run(load):
        policy = Reservation(0.1)
        policy.load = load
        return Job(storage_reservation=policy).run(tmp_path).hit

    assert [run(1), run(1), run(2)] == [False, True, False]


@pytest.mark.parametrize("name", SEARCHING)
def test_what_cannot_be_identified_bypasses_until_salted(name, caplog, tmp_path):
    make = functools.partial(SEARCHING[name], Unknowable)
    job = make()
    outcome = job.run(tmp_path)
    assert (outcome.hit, outcome.key, outcome.shared) == (False, None, False)
    assert job.plan.plan.keys() == make().uncached().plan.keys()
    [(level, text)] = logged(caplog)
    assert level == "WARNING"
    assert all(part in text for part in ("bypass", "computed", "a hook", "salt="))
    assert not plankey.Cache(tmp_path).list()
    with pytest.raises(plankey.InvalidError, match="computed"):
        make().key()
    assert make().run(tmp_path, salt="").key is None
    outcomes = [make().run(tmp_path, salt=salt) for salt in (1, 1, 2)]
    assert [outcome.hit for outcome in outcomes] == [False, True, False]
    assert "taken on trust: what eval gives in computed" in outcomes[1].reason


def test_a_salt_does_not_hide_what_can_be_identified():
    def rated(n):
        return argparse.Namespace(rate=lambda plan: computed() and n)

    own = {"proposer": Proposer(), "partitioner": Partitioner(), "performance_model": rated(1)}
    changes = [
        {},
        {"proposer": Proposer(use_depth=False)},
        {"partitioner": Partitioner(balance_modules=True)},
        {"performance_model": rated(2)},
        {"timeout_seconds": 100},
    ]
    keys = {Job(kind=Planner, **own | change).key(salt=1) for change in changes}
    assert len(keys) == len(changes)


def test_a_hook_that_fails_bypasses(tmp_path):
    class Broken(Proposer):
        def __plankey__(self):
            raise KeyError("no luck")

    outcome = Job(proposer=Broken()).run(tmp_path)
    assert outcome.key is None
    assert "no luck" in outcome.reason


HOLDERS = {
    "planner": lambda planner: planner,
    "topology": lambda planner: planner._topology,
    "device": lambda planner: planner._topology.devices[1],
    "constraint": lambda planner: planner._constraints["t0"],
    "cache parameters": lambda planner: planner._constraints["t0"].cache_params,
    "reservation": lambda planner: planner._storage_reservation,
    "proposer": lambda planner: planner._proposers[0],
    "partitioner": lambda planner: planner._partitioner,
    "cost model": lambda planner: planner._perf_model,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_new_field_changes_the_key(holder, tmp_path):
    def run(*value):
        job = Job(constraints=offloaded(None))
        for item in value:
            HOLDERS[holder](job.planner)._added_later = item
        return job.run(tmp_path)

    assert [run().hit, run(1).hit, run(2).hit, run(2).hit] == [False, False, False, True]
    assert not run(lambda: 1).hit


def test_a_new_field_of_the_enumerator_leaves_it_to_the_context_key(tmp_path):
    Job().run(tmp_path)
    job = Job()
    job.planner._enumerator._added_later = 1
    assert job.run(tmp_path).hit
    assert job.enumerated


def test_a_cycle_bypasses(tmp_path):
    job = Job()
    job.planner._partitioner.itself = job.planner._partitioner
    assert "contains itself" in job.run(tmp_path).reason


def test_a_patched_estimate_is_seen_through_the_search_space(tmp_path, monkeypatch):
    Job().run(tmp_path)
    monkeypatch.setattr(shard_estimators, "_get_optimizer_multipler", lambda *_: 3)
    assert [Job().run(tmp_path).hit for _ in range(2)] == [False, True]


def test_a_method_replaced_on_one_sharder_counts(tmp_path):
    def run(kind):
        job = Job()
        job.sharders[0].sharding_types = lambda device: [kind]
        return job.run(tmp_path).hit

    assert [run("table_wise"), run("table_wise"), run("row_wise")] == [False, True, False]


def test_a_patched_search_is_cached_apart(tmp_path, monkeypatch):
    Job().run(tmp_path)
    original = partitioners.GreedyPerfPartitioner.partition
    wrapper = functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs))
    monkeypatch.setattr(partitioners.GreedyPerfPartitioner, "partition", wrapper)
    first, job = Job().run(tmp_path), Job()
    assert (first.hit, first.shared) == (False, True)
    assert (job.run(tmp_path).hit, job.enumerated) == (True, False)
    monkeypatch.undo()
    assert Job().run(tmp_path).key != first.key


def test_another_kind_of_planner_bypasses(tmp_path):
    class Fixed(ShardingPlanner):
        def plan(self, module, sharders):
            return "a plan"

        collective_plan = plan

    cached = CachedPlanner(Fixed(), tmp_path, salt=1)
    assert isinstance(cached, ShardingPlanner)
    assert cached.plan(model()) == "a plan"
    assert "not an EmbeddingShardingPlanner" in cached.last.reason
