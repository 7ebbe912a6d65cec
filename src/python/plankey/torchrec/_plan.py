"""Stores a ShardingPlan as data, and rebuilds it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch.distributed.remote_device import _remote_device
from torchrec.distributed import types
from torchrec.distributed.planner.utils import placement

import plankey
from plankey import _placed

from . import _chosen
from ._fields import Fields, Unstorable, find_live

PRODUCER = "plankey.torchrec/1"

# The fields of a ParameterSharding that a plan's own format holds.
PLACED = ("sharding_type", "compute_kernel", "ranks", "sharding_spec")


class Builder:
    """Makes fresh objects from stored plans. `live(path, name, what)` answers for each table."""

    def __init__(
        self, compute_device: str, local_world_size: int, live: Callable[[str, str, str], Any]
    ) -> None:
        self.layout = compute_device, int(local_world_size)
        self._live = live
        self.params: dict[str, Any] = {}  # of the last plan

    def fields(self, path: str, name: str) -> Fields:
        return Fields(functools.partial(self._live, path, name))

    def plan(self, data: bytes) -> types.ShardingPlan:
        producer, params, tables = self.read(data)
        if producer != PRODUCER:
            raise Unstorable("it was not written by CachedPlanner")
        self.params = plankey.decode(params) if params else {}
        plan: dict[str, Any] = {}
        for fqn, kind, kernel, encoded, ranks, shards in tables:
            table: Any = {"fqn": fqn, "params": plankey.decode(encoded) if encoded else {}}
            path, name = _chosen.place_of(table)
            sharding = types.ParameterSharding(kind, kernel, ranks, _spec(shards))
            fields = self.fields(path, name).load(table["params"]["fields"])
            if not fields.keys().isdisjoint(PLACED):
                raise Unstorable(f"the params of {fqn!r} would replace its checked shards")
            vars(sharding).update(fields)
            if path not in plan:
                plan[path] = types.EmbeddingModuleShardingPlan()
            plan[path][name] = sharding
        return types.ShardingPlan(plan)

    def read(self, data: bytes) -> tuple[str | None, bytes | None, list[Any]]:
        replicated = types.ShardingType.DATA_PARALLEL.value
        return _placed.read_tables(
            data, replicated, types.ShardMetadata, _remote_device, self._device
        )

    def _device(self, rank: int) -> dict[str, Any]:
        compute_device, local_world_size = self.layout
        return vars(_remote_device(placement(compute_device, rank, local_world_size)))


def _spec(shards: list[Any] | None) -> Any:
    """The constructor would only repeat the cache's check, and in quadratic time for a grid."""
    if shards is None:
        return None
    spec = object.__new__(types.EnumerableShardingSpec)
    spec.shards = shards
    return spec


class _LiveObjects:
    """Finds the live objects that stored plans refer to, in a table's constraint or its option."""

    def __init__(self, constraints: Any) -> None:
        self._constraints = constraints
        self.options: dict[str, Any] = {}  # by full name
        self.used: dict[tuple[str, str, str], Any] = {}

    def find(self, path: str, name: str, what: str) -> Any:
        found = find_live(self._constraints.get(name) or self.options.get(f"{path}.{name}"), what)
        if found is not None:
            self.used[path, name, what] = found
        return found


class Codec:
    """Converts the plans of one planner. Its `builder` does not keep the planner alive."""

    def __init__(self, planner: Any) -> None:
        self._planner = planner
        constraints = getattr(planner._enumerator, "_constraints", planner._constraints)
        self._live_objects = _LiveObjects(constraints or {})
        topology = planner._topology
        self.builder = Builder(
            topology.compute_device, topology.local_world_size, self._live_objects.find
        )

    @property
    def live_objects(self) -> dict[tuple[str, str, str], Any]:
        """The live objects that the last plan needed, for ranks that have not looked for them."""
        return self._live_objects.used

    def use_options(self, options: Iterable[Any]) -> None:
        """Takes an option of each table, since an enumerator may add what no constraint has."""
        self._live_objects.options = {option.fqn: option for option in options}

    def encode(self, plan: types.ShardingPlan, chosen: Sequence[Any]) -> dict[str, Any]:
        """`chosen` are the options that the plan was made of, which have the shards' storage."""
        if type(plan) is not types.ShardingPlan or vars(plan).keys() != {"plan"}:
            raise Unstorable("it is not a plain ShardingPlan")
        options = {(option.path, option.name): option for option in chosen}
        tables, shardings = [], []
        for path, module_plan in plan.plan.items():
            plain = type(module_plan) is types.EmbeddingModuleShardingPlan and not vars(module_plan)
            if not plain or not module_plan:
                raise Unstorable(f"{path!r} has no plain plan of embedding tables")
            for name, sharding in module_plan.items():
                tables.append(self._table(path, name, sharding, options.get((path, name))))
                shardings.append(sharding)
        counts = {name: int(getattr(self._planner, "_" + name)) for name in _chosen.COUNTS}
        stored = {"producer": PRODUCER, "tables": tables, "params": {_chosen.NOTES: counts}}
        rebuilt = self.builder.read(plankey.encode(stored))[2]
        for sharding, (fqn, kind, kernel, _, ranks, shards) in zip(shardings, rebuilt, strict=True):
            if [kind, kernel, ranks, _spec(shards)] != [getattr(sharding, f) for f in PLACED]:
                raise Unstorable(f"{fqn!r} was changed after the planner estimated its storage")
        _chosen.add(stored, chosen, self.builder.fields)
        return stored

    def decode(self, data: bytes) -> types.ShardingPlan:
        """For `Cache.plan`, to which an InvalidError says why a plan cannot be used."""
        self._live_objects.used = {}
        try:
            return self.builder.plan(data)
        except Unstorable as error:
            raise plankey.InvalidError(str(error)) from None
        except _chosen.MALFORMED as error:
            raise plankey.InvalidError(
                f"it is not a plan that TorchRec can use: {error!r}"
            ) from None

    def _table(self, path: str, name: str, sharding: Any, option: Any) -> dict[str, Any]:
        fqn = f"{path}.{name}"
        if option is None or type(sharding) is not types.ParameterSharding:
            raise Unstorable(f"{fqn!r} is not one of the planner's options")
        shards = [
            {
                "rank": int(shard.rank),
                "size": [int(n) for n in shard.size],
                "offset": [int(n) for n in shard.offset],
                "storage": _chosen.storage_of(shard),
            }
            for shard in option.shards
        ]
        table = {
            "fqn": fqn,
            "sharding_type": option.sharding_type,
            "compute_kernel": option.compute_kernel,
            "shards": shards,
        }
        rest = {k: v for k, v in vars(sharding).items() if k not in PLACED}
        fields = self.builder.fields(path, name).dump(rest)
        return {**table, "params": {"module": path, "fields": fields}}
