"""Equal inputs hit, and inputs that may give another plan do not."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchrec
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs_registry,
)
from torchrec.distributed.planner import (
    enumerators,
    partitioners,
    perf_models,
    proposers,
    shard_estimators,
    types,
)
from torchrec.distributed.planner import storage_reservations as reservations
from torchrec.distributed.types import PipelineType
from torchrec_jobs import (
    GIB,
    Job,
    LinearStats,
    Then,
    bags,
    constrain,
    heuristical,
    model,
    offloaded,
    scale_up,
    spelled_out,
    stats,
    topology,
)

import plankey
from plankey import _torchrec
from plankey.torchrec import CachedPlanner, hash_planner_context_inputs

# TorchRec's hash puts an edge here.
EDGE = 150 * GIB

# What the first release gave for the second job of each stock pair in DIFFERENT, on TorchRec 1.8.0.
FROZEN = json.loads((Path(__file__).parents[1] / "vectors/torchrec-keys.json").read_text())


def sharded_with(**fused_params):
    return Job(sharders=[EmbeddingBagCollectionSharder(fused_params)])


def optimized(optimizer, lr=0.1):
    module = model()
    _apply_optimizer_in_backward(optimizer, module.sparse.parameters(), {"lr": lr})
    return Job(module)


def estimated(batch_size=512, **storage):
    estimators = [
        shard_estimators.EmbeddingPerfEstimator(topology()),
        shard_estimators.EmbeddingStorageEstimator(topology(), **storage),
    ]
    return Job(enumerator=enumerators.EmbeddingEnumerator(topology(), batch_size, None, estimators))


def spelled(number):
    return Job(
        topology=topology(hbm_cap=number(80 * GIB), bwd_compute_multiplier=number(2)),
        constraints=constrain(pooling_factors=[number(3)]),
        storage_reservation=heuristical(parameter_multiplier=number(6)),
    )


def with_ddr(size):
    hosts = {"ddr_cap": [EDGE, EDGE, size, size]}
    return Job(topology=topology(custom_topology_data=types.CustomTopologyData(hosts, 4)))


def preloaded():
    busy = topology()
    busy.devices[0].perf.fwd_compute = 5.0
    return Job(topology=busy)


def quantized_comms():
    config = QCommsConfig(forward_precision=CommType.FP16, backward_precision=CommType.BF16)
    registry = get_qcomm_codecs_registry(config, device=torch.device("cuda"))
    return Job(sharders=[EmbeddingBagCollectionSharder(qcomm_codecs_registry=registry)])


def two_modules(*names):
    return Job(nn.ModuleDict({name: bags(prefix=name) for name in names}))


def reserving(policy):
    return Job(storage_reservation=policy)


@dataclasses.dataclass
class EnforceHbm:
    value: bool

    def __plankey__(self):
        return self.value

    def __call__(self, options):
        for option in options:
            option.enforce_hbm = self.value
        return options


# Adam by name, but not the class that the estimator gives twice the table's memory.
FalseAdam = type("Adam", (torch.optim.SGD,), {"__module__": torch.optim.Adam.__module__})

EQUAL = {
    "nothing": (Job, Job),
    "statistics at another address": (
        lambda: Job(constraints=offloaded(stats())),
        lambda: Job(constraints=offloaded(stats())),
    ),
    "int and float": (lambda: spelled(int), lambda: spelled(float)),
    "int and NumPy's int": (lambda: spelled(int), lambda: spelled(np.int64)),
    "float and NumPy's float": (lambda: spelled(float), lambda: spelled(np.float64)),
    "sharding types": (
        lambda: Job(constraints=constrain(sharding_types=["row_wise", "table_wise"])),
        lambda: Job(constraints=constrain(sharding_types=["table_wise", "row_wise", "row_wise"])),
    ),
    "a set and a tuple": (
        lambda: Job(constraints=constrain(sharding_types={"row_wise", "table_wise"})),
        lambda: Job(constraints=constrain(sharding_types=("table_wise", "row_wise"))),
    ),
    "compute kernels": (
        lambda: Job(constraints=constrain(compute_kernels=["fused", "fused_uvm", "fused"])),
        lambda: Job(constraints=constrain(compute_kernels=["fused_uvm", "fused"])),
    ),
    "default constraints": (Job, lambda: Job(constraints=constrain("t0", "t1"))),
    "empty constraints": (Job, lambda: Job(constraints={})),
    "absent table": (Job, lambda: Job(constraints=constrain("gone", min_partition=32))),
    "a few bytes of DDR": (
        lambda: Job(topology=topology(ddr_cap=EDGE + 8)),
        lambda: Job(topology=topology(ddr_cap=EDGE - 8)),
    ),
    "14 MB of DDR on one host": (lambda: with_ddr(EDGE), lambda: with_ddr(EDGE - 14_000_000)),
    "learning rate": (lambda: sharded_with(learning_rate=1), lambda: sharded_with(learning_rate=2)),
    "learning rate in backward": (
        lambda: optimized(torch.optim.Adam, 0.1),
        lambda: optimized(torch.optim.Adam, 0.2),
    ),
    "unused sharders": (Job, lambda: Job(sharders=sharding_plan.get_default_sharders())),
    "initial weights": (Job, lambda: Job(model(bags(init_fn=lambda weights: weights)))),
    "equal topologies in the estimators": (estimated, estimated),
}

DIFFERENT = {
    "HBM 141 and 80": (lambda: Job(topology=topology(hbm_cap=141 * GIB)), Job),
    "HBM 40 and 16": (
        lambda: Job(topology=topology(hbm_cap=40 * GIB)),
        lambda: Job(topology=topology(hbm_cap=16 * GIB)),
    ),
    "bandwidth": (Job, lambda: Job(topology=topology(inter_host_bw=1e9))),
    "preloaded device": (Job, preloaded),
    "batch size": (Job, lambda: Job(batch_size=513)),
    "percentage": (Job, lambda: reserving(heuristical(0.151))),
    "parameter multiplier": (Job, lambda: reserving(heuristical(parameter_multiplier=7))),
    "dense estimate": (Job, lambda: reserving(heuristical(dense_tensor_estimate=1000))),
    "dense model": (Job, lambda: Job(model(dense=20_000))),
    "policy": (Job, lambda: reserving(reservations.FixedPercentageStorageReservation(0.15))),
    "inference policy": (Job, lambda: reserving(reservations.InferenceStorageReservation(0.15))),
    "absolute reservation": (
        lambda: reserving(reservations.FixedAbsoluteStorageReservation(1)),
        lambda: reserving(reservations.FixedAbsoluteStorageReservation(2)),
    ),
    "proposer": (Job, lambda: Job(proposer=proposers.UniformProposer())),
    "proposer's argument": (Job, lambda: Job(proposer=proposers.GreedyProposer(use_depth=False))),
    "partitioner": (Job, lambda: Job(partitioner=partitioners.MemoryBalancedPartitioner())),
    "partitioner's argument": (
        Job,
        lambda: Job(partitioner=partitioners.GreedyPerfPartitioner(partitioners.SortBy.PERF)),
    ),
    "cost model": (Job, lambda: Job(performance_model=perf_models.NoopStorageModel(topology()))),
    "cost model's argument": (
        Job,
        lambda: Job(performance_model=perf_models.NoopPerfModel(topology(8))),
    ),
    "own step": (Job, lambda: Job(partitioner=Then(EnforceHbm(True)))),
    "own step's argument": (
        lambda: Job(partitioner=Then(EnforceHbm(False))),
        lambda: Job(partitioner=Then(EnforceHbm(True))),
    ),
    "timeout": (Job, lambda: Job(timeout_seconds=1000)),
    "estimator": (estimated, lambda: estimated(pipeline_type=PipelineType.TRAIN_SPARSE_DIST)),
    "enumerator's batch size": (estimated, lambda: estimated(batch_size=64)),
    "quantized comms": (Job, quantized_comms),
    "prefetch pipeline": (Job, lambda: sharded_with(prefetch_pipeline=True)),
    "load factor": (Job, lambda: sharded_with(cache_load_factor=0.5)),
    "weighted tables": (Job, lambda: Job(model(bags(weighted=True)))),
    "half precision": (Job, lambda: Job(model().half())),
    "one more row": (Job, lambda: Job(model(bags((4_000_000, 30_000, 4))))),
    "module order": (lambda: two_modules("a", "b"), lambda: two_modules("b", "a")),
    "optimizer": (Job, lambda: optimized(torch.optim.Adam)),
    "optimizer of the same name": (
        lambda: optimized(torch.optim.Adam),
        lambda: optimized(FalseAdam),
    ),
    "pooling factor": (Job, lambda: Job(constraints=constrain(pooling_factors=[2.0]))),
    "statistics": (
        lambda: Job(constraints=offloaded(stats())),
        lambda: Job(constraints=offloaded(stats((1, 1, 1, 1)))),
    ),
    "statistics away from the load factor": (scale_up, lambda: scale_up(stats((9, 5, 1, 2)))),
    "the user's statistics": (
        lambda: Job(constraints=offloaded(LinearStats(1.0))),
        lambda: Job(constraints=offloaded(LinearStats(0.5))),
    ),
}


def hashed(job):
    planner = job.planner
    return hash_planner_context_inputs(
        planner._topology,
        planner._batch_size,
        planner._enumerator,
        planner._storage_reservation,
        planner._constraints,
    )


def prepared(job):
    job.key()
    return job


@pytest.mark.parametrize("kind", EQUAL)
def test_equal_inputs_hit_without_enumerating(kind, tmp_path):
    first, second = (make() for make in EQUAL[kind])
    miss, hit = first.run(tmp_path), second.run(tmp_path)
    assert (miss.hit, hit.hit, hit.reason) == (False, True, "")
    assert not second.enumerated
    assert second.plan.plan.keys() == first.plan.plan.keys()
    assert hit.key == miss.key == second.key()
    assert hashed(first) == hashed(second)


@pytest.mark.parametrize("kind", DIFFERENT)
def test_other_inputs_get_their_own_plan(kind, tmp_path):
    first, second = (make() for make in DIFFERENT[kind])
    one, other = first.run(tmp_path), second.run(tmp_path)
    assert one.shared and other.shared
    assert not other.hit
    assert one.key != other.key
    assert spelled_out(second.plan) == spelled_out(DIFFERENT[kind][1]().uncached())
    if not any(word in kind for word in ("proposer", "partitioner", "cost", "own step", "timeout")):
        assert hashed(first) != hashed(second)
    if "own step" not in kind and "user's" not in kind:
        assert {"context_key": other.key.hex(), "hash": f"{hashed(second):064x}"} == FROZEN[kind]


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (sharding_plan, "MIN_CW_DIM", 32),
        (shard_estimators, "BIGINT_DTYPE", 4),
        (enumerators, "POOLING_FACTOR", 5.0),
        (proposers, "MAX_PROPOSALS", 5),
    ],
)
def test_a_patched_constant_misses(module, name, value, tmp_path, monkeypatch):
    Job().run(tmp_path)
    monkeypatch.setattr(module, name, value)
    outcome = Job().run(tmp_path)
    assert not outcome.hit
    assert outcome.shared


def test_the_default_dtype_counts():
    job = Job()
    before = job.key()
    torch.set_default_dtype(torch.float64)
    try:
        assert job.key() != before
    finally:
        torch.set_default_dtype(torch.float32)


def test_narrow_numbers_share_no_request_with_wide_ones(tmp_path):
    """TorchRec computes with them as they are, so its estimates may round differently."""

    def job(number):
        return Job(constraints=constrain(pooling_factors=[number(np.float32(3.3))]))

    job(float).run(tmp_path)
    assert job(np.float32).run(tmp_path, verify=True).key == job(np.float32).key()
    again = job(np.float32)
    assert again.run(tmp_path).hit
    assert not again.enumerated


def test_the_salt_counts_by_its_key():
    keys = [Job().key(salt=salt) for salt in (None, 0, False, "", b"", {1, 2}, {2, 1})]
    assert len(set(keys)) == 6
    assert keys[-1] == keys[-2]


def test_the_hash_says_which_step_has_not_run():
    job = Job()
    with pytest.raises(plankey.InvalidError, match=r"run enumerator\.enumerate"):
        hashed(job)
    job.planner._enumerator.enumerate(job.module, job.sharders)
    with pytest.raises(plankey.InvalidError, match=r"run storage_reservation\.reserve"):
        hashed(job)
    job.uncached()
    assert type(hashed(job)) is int
    assert hashed(job) == hashed(prepared(Job()))


def test_the_hash_is_frozen():
    """For the release of TorchRec that the tests pin, whose version and estimates are in it."""
    job = prepared(Job(constraints=offloaded(stats())))
    assert (torchrec.__version__, f"{hashed(job):064x}") == (
        "1.8.0",
        "1fa26b5c4339dc064436332513a660cb8d7bef80b687384996d625b6f6f82d17",
    )


SHARD_CHANGES = {
    "size": lambda shard: setattr(shard, "size", [7, 128]),
    "offset": lambda shard: setattr(shard, "offset", [1, 0]),
    "rank": lambda shard: setattr(shard, "rank", 1),
    "no storage": lambda shard: setattr(shard, "storage", None),
    "added to the shard": lambda shard: setattr(shard, "added", 1),
    "added to its perf": lambda shard: setattr(shard.perf, "added", 1),
    "added to its storage": lambda shard: setattr(shard.storage, "added", 1),
    "no perf": lambda shard: setattr(shard, "perf", None),
    "half a byte": lambda shard: setattr(shard.storage, "hbm", shard.storage.hbm + 0.5),
    **{t: lambda shard, t=t: setattr(shard.storage, t, 77) for t in ("hbm", "ddr", "ssd")},
    **{
        field.name: lambda shard, name=field.name: setattr(shard.perf, name, 77.0)
        for field in dataclasses.fields(types.Perf)
    },
}


@pytest.mark.parametrize("change", SHARD_CHANGES)
def test_each_field_of_a_shard_counts(change):
    job = prepared(Job())
    before = hashed(job)
    SHARD_CHANGES[change](job.planner._enumerator.last_stored_search_space[-2].shards[-1])
    assert hashed(job) != before


def test_each_field_of_an_option_counts_even_within_a_table():
    job = prepared(Job())
    option = job.planner._enumerator.last_stored_search_space[3]
    before = hashed(job)
    for name in [*vars(option).keys() - {"_tensor", "_module", "shards"}, "added_later"]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(option, name, "other", raising=False)
            assert hashed(job) != before, name
    assert hashed(job) == before


@pytest.mark.parametrize("make", [Job, scale_up, lambda: spelled(np.float64)])
def test_the_walk_in_c_agrees_with_the_slow_one(make, monkeypatch):
    job = prepared(make())
    walk, finished = _torchrec.add_search_space, []
    monkeypatch.setattr(_torchrec, "add_search_space", lambda *a: finished.append(walk(*a)))
    slow = hashed(job)
    monkeypatch.undo()
    assert finished == [True]
    assert hashed(job) == slow


@pytest.mark.parametrize("ending", ["json", "msgpack"])
def test_a_written_context_has_the_same_key_in_the_command(ending, cli, tmp_path):
    def job():
        return scale_up(timeout_seconds=float("inf"), partitioner=Then(lambda plan: plan))

    salt = {"bytes": b"\xff", "big": 2**70}
    path = tmp_path / f"context.{ending}"
    writer, planned = job(), job()
    key = CachedPlanner(writer.planner, salt=salt).write_context(
        writer.module, writer.sharders, path
    )
    assert not writer.planned
    assert cli("key", path).stdout.strip() == key.hex()
    cli("get", path, status=1)

    assert planned.run(tmp_path / "cache", salt=salt).key == key
    printed = json.loads(cli("get", path).stdout)
    assert {t["fqn"]: [s["rank"] for s in t["shards"]] for t in printed["tables"]} == {
        f"sparse.{name}": sharding.ranks for name, sharding in planned.plan.plan["sparse"].items()
    }


def test_a_context_is_not_written_in_a_guessed_format(tmp_path):
    job = Job()
    with pytest.raises(plankey.InvalidError, match=r"must end in \.json or \.msgpack"):
        CachedPlanner(job.planner).write_context(job.module, job.sharders, tmp_path / "context")
    assert not list(tmp_path.iterdir())
