"""Code that plankey has never seen: patches, what parts read, and real projects' planners."""

import argparse
import collections
import contextlib
import dataclasses
import fnmatch
import functools
import json
import math
import operator
import os
import sys
import time
from unittest import mock

import numpy as np
import pytest
import torch
import torchrec
from omegaconf import OmegaConf
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import fbgemm_qcomm_codec as codecs
from torchrec.distributed import planner as planning
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import (
    EmbeddingShardingPlanner,
    ParameterConstraints,
    enumerators,
    partitioners,
    perf_models,
    proposers,
    shard_estimators,
    types,
)
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingCollection
from torchrec.modules.mc_modules import ManagedCollisionCollection
from torchrec_jobs import (
    GIB,
    META,
    Job,
    Then,
    bags,
    configs,
    constrain,
    model,
    offloaded,
    spelled_out,
    stats,
    topology,
)

import plankey
from plankey.torchrec import CachedPlanner, install, key

TW, RW, CW = "table_wise", "row_wise", "column_wise"
TABLES = ("t0", "t1", "t2")
FAR = 20 << 20  # More than counts as the same memory, and less than a step.


def check_pair(a, b, cache, **options):
    """B does not get A's plan, and then gets its own."""
    first, second = a(), b()
    assert first.run(cache, **options).shared
    assert second.run(cache, **options).shared
    assert spelled_out(first.plan) != spelled_out(second.plan) == spelled_out(b().uncached())
    assert b().run(cache, **options).hit


def rotate(options, by):
    for option in options:
        option.shards[0].rank = (option.shards[0].rank + by) % 4
    return options


def called_back(step, module=None):
    return Job(module, constraints=constrain(*TABLES, sharding_types=[TW]), partitioner=Then(step))


def test_a_smaller_dense_model_within_a_step_of_memory(tmp_path):
    def job(dense):
        module = model(bags([int(67.7 * GIB / 512)] * 4))
        module["dense"] = nn.Linear(dense, 1000, device=META)
        return Job(module, constraints=constrain(*TABLES, "t3", sharding_types=[TW]))

    check_pair(lambda: job(26_000), lambda: job(1000), tmp_path)


def with_buffer(n):
    sparse = bags()
    sparse.register_buffer("counts", torch.tensor([n]))
    return sparse


def with_weight(n):
    sparse = bags((4, 4, 4), device=torch.device("cpu"))
    for parameter in sparse.parameters():
        nn.init.constant_(parameter, n)
    return sparse


def with_attribute(value):
    sparse = bags()
    sparse.extra = value
    return sparse


def first_weight(option):
    weights = option.tensor
    return int(weights[0][0]) if weights.shape[0] else 0


def frozen(n):
    return nn.Parameter(torch.tensor([float(n)]), requires_grad=False)


@dataclasses.dataclass
class ShiftedConfig(torchrec.EmbeddingBagConfig):
    shift: int = 0


def with_own_configs(n):
    return torchrec.EmbeddingBagCollection(configs(kind=ShiftedConfig, shift=n), device=META)


def with_namespace(n):
    return with_attribute(argparse.Namespace(n=n))


def on_a_pretended_device(n):
    class Placed(nn.Parameter):
        device, is_meta = torch.device(["cpu", "cuda"][n]), False

    sparse = bags()
    for table in sparse.embedding_bags.values():
        table.weight = Placed(table.weight.data)
    return sparse


GET_N = operator.attrgetter("extra.n")

THROUGH_AN_OPTION = {
    "dtype": (
        lambda o: o.tensor.dtype == torch.bfloat16,
        lambda n: bags().to([torch.float16, torch.bfloat16][n]),
    ),
    "config": (
        lambda o: int(o.module[1].embedding_bag_configs()[0].weight_init_max),
        lambda n: bags(weight_init_max=n + 1),
    ),
    "buffer": (lambda o: int(o.module[1].counts), with_buffer),
    "weights": (lambda o: int(o.tensor.max()), with_weight),
    "one weight": (lambda o: int(o.tensor[0, 0]), with_weight),
    "weights in a variable": (first_weight, with_weight),
    "frozen parameter": (lambda o: int(o.module[1].extra), lambda n: with_attribute(frozen(n))),
    "buffer in the state dict": (
        lambda o: int(o.module[1].state_dict()["COUNTS".lower()]),
        with_buffer,
    ),
    "frozen parameter among all": (
        lambda o: int(next(o.module[1].parameters())),
        lambda n: with_attribute(frozen(n)),
    ),
    "weights among all": (lambda o: int(next(o.module[1].parameters()).max()), with_weight),
    "device": (lambda o: o.tensor.device.type == "cuda", on_a_pretended_device),
    "own config": (lambda o: o.module[1].embedding_bag_configs()[0].shift, with_own_configs),
    "format": (lambda o: int("{0.extra.n}".format(o.module[1])), with_namespace),  # noqa: UP030, UP032
    "getter": (lambda o, get=GET_N: get(o.module[1]), with_namespace),
    "function": (lambda o: o.module[1].extra(), lambda n: with_attribute(lambda: n)),
}


@pytest.mark.parametrize("name", THROUGH_AN_OPTION)
def test_what_a_callback_reads_through_an_option_counts(name, tmp_path):
    read, sparse = THROUGH_AN_OPTION[name]

    class Hooked:
        def __call__(self, options):
            return rotate(options, read(options[0]))

        def __plankey__(self):
            return {"version": 1}

    a, b = (lambda n=n: called_back(Hooked(), model(sparse(n))) for n in (0, 1))
    check_pair(a, b, tmp_path)


def test_a_callback_that_holds_the_model_counts_all_of_it(tmp_path):
    def job(n):
        module = model()
        module.hint = n
        return called_back(lambda options: rotate(options, module.hint), module)

    check_pair(lambda: job(0), lambda: job(1), tmp_path)


def through_a_parent(n):
    module = model()
    module.hint, module.sparse.parents = n, [module]
    return called_back(lambda o: rotate(o, o[0].module[1].parents[0].hint), module)


def holding_a_buffer(n):
    module = model(with_buffer(n))
    held = module.sparse.counts
    return called_back(lambda options: rotate(options, int(held)), module)


def with_coefficients(n):
    """TorchRec's hardware configurations keep a mere result under the same name."""

    class Weighted(perf_models.NoopPerfModel):
        def rate(self, plan):
            return self._coefficients[0] * super().rate(plan)

    rating = Weighted(topology())
    rating._coefficients = [1 - 2 * n]
    return Job(performance_model=rating)


def with_given_proposals(n):
    """TorchRec's proposer keeps what an earlier call left under the same name."""

    class Given(proposers.GridSearchProposer):
        def __init__(self):
            super().__init__()
            self._proposals = [[n * 2] * 3]

        def load(self, search_space, enumerator=None):
            for option in search_space:
                self._sharding_options_by_fqn.setdefault(option.fqn, []).append(option)

    return Job(proposer=Given(), constraints=constrain(*TABLES, sharding_types=[TW, RW]))


def with_edited_singleton(n):
    settings = functools.cache(lambda: {"by": 0})
    settings()["by"] = n
    return called_back(lambda options: rotate(options, settings()["by"]))


def reading_the_reservation(n):
    class Reservation(FixedPercentageStorageReservation):
        shift = n

    job = Job(
        storage_reservation=Reservation(0), constraints=constrain(*TABLES, sharding_types=[TW])
    )
    planner = job.planner
    planner._partitioner = Then(lambda plan: rotate(plan, planner._storage_reservation.shift))
    return job


def on_the_reserved_topology(n):
    class Reservation(FixedPercentageStorageReservation):
        def reserve(self, *args, **kwargs):
            reserved = super().reserve(*args, **kwargs)
            reserved.shift = lambda: n
            return reserved

    class Shifting(partitioners.GreedyPerfPartitioner):
        def partition(self, proposal, storage_constraint):
            return rotate(
                super().partition(proposal, storage_constraint), storage_constraint.shift()
            )

    own = {"storage_reservation": Reservation(0), "partitioner": Shifting()}
    return Job(constraints=constrain(*TABLES, sharding_types=[TW]), **own)


def in_the_planners_state(n):
    class Planner(EmbeddingShardingPlanner):
        def __init__(self, **arguments):
            super().__init__(partitioner=Then(self.shift), **arguments)
            self._offset = n

        def shift(self, options):
            return rotate(options, self._offset)

    return Job(kind=Planner, constraints=constrain(*TABLES, sharding_types=[TW]))


def through_a_librarys_base(n):
    """No code but the library's names `default`."""

    class Mixin:
        def default(self, thing):
            return n

    class Encoder(Mixin, json.JSONEncoder):
        pass

    return called_back(lambda options: rotate(options, int(Encoder().encode(options[0]))))


class AsTheEnumeratorSays(proposers.GreedyProposer):
    def load(self, search_space, enumerator=None):
        super().load([o for o in search_space if o.sharding_type == enumerator.favourite()])


def in_the_enumerators_attribute(n):
    job = Job(proposer=AsTheEnumeratorSays())
    job.planner._enumerator.favourite = lambda: [TW, RW][n]
    return job


def in_the_enumerators_method(n):
    class Enumerator(enumerators.EmbeddingEnumerator):
        def favourite(self):
            return [TW, RW][n]

    return Job(proposer=AsTheEnumeratorSays(), enumerator=Enumerator(topology(), 512))


class Wrapping(types.Proposer):
    def __init__(self, inner):
        self.inner = inner

    def load(self, search_space, enumerator=None):
        self.inner.load(search_space, enumerator)

    def propose(self):
        return self.inner.propose()

    def feedback(self, **results):
        self.inner.feedback(**results)


def in_the_estimates_of_a_wrapped_proposer(n):
    """The estimators agree on the search space, and differ once the proposer grows a cache."""

    class Estimator(shard_estimators.EmbeddingStorageEstimator):
        def estimate(self, sharding_options, *args, **kwargs):
            super().estimate(sharding_options, *args, **kwargs)
            for option in sharding_options:
                if (option.cache_load_factor or 0) > 0.11:
                    option.shards[0].storage.hbm += n * GIB

    machines, constraints = topology(2, hbm_cap=GIB), offloaded(stats())
    estimators = [
        shard_estimators.EmbeddingPerfEstimator(machines, constraints),
        Estimator(machines, constraints),
    ]
    return Job(
        topology=machines,
        constraints=constraints,
        enumerator=enumerators.EmbeddingEnumerator(machines, 512, constraints, estimators),
        proposer=Wrapping(proposers.EmbeddingOffloadScaleupProposer()),
    )


@pytest.mark.parametrize(
    "make",
    [
        *(in_the_enumerators_attribute, in_the_enumerators_method),
        in_the_estimates_of_a_wrapped_proposer,
        *(through_a_parent, holding_a_buffer, with_coefficients, with_given_proposals),
        *(with_edited_singleton, reading_the_reservation, through_a_librarys_base),
        *(on_the_reserved_topology, in_the_planners_state),
    ],
)
def test_a_setting_counts_wherever_it_is_kept(make, tmp_path):
    check_pair(lambda: make(0), lambda: make(1), tmp_path)


@dataclasses.dataclass
class Settings:
    by: int

    @classmethod
    def from_file(cls, path):
        with open(path) as file:
            return cls(**json.load(file))

    def __call__(self, options):
        weights = options[0].tensor
        return rotate(options, self.by + weights.dim() + int(torch.tensor([0]).sum()))


def test_what_a_part_never_calls_or_reads_does_not_count(tmp_path):
    def job(run):
        arguments = argparse.Namespace(settings=Settings(1), folder=f"run-{run}", input=sys.stdin)
        sparse = bags((4, 4, 4), device=torch.device("cpu"))  # With random weights.
        return called_back(lambda options: arguments.settings(options), model(sparse))

    job(1).run(tmp_path)
    other = job(2)
    outcome = other.run(tmp_path)
    assert (outcome.hit, outcome.reason, other.enumerated) == (True, "", False)


def test_weights_that_torchrec_only_prints_do_not_count(tmp_path):
    def job():
        return Job(model(bags((4, 4), device=torch.device("cpu"))), [HashSharder()])

    job().run(tmp_path)
    other = job()
    assert (other.run(tmp_path).hit, other.enumerated) == (True, False)


def test_a_registered_function_is_a_hook(tmp_path):
    class Timed:
        def __call__(self, options):
            return time.time() and options

    for version, hit in [(1, False), (1, True), (2, False)]:
        plankey.register(Timed, lambda _, version=version: version)
        outcome = called_back(Timed()).run(tmp_path)
        assert (outcome.hit, "taken on trust" in outcome.reason) == (hit, True)


def test_a_learning_rate_does_not_count_beside_a_callback(tmp_path):
    def job(lr):
        module = model()
        _apply_optimizer_in_backward(torch.optim.SGD, module.sparse.parameters(), {"lr": lr})
        module.run_name = str(lr)
        return called_back(lambda options: rotate(options, 1), module)

    job(0.1).run(tmp_path)
    other = job(0.2)
    assert (other.run(tmp_path).hit, other.enumerated) == (True, False)


def test_the_order_of_a_sharders_types_counts(tmp_path):
    def job(*kinds):
        class Sharder(EmbeddingBagCollectionSharder):
            def sharding_types(self, device):
                return list(kinds)

        return Job(sharders=[Sharder()])

    check_pair(lambda: job(TW, CW), lambda: job(CW, TW), tmp_path)


def test_the_order_of_an_enumerators_options_counts(tmp_path):
    class Ordered(enumerators.EmbeddingEnumerator):
        def _filter_sharding_types(self, name, *_):
            return self._constraints[name].sharding_types

    def job(*kinds):
        constraints = constrain(*TABLES, sharding_types=list(kinds))
        return Job(enumerator=Ordered(topology(), 512, constraints), constraints=constraints)

    check_pair(lambda: job(TW, CW), lambda: job(CW, TW), tmp_path)


def test_a_subclass_of_perf_counts(tmp_path):
    def job(sign):
        class Signed(types.Perf):
            @property
            def total(self):
                return sign * (self.fwd_compute + self.fwd_comms)

        class Estimator(shard_estimators.EmbeddingStorageEstimator):
            def estimate(self, options, *args, **kwargs):
                super().estimate(options, *args, **kwargs)
                for shard in (shard for option in options for shard in option.shards):
                    shard.perf = Signed(*dataclasses.astuple(shard.perf))

        estimators = [shard_estimators.EmbeddingPerfEstimator(topology()), Estimator(topology())]
        return Job(enumerator=enumerators.EmbeddingEnumerator(topology(), 512, None, estimators))

    check_pair(lambda: job(1), lambda: job(-1), tmp_path)


def test_a_mapping_with_its_own_get_is_code(tmp_path):
    class Wildcards(dict):
        def get(self, name, default=None):
            return next((v for k, v in self.items() if fnmatch.fnmatch(name, k)), default)

        __getitem__ = get

    def job(kind):
        return Job(constraints=Wildcards({"t*": ParameterConstraints(sharding_types=[kind])}))

    check_pair(lambda: job(TW), lambda: job(RW), tmp_path)


@pytest.mark.parametrize("sequence", [OmegaConf.create, collections.UserList, collections.deque])
def test_any_sequence_or_mapping_reads_as_a_list_or_a_dict(sequence, tmp_path):
    def job(make, mapping):
        fields = {"sharding_types": make([RW]), "pooling_factors": make([2.0])}
        return Job(constraints=mapping({"t0": ParameterConstraints(**fields)}))

    plain, other = job(list, dict), job(sequence, collections.UserDict)
    key = plain.run(tmp_path).key
    assert (other.run(tmp_path).hit, other.enumerated) == (True, False)
    assert other.key() == key


@pytest.mark.parametrize("size", [sys.maxsize, math.inf])
def test_unbounded_memory_is_cached(size, tmp_path):
    jobs = [Job(topology=topology(ddr_cap=size)) for _ in range(2)]
    assert [job.run(tmp_path).hit for job in jobs] == [False, True]
    assert jobs[0].plan == jobs[1].plan


def adagrad():
    module = model(bags((30_000_000, 21_000_000, 16_000_000)))
    _apply_optimizer_in_backward(torch.optim.Adagrad, module.sparse.parameters(), {"lr": 0.1})
    return Job(module, topology=topology(hbm_cap=14 * GIB))


PATCHES = {
    "plain": (shard_estimators, "_get_optimizer_multipler", lambda cls, shape: 0),
    "cached": (shard_estimators, "_get_optimizer_multipler", functools.cache(lambda cls, shape: 0)),
    "TorchRec's other": (perf_models.NoopPerfModel, "rate", perf_models.NoopStorageModel.rate),
    "a number for a property": (types.Perf, "total", 1.0),
    "a default": (types.Shard.__init__, "__defaults__", (None, None, 0)),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_to_torchrec_counts(name, tmp_path, monkeypatch):
    stock = adagrad().run(tmp_path)
    monkeypatch.setattr(*PATCHES[name])
    job, again = adagrad(), adagrad()
    assert not job.run(tmp_path).hit
    assert job.plan == adagrad().uncached()
    assert (again.run(tmp_path).hit, again.enumerated) == (True, False)
    monkeypatch.undo()
    assert adagrad().run(tmp_path).key == stock.key


def test_a_feature_flag_counts(tmp_path):
    def job():
        tables = configs((1200,), kind=torchrec.EmbeddingConfig)
        zch = {"t0": HashZchManagedCollisionModule(1200, META, total_num_buckets=6)}
        sparse = torchrec.EmbeddingCollection(tables, META)
        module = ManagedCollisionEmbeddingCollection(
            sparse, ManagedCollisionCollection(zch, tables)
        )
        return Job(module, get_default_sharders())

    def uneven(name, default=True):
        return "uneven" in name or default

    with mock.patch("torch._utils_internal.justknobs_check", uneven):
        assert job().run(tmp_path).shared
    with pytest.raises(ValueError, match="uneven"):
        job().run(tmp_path)


def test_a_new_file_under_torchrec_counts(tmp_path, monkeypatch):
    def job(sign):
        module = type(sys)(f"{planning.__name__}.my_model")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        module.Base = perf_models.NoopPerfModel
        exec(f"class M(Base):\n def rate(s, plan): return {sign}super().rate(plan)", vars(module))
        return Job(performance_model=module.M(topology()))

    check_pair(lambda: job("+"), lambda: job("-"), tmp_path)


@pytest.mark.parametrize("salt", ["", "v1"])
def test_a_salt_hides_no_code_and_no_setting(salt, tmp_path):
    class Rotate:
        def __init__(self, by):
            self.by = by

        def apply(self, options):
            return rotate(options, self.by)

        def __plankey__(self):
            return 1

    a, b = (lambda n=n: called_back(Rotate(n).apply) for n in (1, 2))
    check_pair(a, b, tmp_path / "settings", salt=salt)
    a, b = (lambda f=f: called_back(f) for f in (lambda o: rotate(o, 1), lambda o: rotate(o, 2)))
    check_pair(a, b, tmp_path / "code", salt=salt)


@pytest.mark.parametrize("case", ["miss", "bypass", "failure"])
@pytest.mark.parametrize("own_plan", [False, True])
def test_no_step_runs_twice(case, own_plan, tmp_path):
    steps = []

    class InPlace(FixedPercentageStorageReservation):
        def reserve(self, topology, *args, **kwargs):
            steps.append("reserve")
            for device in topology.devices:
                device.storage.hbm -= 3 * GIB
            return topology

    class Enumerator(enumerators.EmbeddingEnumerator):
        def enumerate(self, module, sharders):
            steps.append("enumerate")
            if case == "failure":
                raise KeyError("no luck")
            return super().enumerate(module, sharders)

    class Logged(EmbeddingShardingPlanner):
        def plan(self, module, sharders):
            return super().plan(module, sharders)

    job = Job(
        kind=Logged if own_plan else EmbeddingShardingPlanner,
        storage_reservation=InPlace(0),
        enumerator=Enumerator(topology(), 512),
        partitioner=Then(lambda plan: time.time() and plan) if case == "bypass" else None,
    )
    if case == "failure":
        with pytest.raises(KeyError, match="no luck"):
            job.run(tmp_path)
    else:
        assert job.run(tmp_path).shared == (case == "miss")
    assert steps == ["reserve", "enumerate"]
    assert job.planner._topology.devices[0].storage.hbm == 77 * GIB


def test_an_open_archive_is_refused_by_its_place(tmp_path):
    np.savez(tmp_path / "a.npz", by=[1])
    with np.load(tmp_path / "a.npz") as archive:
        outcome = called_back(lambda plan: rotate(plan, int(archive["by"][0]))).run(tmp_path / "c")
    assert "archive.zip.fp: cannot identify a _io.BufferedReader" in outcome.reason


def test_an_enumerator_that_reads_exact_memory_counts_it(tmp_path):
    class ByMemory(enumerators.EmbeddingEnumerator):
        def _filter_sharding_types(self, *_):
            return [[TW], [RW]][self.topology.devices[0].storage.hbm % 2]

    def job(more):
        machines = topology(hbm_cap=80 * GIB + more * (FAR + 1))
        enumerator = ByMemory(machines, 512)
        enumerator.topology = machines
        return Job(topology=machines, enumerator=enumerator)

    check_pair(lambda: job(0), lambda: job(1), tmp_path)


def is_full_size(device):
    return device.storage.hbm >= 79 * GIB


def memory_in_a_closure(machines):
    return {"partitioner": Then(lambda plan: rotate(plan, is_full_size(machines.devices[0])))}


def memory_in_a_proposer(_):
    class Proposer(proposers.GreedyProposer):
        def feedback(self, partitionable, plan=None, perf_rating=None, storage_constraint=None):
            super().feedback(partitionable, plan, perf_rating, storage_constraint)
            self.is_full = is_full_size(storage_constraint.devices[0])

        def shift(self, options):
            if not hasattr(self, "is_full"):
                raise types.PlannerError("it has had no feedback yet")
            return rotate(options, self.is_full)

    proposer = Proposer()
    return {"proposer": proposer, "partitioner": Then(proposer.shift)}


def memory_in_a_partitioners_step(_):
    class Partitioner(partitioners.GreedyPerfPartitioner):
        def _device_partition(self, option, heap, *args, **kwargs):
            option.shards[0].rank = int(is_full_size(heap[0].device))

    return {"partitioner": Partitioner()}


def memory_in_a_replaced_step(machines):
    stock = partitioners.GreedyPerfPartitioner()
    own = memory_in_a_partitioners_step(machines)["partitioner"]
    stock._device_partition = own._device_partition
    return {"partitioner": stock}


@pytest.mark.parametrize("reserved", [False, True])
@pytest.mark.parametrize(
    "reader", [memory_in_a_proposer, memory_in_a_partitioners_step, memory_in_a_replaced_step]
)
def test_a_search_that_reads_exact_memory_counts_it(reader, reserved, tmp_path):
    def job(less):
        machines = topology(hbm_cap=79 * GIB - less * (not reserved))
        return Job(
            topology=machines,
            storage_reservation=Subtracting(less * reserved),
            constraints=constrain(*TABLES, sharding_types=[TW]),
            **reader(machines),
        )

    check_pair(lambda: job(0), lambda: job(FAR), tmp_path)
    assert job(FAR + 4096).run(tmp_path).hit


def test_a_patched_torchrec_keeps_memory_in_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(*PATCHES["plain"])
    jobs = [Job(topology=topology(hbm_cap=79 * GIB - less)) for less in (0, 1)]
    assert [job.run(tmp_path).hit for job in jobs] == [False, True]


class Subtracting(FixedPercentageStorageReservation):
    def __init__(self, size):
        super().__init__(0)
        self.size = size

    def reserve(self, *args, **kwargs):
        reserved = super().reserve(*args, **kwargs)
        reserved.devices[0].storage.hbm -= self.size
        return reserved


@pytest.mark.parametrize("reads", [True, False])
def test_exact_memory_counts_only_for_code_that_reads_it(reads, tmp_path):
    def job(less):
        machines = topology(hbm_cap=79 * GIB - less)
        blind = {"partitioner": Then(lambda plan: rotate(plan, machines.world_size - 1))}
        given = memory_in_a_closure(machines) if reads else blind
        return Job(topology=machines, constraints=constrain(*TABLES, sharding_types=[TW]), **given)

    job(0).run(tmp_path)
    smaller = job(FAR)
    assert smaller.run(tmp_path).hit != reads
    assert smaller.plan == job(FAR).uncached()


@pytest.mark.parametrize("installed", [False, True])
def test_the_plan_of_an_earlier_call_counts_for_code_that_reads_it(installed, tmp_path):
    class Moving(EmbeddingShardingPlanner):
        def __init__(self, **arguments):
            super().__init__(partitioner=Then(self.move_on), **arguments)

        def move_on(self, options):
            earlier = self._best_plan
            return rotate(options, earlier[0].shards[0].rank + 1 if earlier else 0)

    def two_plans(plan):
        job = Job(kind=Moving, constraints=constrain(*TABLES, sharding_types=[TW]))
        return [plan(job), plan(job)]

    def cached(job):
        with install(tmp_path) if installed else contextlib.nullcontext():
            return job.uncached() if installed else job.run(tmp_path) and job.plan

    expected = two_plans(Job.uncached)
    assert expected[0] != expected[1]
    assert two_plans(cached) == two_plans(cached) == expected


def test_what_planning_never_names_in_a_model_is_not_followed(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.sparse, self.lazy, self.dropout = bags(), nn.LazyLinear(4), nn.Dropout()
            self.output = sys.stdin

        def forward(self, x):
            return torch.rand(1)

        def load(self, path):
            return torch.load(path)

    for _ in range(2):
        job = Job(
            Model(), [HashSharder()], storage_reservation=FixedPercentageStorageReservation(0)
        )
        outcome = job.run(tmp_path)
    assert (outcome.hit, outcome.reason, job.enumerated) == (True, "", False)


def optimized(optimizer):
    module = model()
    _apply_optimizer_in_backward(optimizer, module.sparse.parameters(), {"lr": 0.1})
    return Job(module)


def quantized(precision):
    registry = codecs.get_qcomm_codecs_registry(codecs.QCommsConfig(precision, precision))
    return Job(sharders=[EmbeddingBagCollectionSharder(qcomm_codecs_registry=registry)])


def edited(number, part):
    space = {"rotate": rotate, "Base": EmbeddingBagCollectionSharder}
    exec(
        f"def how_far(): return {number}\n"
        "class Mine(Base):\n def sharding_types(self, device): return KINDS[: how_far()]\n"
        f"KINDS = {[RW, TW]}\ndef callback(options): return rotate(options, how_far())",
        space,
    )
    return called_back(space["callback"]) if part == "callback" else Job(sharders=[space["Mine"]()])


CAUSES = {
    "optimizer": (lambda: optimized(torch.optim.SGD), lambda: optimized(torch.optim.Adam)),
    "comms_precision": (Job, lambda: quantized(codecs.CommType.FP16)),
    "batch_size": (Job, lambda: Job(batch_size=1024)),
    "code.how_far": (lambda: edited(1, "callback"), lambda: edited(2, "callback")),
    "inputs.code.how_far": (lambda: edited(1, "sharder"), lambda: edited(2, "sharder")),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_miss_names_its_cause_first(cause, tmp_path):
    first, second = (make() for make in CAUSES[cause])
    first.run(tmp_path)
    reason = second.run(tmp_path).reason
    assert cause in reason.splitlines()[0]
    assert "more change" not in reason or cause.startswith("inputs")


def test_a_plan_stored_under_a_wheels_suffix_is_found(tmp_path, monkeypatch):
    def context(version="1.8.0"):
        job = Job()
        made = CachedPlanner(job.planner).write_context(
            job.module, job.sharders, tmp_path / "c.json"
        )
        source = json.loads((tmp_path / "c.json").read_text())
        assert plankey.Context(source).key() == made
        return plankey.Context({**source, "planner": {**source["planner"], "version": version}})

    job = Job()
    stored = job.run(tmp_path / "new").key
    earlier = context(version="1.8.0+cpu")
    assert earlier.key().hex() == "cb905d228fa3532d012a526d13d94e470615fed6284848197e7906e626536433"
    plan = plankey.Cache(tmp_path / "new").plan(context(), pytest.fail).plan
    plankey.Cache(tmp_path / "old").plan(earlier, lambda: plan)

    monkeypatch.setattr(key, "FULL_VERSION", "1.8.0+cpu")
    assert Job().run(plankey.Cache(tmp_path / "old", mode="read-only")).hit
    found = Job()
    outcome = found.run(tmp_path / "old")
    assert (outcome.hit, outcome.key, found.plan) == (True, stored, job.plan)


class ByFullName(enumerators.EmbeddingEnumerator):
    """Takes constraints by each table's full name."""

    def enumerate(self, module, sharders):
        kept = []
        for option in super().enumerate(module, sharders):
            constraint = self._constraints.get(option.fqn)
            if constraint is None or option.sharding_type in constraint.sharding_types:
                kept.append(option)
        return kept


class WithHeadroom(shard_estimators.EmbeddingStorageEstimator):
    def estimate(self, sharding_options, *args, **kwargs):
        super().estimate(sharding_options, *args, **kwargs)
        for option in sharding_options:
            extra = math.ceil(option.tensor.shape[1] * option.tensor.element_size() * 1.5)
            for shard in option.shards:
                shard.storage += types.Storage(hbm=extra, ddr=0)


class Knapsack(types.Proposer):
    """Chooses with NumPy, and reads its settings from the environment when it is made."""

    def __init__(self):
        self._bins = int(os.environ.get("KNAPSACK_BINS", "100"))
        self._tables = collections.OrderedDict()
        self._is_done = False

    def load(self, search_space, enumerator=None):
        for option in search_space:
            self._tables.setdefault(option.fqn, []).append(option)

    def propose(self):
        chosen = []
        for options in () if self._is_done else self._tables.values():
            costs = np.array([[o.total_perf, o.total_storage.hbm] for o in options], np.float32)
            chosen.append(options[int(np.argmin(costs[:, 0] + np.ceil(costs[:, 1] / self._bins)))])
        return chosen or None

    def feedback(self, partitionable, plan=None, perf_rating=None, storage_constraint=None):
        self._is_done = True


def searched_by_numpy():
    constraints = {"sparse.t0": ParameterConstraints(sharding_types=[RW])}
    estimators = [shard_estimators.EmbeddingPerfEstimator(topology()), WithHeadroom(topology())]
    enumerator = ByFullName(topology(), 512, constraints, estimators)
    own = {"enumerator": enumerator, "proposer": [Knapsack(), proposers.UniformProposer()]}
    return Job(sharders=get_default_sharders(), constraints=constraints, **own)


@dataclasses.dataclass
class HashOptions:
    reduction: object = torch.distributed.ReduceOp.SUM  # A pybind11 enum.
    dtype: torch.dtype = torch.float32


@dataclasses.dataclass
class HashConstraints(ParameterConstraints):
    is_hashed: bool = False
    options: HashOptions = dataclasses.field(default_factory=HashOptions)


class HashEnumerator(enumerators.EmbeddingEnumerator):
    def _filter_sharding_types(self, name, *args):
        if getattr(self._constraints.get(name), "is_hashed", False):
            return [RW]
        return super()._filter_sharding_types(name, *args)


class HashSharder(EmbeddingBagCollectionSharder):
    def shard(self, module, params, env, device=None, module_fqn=None):
        return torch.ops.hashed.make_table(module, torch.cuda.current_device())


def with_hash_tables():
    constraints = {"t1": HashConstraints(is_hashed=True), "t2": HashConstraints()}
    return Job(
        sharders=[HashSharder({"learning_rate": 0.1})],
        constraints=constraints,
        enumerator=HashEnumerator(topology(), 512, constraints),
        partitioner=partitioners.GreedyPerfPartitioner(),
    )


@pytest.mark.parametrize("make", [searched_by_numpy, with_hash_tables])
def test_planners_as_projects_write_them_hit_at_once(make, tmp_path):
    make().run(tmp_path)
    job = make()
    outcome = job.run(tmp_path)
    assert (outcome.hit, outcome.reason, job.enumerated) == (True, "", False)
    assert job.plan == make().uncached()


def test_what_a_constructor_read_from_the_environment_counts(tmp_path, monkeypatch):
    searched_by_numpy().run(tmp_path)
    monkeypatch.setenv("KNAPSACK_BINS", "7")
    assert "_bins" in searched_by_numpy().run(tmp_path).reason
