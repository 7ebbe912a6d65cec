"""Turns the objects that steer TorchRec's planner into values that JSON can hold.

Every attribute counts, unless `STATE` names it. What is not TorchRec's own goes in by its name and
is noted in `Describer.needs_code`, since only its code can identify it.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from types import FunctionType, MappingProxyType
from typing import Any

import numpy
import torch
from torchrec.distributed.planner import enumerators, proposers, types
from torchrec.distributed.types import CacheStatistics, ShardingPlanner

import plankey
from plankey._forms._hooks import has_hook
from plankey._rules import attributes, class_name, is_named_truly

from ._audit import MODULES

# What earlier calls leave behind, as opposed to settings.
STATE: dict[type, tuple[str, ...]] = {
    proposers.GreedyProposer: (
        "_sharding_options_by_fqn",
        "_current_proposal",
        "_best_perf_rating",
        "_num_inferior_perf",
    ),
    proposers.UniformProposer: ("_grouped_sharding_options", "_proposal_index"),
    proposers.GridSearchProposer: ("_sharding_options_by_fqn", "_proposal_index", "_proposals"),
    proposers.DynamicProgrammingProposer: (
        "_inited",
        "_sharding_options_by_fqn",
        "_proposal_list",
        "_current_proposal",
    ),
    proposers.EmbeddingOffloadScaleupProposer: (
        "enumerator",
        "starting_proposal",
        "proposal",
        "search",
        "best_perf_rating",
    ),
    enumerators.EmbeddingEnumerator: (
        "_sharder_map",
        "_sharder_data_map",
        "_last_stored_search_space",
        "_last_stored_module",
        "_last_stored_sharders",
    ),
}

PLANNER_STATE = frozenset({"_stats", "_num_proposals", "_num_plans", "_best_plan", "_search_space"})

RESERVATION_RESULTS = frozenset({"_last_reserved_topology", "_dense_storage", "_kjt_storage"})

_SCALARS = frozenset({type(None), bool, float, str})
_MAX_DEPTH = 12

# The most memory that a context can hold, which stands for any more.
_MAX_BYTES = 2**62 - 1


def _classes(*names: str) -> tuple[type, ...]:
    """Those that this release of TorchRec has."""
    return tuple(getattr(types, name) for name in names if hasattr(types, name))


_ESTIMATED = (CacheStatistics, *_classes("GeneralizedCommsBandwidth"))

# A dataclass that is one of these is more than its fields: its methods decide the plan.
_BEHAVIOURS = _ESTIMATED + _classes(
    "Partitioner", "PerfModel", "PlanLoader", "Proposer", "ShardEstimator"
)

# The packages whose mappings and sequences do nothing but hold their items.
_CONTAINERS = ("builtins", "collections", "array", "omegaconf")


class TooDeep(plankey.InvalidError):
    def __init__(self, what: str, place: str = "") -> None:
        super().__init__(what, place)
        self.what = what
        self.place = place
        self.path = place.lstrip(".")

    def within(self, step: str) -> TooDeep:
        return TooDeep(self.what, step + self.place)

    def __str__(self) -> str:
        return f"{self.path}: a {self.what} contains itself or is nested too deeply"


def is_torchrecs(cls: type) -> bool:
    return cls.__module__.startswith(("torchrec.", "fbgemm_gpu.")) and is_named_truly(cls)


def is_audited(cls: type) -> bool:
    """Whether an audit of TorchRec's code covers the class."""
    return cls.__module__ in MODULES and is_named_truly(cls)


def is_hardware(cls: type) -> bool:
    """Whether it is a hardware configuration, whose members TorchRec finds by listing them."""
    return any(base.__name__ == "HardwarePerfConfig" for base in cls.__mro__)


def reestimates(planner: Any) -> bool:
    """Whether a stock proposer asks for estimates of options that are not in the search space."""
    scales_up = proposers.EmbeddingOffloadScaleupProposer
    return any(isinstance(proposer, scales_up) for proposer in planner._proposers)


def state_of(cls: type) -> frozenset[str]:
    """The attributes that do not count, since only TorchRec's own code fills them as it runs.

    A subclass's constructor may put a setting under one of those names, and then it counts.
    """
    names = {name for base in cls.__mro__ for name in STATE.get(base, ())}
    if types.StorageReservation in cls.__mro__:
        names |= RESERVATION_RESULTS
    elif ShardingPlanner in cls.__mro__:
        names |= PLANNER_STATE
    for base in cls.__mro__ if names else ():
        constructor = inspect.unwrap(vars(base).get("__init__", len))
        if not is_torchrecs(base) and isinstance(constructor, FunctionType):
            names -= set(constructor.__code__.co_names)
    return frozenset(names)


class Describer:
    """Describes values for one key.

    by_name_only: the user's objects count by their names, and are not noted in `needs_code`.
    has_search_space: the key holds a search space, which shows the effect of cache statistics and
        of comms bandwidths.
    exact: for a key without a search space. NumPy's narrow numbers keep their type, since
        estimates computed from them round differently.
    """

    def __init__(
        self, *, by_name_only: bool = False, has_search_space: bool = False, exact: bool = False
    ) -> None:
        self._by_name_only = by_name_only
        self._has_search_space = has_search_space
        self._exact = exact
        self._depth = 0
        self._shared: dict[str, tuple[Any, Any]] = {}
        self.table_names: Iterable[str] = ()
        self.needs_code: list[Any] = []
        """The objects and classes met so far that the description does not identify."""

        self.needs_code_in: dict[str, list[Any]] = {}
        """Those of them that are in the shared "topology" and "constraints"."""

    def value(self, thing: Any) -> Any:
        cls = type(thing)
        if cls in _SCALARS or (cls is int and -(2**63) <= thing < 2**63):
            return thing
        if self._depth >= _MAX_DEPTH:
            raise TooDeep(class_name(cls))
        self._depth += 1
        try:
            return self._compound(thing, cls)
        finally:
            self._depth -= 1

    def component(self, thing: Any, place: str) -> Any:
        """Describes an object that the planner calls, whose data alone does not identify it."""
        try:
            return self._object(thing)
        except TooDeep as error:
            raise error.within(place) from None

    def fields(
        self, found: Mapping[str, Any], place: str = "", skip: Container[str] = ()
    ) -> dict[str, Any]:
        """Attributes by name, without the leading underscore where that stays unambiguous."""
        described = {}
        for name, item in found.items():
            if name in skip:
                continue
            short = name[1:] if name[:1] == "_" and name[1:] not in found else name
            try:
                if name == "_constraints":
                    described[short] = self._unless_shared("constraints", item)
                elif type(item) in _SCALARS:
                    described[short] = item
                else:
                    described[short] = self.value(item)
            except TooDeep as error:
                raise error.within(f"{place}.{short}") from None
        return described

    def constraints(self, constraints: Mapping[str, Any] | None) -> dict[str, Any]:
        """Those of the model's tables, without what is as good as no constraint."""
        if constraints is None:
            return {}
        self._note_container(constraints)
        default = vars(types.ParameterConstraints())
        described_default = self.fields(default)
        described = {}
        for table in self.table_names:
            constraint = constraints.get(table)
            if constraint is None:
                continue
            if type(constraint) is types.ParameterConstraints:
                found = vars(constraint)
            elif isinstance(constraint, Mapping):  # As OmegaConf holds a dataclass.
                self._note_container(constraint)
                found = dict(constraint)
            else:
                self._note(constraint)
                found = attributes(constraint)
            found = {k: v for k, v in found.items() if v is not default.get(k, default)}
            for name in ("sharding_types", "compute_kernels"):
                if isinstance(found.get(name), (set, frozenset)):
                    found[name] = sorted(found[name])
            fields = self.fields(found, f"constraints[{table!r}]")
            fields = {k: v for k, v in fields.items() if v != described_default.get(k, default)}
            if fields:
                described[table] = fields
        return described

    def topology(self, topology: Any) -> dict[str, Any]:
        """In the source form of a context."""
        return {
            "world_size": int(topology.world_size),
            "local_world_size": int(topology.local_world_size),
            "intra_group_size": int(
                getattr(topology, "intra_group_size", topology.local_world_size)
            ),
            "compute_device": topology.compute_device,
            "devices": memory_of(topology),
            "params": self._topology_params(topology),
        }

    def share(self, kind: str, original: Any) -> Any:
        """Describes the planner's "topology" or "constraints", which components then refer to.

        A second copy would not have its memory rounded to steps, so a few bytes would count.
        """
        noted = len(self.needs_code)
        self._shared[kind] = original, getattr(self, kind)(original)
        self.needs_code_in[kind] = self.needs_code[noted:]
        return self._shared[kind][1]

    def shared(self, kind: str) -> Any:
        """What `share` gave."""
        return self._shared[kind][1]

    def _unless_shared(self, kind: str, thing: Any) -> Any:
        shared = self._shared.get(kind)
        if shared and thing is shared[0]:
            return "the planner's"
        described = getattr(self, kind)(thing)
        return "the planner's" if shared and described == shared[1] else described

    def _topology_params(self, topology: Any) -> dict[str, Any]:
        elsewhere = (
            *("_world_size", "_local_world_size", "_intra_group_size", "_pod_size"),
            *("_compute_device", "_devices", "_custom_topology_data", "_comms_bandwidths"),
            "_created_by_factory",
        )
        params = self.fields(vars(topology), "topology", skip=elsewhere)
        comms = getattr(topology, "comms_bandwidths", None)
        if type(comms) in _classes("BasicCommsBandwidths"):
            params |= self.fields(vars(comms), "topology", skip=("name",))
        elif comms is not None:
            params["comms_bandwidths"] = self.component(comms, "topology.comms_bandwidths")
        if type(topology) is not types.Topology:
            self._note(type(topology))
            params["$type"] = class_name(type(topology))
        sizes = {size for device in topology.devices for size in vars(device.storage).values()}
        if unbounded := sorted(float(size) for size in sizes if size > _MAX_BYTES):
            params["unbounded_memory"] = unbounded
        idle = vars(types.Perf(0, 0, 0, 0))
        for rank, device in enumerate(topology.devices):
            found = vars(device)
            if len(found) != 3 or device.rank != rank or vars(device.perf) != idle:
                params[f"device {rank}"] = self.fields(found, "device", skip=("storage",))
        return params

    def _compound(self, thing: Any, cls: type) -> Any:
        if cls is list or cls is tuple or cls is torch.Size:
            return self._items(thing)
        if isinstance(thing, enum.Enum):
            self._note_data(cls)
            return {"$enum": f"{class_name(cls)}.{thing.name or thing.value}"}
        if isinstance(thing, (numpy.generic, numpy.ndarray)):
            plain = self.value(thing.tolist())
            narrow = thing.dtype.kind == "u" or (thing.dtype.kind in "if" and thing.itemsize != 8)
            return {"$type": thing.dtype.name, "value": plain} if narrow and self._exact else plain
        if isinstance(thing, types.Topology):
            return self._unless_shared("topology", thing)
        if has_hook(cls):
            return self._object(thing)
        # The first check of a class against Mapping or Sequence asks all their subclasses.
        has_items = hasattr(cls, "__getitem__")
        if cls is dict or (has_items and isinstance(thing, Mapping)):
            self._note_container(thing)
            pairs = self._items(list(thing.items()))
            if all(type(key) is str and key[:1] != "$" for key in thing):
                return dict(pairs)
            return {"$type": "dict", "items": sorted(pairs, key=plankey.encode)}
        if cls is set or cls is frozenset:
            return {"$type": "set", "items": sorted(self._items(thing), key=plankey.encode)}
        if cls is int or cls is bytes:
            return {"$type": cls.__name__, "key": plankey.key(thing).hex()}
        if cls is torch.device and thing.index:  # Each rank holds its own.
            thing = torch.device(thing.type, 0)
        if cls is torch.dtype or cls is torch.device:
            return {"$type": class_name(cls), "name": str(thing)}
        if isinstance(thing, torch.Tensor):
            data = thing.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
            key = plankey.key([str(thing.dtype), list(thing.shape), data])
            return {"$type": "torch.Tensor", "key": key.hex()}
        if isinstance(thing, tuple) and hasattr(cls, "_fields"):
            self._note_data(cls)
            return {"$type": class_name(cls), **self.fields(thing._asdict())}  # type: ignore[attr-defined]
        if has_items and isinstance(thing, Sequence) and not isinstance(thing, str):
            self._note_container(thing)
            return self._items(thing)
        is_data = is_torchrecs(cls) or not self._exact
        if (
            is_data
            and dataclasses.is_dataclass(cls)
            and not (callable(thing) or isinstance(thing, _BEHAVIOURS))
        ):
            self._note_data(cls)
            return {"$type": class_name(cls), **self.fields(attributes(thing))}
        return self._object(thing)

    def _note(self, thing: Any) -> None:
        if not self._by_name_only:
            self.needs_code.append(thing)

    def _note_data(self, cls: type) -> None:
        if not is_torchrecs(cls):
            self._note(cls)

    def _note_container(self, thing: Any) -> None:
        cls = type(thing)
        is_known = cls.__module__.partition(".")[0] in _CONTAINERS and is_named_truly(cls)
        if (not is_known and cls is not MappingProxyType) or cls is defaultdict:
            self._note(thing)

    def _items(self, things: Any) -> list[Any]:
        if _SCALARS.issuperset(map(type, things)):
            return list(things)
        described = []
        for index, item in enumerate(things):
            try:
                described.append(self.value(item))
            except TooDeep as error:
                raise error.within(f"[{index}]") from None
        return described

    def _object(self, thing: Any) -> dict[str, Any]:
        cls = type(thing)
        if is_audited(cls):
            found = _class_settings(thing) | attributes(thing)
            # A hardware configuration fills this in on first use, and shows it as `coefficients`.
            found.pop("_coefficients", None)
            return {"$type": class_name(cls), **self.fields(found, skip=state_of(cls))}
        named: Any = thing.func if isinstance(thing, functools.partial) else thing
        name = getattr(named, "__qualname__", None)
        described: dict[str, Any] = {"$type": name if type(name) is str else cls.__qualname__}
        if self._has_search_space and isinstance(thing, _ESTIMATED):
            described["$type"] = class_name(cls)
        else:
            self._note(thing)
        if isinstance(thing, CacheStatistics) and not self._exact:
            described["expected_lookups"] = self.value(thing.expected_lookups)
            described["cacheability"] = self.value(thing.cacheability)
            rates = [thing.expected_miss_rate(tenths / 10) for tenths in range(1, 10)]
            described["miss_rates"] = self.value(rates)
        return described


def _class_settings(thing: Any) -> dict[str, Any]:
    """A hardware configuration keeps its settings in its class."""
    if not is_hardware(type(thing)):
        return {}
    found = {name: getattr(thing, name) for name in dir(thing) if not name.startswith("__")}
    return {name: item for name, item in found.items() if not callable(item)}


def memory_of(topology: Any) -> list[dict[str, int]]:
    """Each device's memory. An unknown tier is kept, so that the context refuses it."""
    return [
        {"ssd": 0, **{tier: _bytes(size) for tier, size in vars(device.storage).items()}}
        for device in topology.devices
    ]


def _bytes(size: Any) -> int:
    return _MAX_BYTES if size > _MAX_BYTES else int(size)
