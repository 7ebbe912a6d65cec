"""Stores a ShardingPlan as data, and rebuilds it.

An entry's type names are looked up among classes that the process already holds. Nothing is
imported, and no constructor that an entry chooses is run.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
from torch.distributed.remote_device import _remote_device
from torchrec.distributed import types
from torchrec.distributed.planner.utils import placement

import plankey
from plankey._rules import class_name

from ._describe import Describer, attributes

PRODUCER = "plankey.torchrec/1"

_CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset}

# The fields of a ParameterSharding that a plan's own format holds.
_PLACED = ("sharding_type", "compute_kernel", "ranks", "sharding_spec")


class Unstorable(Exception):
    """Says why a plan could not be rebuilt exactly from its entry."""


def _is_data(cls: Any) -> bool:
    return isinstance(cls, type) and (
        issubclass(cls, enum.Enum)
        or dataclasses.is_dataclass(cls)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


@functools.cache
def _torchrecs_classes() -> dict[str, Any]:
    return {class_name(cls): cls for cls in vars(types).values() if _is_data(cls)}


class Codec:
    """Converts the plans of one planner."""

    def __init__(self, planner: Any) -> None:
        self._topology = planner._topology
        self._constraints = getattr(planner._enumerator, "_constraints", planner._constraints) or {}
        # By full name, once known: a custom enumerator may add what no constraint has.
        self.options: dict[str, Any] = {}
        self._devices: dict[int, dict[str, Any]] = {}
        self.accepted: types.ShardingPlan | None = None

    def encode(self, plan: types.ShardingPlan, chosen: Sequence[Any]) -> dict[str, Any]:
        """`chosen` are the options that the plan was made of, which have the shards' storage."""
        if type(plan) is not types.ShardingPlan or vars(plan).keys() != {"plan"}:
            raise Unstorable("it is not a plain ShardingPlan")
        options = {(option.path, option.name): option for option in chosen}
        tables = []
        for path, module_plan in plan.plan.items():
            plain = type(module_plan) is types.EmbeddingModuleShardingPlan and not vars(module_plan)
            if not plain or not module_plan:
                raise Unstorable(f"{path!r} has no plain plan of embedding tables")
            for name, sharding in module_plan.items():
                tables.append(self._table(path, name, sharding, options.get((path, name))))
        return {"producer": PRODUCER, "tables": tables}

    def accept(self, stored: dict[str, Any]) -> bool | str:
        """Rebuilds the plan as `accepted`, or says why it cannot."""
        try:
            self.accepted = self._rebuild(stored)
        except Unstorable as error:
            return str(error)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            return f"it is not a plan that TorchRec can use: {error!r}"
        return True

    def _source(self, path: str, name: str) -> Any:
        return self._constraints.get(name) or self.options.get(f"{path}.{name}")

    def _table(self, path: str, name: str, sharding: Any, option: Any) -> dict[str, Any]:
        fqn = f"{path}.{name}"
        if option is None or type(sharding) is not types.ParameterSharding:
            raise Unstorable(f"{fqn!r} is not one of the planner's options")
        shards = [
            {
                "rank": int(shard.rank),
                "size": [int(n) for n in shard.size],
                "offset": [int(n) for n in shard.offset],
                "storage": {k: math.ceil(getattr(shard.storage, k)) for k in ("hbm", "ddr", "ssd")},
            }
            for shard in option.shards
        ]
        table = {
            "fqn": fqn,
            "sharding_type": option.sharding_type,
            "compute_kernel": option.compute_kernel,
            "shards": shards,
        }
        if self._placed(table) != {field: getattr(sharding, field) for field in _PLACED}:
            raise Unstorable(f"{fqn!r} was changed after the planner estimated its storage")
        values = _Values(self._source(path, name))
        rest = {k: v for k, v in vars(sharding).items() if k not in _PLACED}
        return {**table, "params": {"module": path, "fields": values.dump_fields(rest)}}

    def _rebuild(self, stored: dict[str, Any]) -> types.ShardingPlan:
        if stored.get("producer") != PRODUCER:
            raise Unstorable("it was not written by CachedPlanner")
        plan: dict[str, Any] = {}
        for table in stored["tables"]:
            path = table["params"]["module"]
            if not table["fqn"].startswith(path + "."):
                raise Unstorable(f"{table['fqn']!r} is not in the module {path!r}")
            name = table["fqn"][len(path) + 1 :]
            sharding = types.ParameterSharding(**self._placed(table))
            fields = _Values(self._source(path, name)).load_fields(table["params"]["fields"])
            if not fields.keys().isdisjoint(_PLACED):
                raise Unstorable(f"the params of {table['fqn']!r} would replace its checked shards")
            vars(sharding).update(fields)
            if path not in plan:
                plan[path] = types.EmbeddingModuleShardingPlan()
            plan[path][name] = sharding
        return types.ShardingPlan(plan)

    def _placed(self, table: dict[str, Any]) -> dict[str, Any]:
        shards = table["shards"]
        spec = None
        if table["sharding_type"] != types.ShardingType.DATA_PARALLEL.value:
            spec = types.EnumerableShardingSpec(
                [
                    types.ShardMetadata(s["offset"], s["size"], self._device(s["rank"]))
                    for s in shards
                ]
            )
        return {
            "sharding_type": table["sharding_type"],
            "compute_kernel": table["compute_kernel"],
            "ranks": [shard["rank"] for shard in shards],
            "sharding_spec": spec,
        }

    def _device(self, rank: int) -> _remote_device:
        """A fresh object for each shard, but parsed only once for each rank."""
        if rank not in self._devices:
            text = placement(self._topology.compute_device, rank, self._topology.local_world_size)
            self._devices[rank] = vars(_remote_device(text))
        device = object.__new__(_remote_device)
        device.__dict__ = self._devices[rank].copy()
        return device


class _Values:
    """Converts the fields of one table, whose live constraint or option is `source`."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def dump_fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._dump(item) for name, item in fields.items()}

    def load_fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: item and self._load(item) for name, item in fields.items()}

    def _dump(self, thing: Any) -> Any:
        cls = type(thing)
        if thing is None or cls in (bool, float, str) or (cls is int and abs(thing) < 2**63):
            return thing
        if isinstance(thing, (numpy.bool_, numpy.integer, numpy.floating, numpy.str_)):
            return self._dump(thing.item())
        if cls is list:
            return [self._dump(item) for item in thing]
        if cls in _CONTAINERS.values():
            items = self._dump(list(thing))
            return {cls.__name__: items if cls is tuple else sorted(items, key=plankey.encode)}
        if cls is dict:
            return {"dict": [self._dump(list(pair)) for pair in thing.items()]}
        if isinstance(thing, types.CacheStatistics) or thing is self._stats():
            describe = Describer(vouched=True).value
            if thing is not self._stats() and describe(thing) != describe(self._stats()):
                raise Unstorable("its cache statistics are not those that the planner was given")
            return {"live": "stats"}
        name = class_name(cls)
        if not _is_data(cls) or self._class(name) is not cls:
            raise Unstorable(f"it holds a {name}, which is not plain data")
        if isinstance(thing, enum.Enum):
            return {"type": name, "value": self._dump(thing.value)}
        fields = thing._asdict() if issubclass(cls, tuple) else attributes(thing)
        return {"type": name, "fields": self.dump_fields(fields)}

    def _load(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self._load(item) for item in stored]
        if type(stored) is not dict:
            return stored
        if "type" not in stored:
            [(kind, items)] = stored.items()
            if kind != "live":
                return (dict if kind == "dict" else _CONTAINERS[kind])(self._load(items))
            if self._stats() is None:
                raise Unstorable("it needs cache statistics that the planner was not given")
            return self._stats()
        cls = self._class(stored["type"])
        if cls is None:
            raise Unstorable(f"it names {stored['type']!r}, which the planner's inputs do not use")
        if issubclass(cls, enum.Enum):
            return cls(self._load(stored["value"]))
        fields = self.load_fields(stored["fields"])
        if issubclass(cls, tuple):
            return tuple.__new__(cls, [fields[name] for name in cls._fields])
        thing = object.__new__(cls)
        for name, item in fields.items():
            object.__setattr__(thing, name, item)  # The class may be frozen.
        return thing

    def _stats(self) -> Any:
        return getattr(getattr(self._source, "cache_params", None), "stats", None)

    def _class(self, name: str) -> Any:
        return _torchrecs_classes().get(name) or self._live_classes.get(name)

    @functools.cached_property
    def _live_classes(self) -> dict[str, Any]:
        found, seen = {}, set()
        pending = [
            getattr(self._source, f.name, None) for f in dataclasses.fields(types.ParameterSharding)
        ]
        while pending:
            thing = pending.pop()
            if id(thing) in seen:
                continue
            seen.add(id(thing))
            if _is_data(type(thing)):
                found[class_name(type(thing))] = type(thing)
            if isinstance(thing, (list, tuple, set, frozenset)):
                pending += thing
            elif isinstance(thing, dict):
                pending += [*thing, *thing.values()]
            elif dataclasses.is_dataclass(thing):
                pending += attributes(thing).values()
        return found
