"""Planners for tables that grow at run time, in the two ways that real frameworks write them."""

import copy
import dataclasses
from unittest import mock

import numpy as np
import torch
from torchrec.distributed.planner import (
    EmbeddingShardingPlanner,
    ParameterConstraints,
    enumerators,
    estimator,
    planners,
    proposers,
    types,
)
from torchrec.distributed.types import CacheParams, ParameterSharding
from torchrec_jobs import GIB, Job, topology


class Counter:
    def __init__(self, capacity):
        self.capacity = capacity


@dataclasses.dataclass
class Growth:
    capacity: int = 1 << 20
    reduction: object = torch.distributed.ReduceOp.SUM  # A pybind11 enum.
    dtype: torch.dtype = torch.float16
    counter: object = dataclasses.field(default_factory=lambda: Counter(7))
    caching: bool = False
    local_bytes: int = 0


@dataclasses.dataclass
class GrowingConstraints(ParameterConstraints):
    growth: Growth | None = None


@dataclasses.dataclass
class GrowingSharding(ParameterSharding):
    growth: Growth | None = None


class Placeholders(enumerators.EmbeddingEnumerator):
    """A growing table has one cell a rank, even where it has fewer rows than there are ranks."""

    def _filter_sharding_types(self, name, allowed, *more):
        if getattr(self._constraints.get(name), "growth", None):
            return ["row_wise"]
        return super()._filter_sharding_types(name, allowed, *more)

    def populate_estimates(self, options):
        for option in options:
            if getattr(self._constraints.get(option.name), "growth", None):
                for rank, shard in enumerate(option.shards):
                    shard.size, shard.offset = [1, 1], [rank, 0]
        super().populate_estimates(options)

    def enumerate(self, module, sharders):
        return super().enumerate(module, sharders)


class Replacing:
    """It holds a planner, and replaces the placeholders in that one's plan."""

    def __init__(self, inner):
        self.inner = inner

    def plan(self, module, sharders):
        made = self.inner.plan(module, sharders)
        for name in ("t0", "t2"):
            made.plan["sparse"][name] = GrowingSharding(
                "row_wise", "custom", growth=Growth(counter=0)
            )
        return made


def with_placeholders(less=0):
    constraints = {name: GrowingConstraints(growth=Growth()) for name in ("t0", "t2")}
    machines = topology(ddr_cap=500 * GIB - less)
    enumerator = Placeholders(machines, 512, constraints)
    job = Job(topology=machines, constraints=constraints, enumerator=enumerator)
    job.inner, job.planner = job.planner, Replacing(job.planner)
    return job


class Variants(enumerators.EmbeddingEnumerator):
    """It keeps constraints by full name, and offers a growing table in several variants."""

    def __init__(self, machines, by_full_name):
        super().__init__(machines, 512)
        self._by_full_name = by_full_name

    def _filter_sharding_types(self, name, allowed, *_):
        return list(set(self._by_full_name[f"sparse.{name}"].sharding_types) & set(allowed))

    def enumerate(self, module, sharders):
        offered = []
        for option in super().enumerate(module, sharders):
            option.growth = self._by_full_name[option.fqn].growth
            for caching in (False, True) if option.growth else ():
                offered.append(variant := copy.deepcopy(option))
                variant.growth.caching, variant.cache_params = caching, CacheParams(load_factor=0.5)
            offered += [] if option.growth else [option]
        return offered


class Budgeted(types.Proposer):
    """It tries the smallest options, and then the best that the hosts' memory allows."""

    def __init__(self):
        self._tables, self._proposals = {}, []

    def load(self, search_space, enumerator=None):
        for option in sorted(search_space, key=lambda o: (o.sharding_type, o.compute_kernel)):
            self._tables.setdefault(option.fqn, []).append(option)
        self._proposals = [self._best(lambda option: option.total_storage.hbm)]
        self._has_budget = False

    def _best(self, cost):
        return [options[np.argmin([cost(o) for o in options])] for options in self._tables.values()]

    def propose(self):
        return self._proposals.pop() if self._proposals else None

    def feedback(self, partitionable, plan=None, perf_rating=None, storage_constraint=None):
        if not self._has_budget:
            self._has_budget = True
            budget = sum(device.storage.ddr for device in storage_constraint.devices)

            def cost(option):
                is_caching = bool(option.growth and option.growth.caching)
                return option.total_perf - is_caching * (budget > 1000 * GIB)

            self._proposals = [self._best(cost)]


def converting():
    """Replaces TorchRec's conversion by one that edits the options and has a class of its own."""
    stock = planners.to_sharding_plan

    def convert(options, machines):
        made = stock(options, machines)
        for option in options:
            if option.growth:
                option.growth.local_bytes += option.shards[0].storage.hbm
                tables = made.plan[option.path]
                placed = {k: getattr(tables[option.name], k) for k in ("ranks", "sharding_spec")}
                tables[option.name] = GrowingSharding(
                    "row_wise", "custom", **placed, growth=option.growth
                )
        return made

    return mock.patch.object(planners, "to_sharding_plan", convert)


def patched_estimates():
    """A framework also teaches TorchRec's estimators its kernel, so no audit covers them."""
    config = estimator.HardwarePerfConfig
    stock = config.get_device_bw
    return mock.patch.object(
        config, "get_device_bw", lambda *arguments, **keywords: stock(*arguments, **keywords)
    )


def with_variants(less=0):
    kinds = ["row_wise", "table_wise", "column_wise", "table_row_wise"]
    by_full_name = {f"sparse.t{n}": GrowingConstraints(kinds) for n in (1, 2)}
    by_full_name["sparse.t0"] = GrowingConstraints(["row_wise"], growth=Growth())
    machines = topology(ddr_cap=500 * GIB - less)
    own = {"enumerator": Variants(machines, by_full_name)}
    job = Job(topology=machines, proposer=[Budgeted(), proposers.UniformProposer()], **own)
    job.inner = job.planner
    assert type(job.inner) is EmbeddingShardingPlanner
    return job
