"""Small planning jobs for the TorchRec tests, and ways to compare their plans."""

import copy
import dataclasses
import warnings

import torch
from torch import nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.partitioners import GreedyPerfPartitioner
from torchrec.distributed.planner.proposers import EmbeddingOffloadScaleupProposer, GreedyProposer
from torchrec.distributed.planner.shard_estimators import EmbeddingOffloadStats
from torchrec.distributed.planner.storage_reservations import HeuristicalStorageReservation
from torchrec.distributed.types import CacheParams, CacheStatistics

from plankey.torchrec import CachedPlanner

GIB = 1 << 30
META = torch.device("meta")
ROWS = (4_000_000, 30_000, 3)


def configs(rows=ROWS, dim=128, kind=EmbeddingBagConfig, prefix="t", **more):
    return [
        kind(
            name=f"{prefix}{i}",
            num_embeddings=count,
            embedding_dim=dim,
            feature_names=[f"{prefix}{i}_ids"],
            **more,
        )
        for i, count in enumerate(rows)
    ]


def bags(rows=ROWS, dim=128, weighted=False, device=META, prefix="t", **more):
    tables = configs(rows, dim, prefix=prefix, **more)
    return EmbeddingBagCollection(tables, is_weighted=weighted, device=device)


def model(sparse=None, dense=16):
    sparse = bags() if sparse is None else sparse
    return nn.ModuleDict({"sparse": sparse, "dense": nn.Linear(dense, dense, device=META)})


def topology(world_size=4, compute_device="cuda", **more):
    more = {"local_world_size": 2, "hbm_cap": 80 * GIB, **more}
    return Topology(world_size, compute_device, **more)


def heuristical(percentage=0.15, **more):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return HeuristicalStorageReservation(percentage, **more)


def constrain(*tables, **fields):
    return {name: ParameterConstraints(**copy.deepcopy(fields)) for name in tables or ["t0"]}


def stats(counts=(9, 5, 2, 1), height=ROWS[0]):
    return EmbeddingOffloadStats(0.3, 1000, torch.tensor(counts), height)


def offloaded(statistics, load_factor=0.1):
    return {
        **constrain("t1", "t2", compute_kernels=["fused"]),
        "t0": ParameterConstraints(
            compute_kernels=["fused_uvm_caching"],
            cache_params=CacheParams(load_factor=load_factor, stats=statistics),
        ),
    }


class LinearStats(CacheStatistics):
    expected_lookups = 1000
    cacheability = 0.3

    def __init__(self, slope=1.0):
        self.slope = slope

    def expected_miss_rate(self, clf):
        return (1 - clf) * self.slope


class Then(GreedyPerfPartitioner):
    """Runs `step` on each plan within the search, as a callback would after it."""

    def __init__(self, step):
        super().__init__()
        self.step = step

    def partition(self, *arguments, **keywords):
        return self.step(super().partition(*arguments, **keywords))


class Job:
    """A model, its sharders and a planner. One proposer, by default, keeps planning quick."""

    def __init__(self, module=None, sharders=None, kind=EmbeddingShardingPlanner, **planner):
        self.module = model() if module is None else module
        self.sharders = [EmbeddingBagCollectionSharder()] if sharders is None else sharders
        defaults = {"topology": topology(), "proposer": GreedyProposer(), "stats": []}
        self.planner = kind(**{**defaults, "storage_reservation": heuristical(), **planner})

    def run(self, cache, **options):
        cached = CachedPlanner(self.planner, cache, **options)
        self.plan = cached.plan(self.module, self.sharders)
        return cached.last

    def key(self, **options):
        return CachedPlanner(self.planner, **options).context_key(self.module, self.sharders)

    def uncached(self):
        return self.planner.plan(self.module, self.sharders)

    @property
    def enumerated(self):
        return self.planner._enumerator._last_stored_module is not None

    @property
    def planned(self):
        return self.planner._num_proposals > 0 and type(self.planner._best_plan) is list


def scale_up(statistics=None, hbm=GIB, **more):
    return Job(
        topology=topology(2, hbm_cap=hbm),
        constraints=offloaded(statistics or stats()),
        proposer=EmbeddingOffloadScaleupProposer(),
        **more,
    )


def spelled_out(thing):
    """Every field, with its type and in its order: `==` on plans overlooks both."""
    if isinstance(thing, CacheStatistics):
        return type(thing), thing.expected_miss_rate(0.3)  # The planner copies the object.
    if isinstance(thing, dict):
        return type(thing), [(key, spelled_out(item)) for key, item in thing.items()]
    if isinstance(thing, (list, tuple)):
        return type(thing), [spelled_out(item) for item in thing]
    if dataclasses.is_dataclass(thing):
        names = {field.name for field in dataclasses.fields(thing)}
        names |= set(getattr(thing, "__dict__", ()))
        return type(thing), [(name, spelled_out(getattr(thing, name))) for name in sorted(names)]
    return type(thing), thing


def logged(caplog):
    """The level and text of plankey's lines since the last call."""
    found = [(r.levelname, r.getMessage()) for r in caplog.records if "plankey" in r.name]
    caplog.clear()
    return found
