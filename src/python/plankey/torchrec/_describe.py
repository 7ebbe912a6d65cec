"""Turns the objects that steer TorchRec's planner into values that JSON can hold.

Every attribute counts, unless `STATE` names it. So a field that a later TorchRec adds either
changes the description or raises `Unidentified`.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import sys
from collections.abc import Container, Mapping
from typing import Any

import numpy
import torch
from torchrec.distributed.planner import enumerators, proposers, types
from torchrec.distributed.types import CacheStatistics

import plankey
from plankey._rules import class_name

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

_SCALARS = frozenset({type(None), bool, float, str})
_MAX_DEPTH = 12

_ESTIMATED = (CacheStatistics, types.GeneralizedCommsBandwidth)

# A dataclass that is one of these is more than its fields: its methods decide the plan.
_BEHAVIOURS = (
    *_ESTIMATED,
    types.Partitioner,
    types.PerfModel,
    types.PlanLoader,
    types.Proposer,
    types.ShardEstimator,
)


class Unidentified(plankey.InvalidError):
    """Names a part whose effect on the plan cannot be told from its data."""

    def __init__(self, what: str, place: str = "") -> None:
        super().__init__(what, place)
        self.what = what
        self.place = place
        self.path = place.lstrip(".")

    def within(self, step: str) -> Unidentified:
        return Unidentified(self.what, step + self.place)

    @property
    def cause(self) -> str:
        return f"{self.path}: cannot identify {self.what}"

    def __str__(self) -> str:
        remedy = "use an object with a __plankey__ method, or vouch for it with salt="
        return f"{self.cause}; {remedy}"


def is_named_truly(cls: Any) -> bool:
    """Whether its name leads to it, and not to another class that it imitates."""
    return getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls


def is_torchrecs(cls: type) -> bool:
    return cls.__module__.startswith(("torchrec.", "fbgemm_gpu.")) and is_named_truly(cls)


def attributes(thing: Any) -> dict[str, Any]:
    """What an instance holds, in its dictionary or in slots."""
    found = dict(getattr(thing, "__dict__", ()))
    for cls in type(thing).__mro__:
        slots = vars(cls).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__") and hasattr(thing, name):
                found[name] = getattr(thing, name)
    return found


def inherited(thing: Any) -> dict[str, Any]:
    """The attributes that the constructors of TorchRec's own base classes set."""
    names: set[str] = set()
    for base in filter(is_torchrecs, type(thing).__mro__):
        constructor = inspect.unwrap(vars(base).get("__init__", object.__init__))
        names.update(constructor.__code__.co_names if inspect.isfunction(constructor) else ())
    return {name: item for name, item in attributes(thing).items() if name in names}


def _state_of(cls: type) -> set[str]:
    return {name for base in cls.__mro__ for name in STATE.get(base, ())}


def _has_hook(thing: Any) -> bool:
    return getattr(type(thing), "__plankey__", None) is not None


class Describer:
    """Describes values for one key.

    vouched: the user's salt stands for whatever cannot be identified.
    shown: a search space shows the effect of cache statistics and of comms bandwidths.
    exact: for a key without a search space. NumPy's narrow numbers keep their type, since
        estimates computed from them round differently.
    """

    def __init__(self, *, vouched: bool = False, shown: bool = False, exact: bool = False) -> None:
        self.vouched = vouched
        self._shown = shown
        self._exact = exact
        self._depth = 0
        self._default_constraint: dict[str, Any] | None = None
        self.table_names: Container[str] = ()
        self._shared: dict[str, tuple[Any, Any]] = {}

    def value(self, thing: Any) -> Any:
        cls = type(thing)
        if cls in _SCALARS or (cls is int and -(2**63) <= thing < 2**63):
            return thing
        if self._depth >= _MAX_DEPTH:
            raise Unidentified(f"a {class_name(cls)} that contains itself or is nested too deeply")
        self._depth += 1
        try:
            return self._compound(thing, cls)
        finally:
            self._depth -= 1

    def part(self, thing: Any, place: str) -> Any:
        """Something that the planner calls, so that data alone does not identify it."""
        try:
            return self._object(thing)
        except Unidentified as error:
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
            except Unidentified as error:
                raise error.within(f"{place}.{short}") from None
        return described

    def constraints(self, constraints: Mapping[str, Any] | None) -> dict[str, Any]:
        """Those of the model's tables, without what is as good as no constraint."""
        if self._default_constraint is None:
            self._default_constraint = self.fields(vars(types.ParameterConstraints()))
        default = self._default_constraint
        described = {}
        for table, constraint in (constraints or {}).items():
            if table not in self.table_names or constraint is None:
                continue
            place = f"constraints[{table!r}]"
            if self._exact and type(constraint) is not types.ParameterConstraints:
                raise Unidentified(class_name(type(constraint)), place)
            found = attributes(constraint)
            for name in ("sharding_types", "compute_kernels"):
                if isinstance(found.get(name), (set, frozenset)):
                    found[name] = sorted(found[name])
            fields = self.fields(found, place)
            fields = {k: v for k, v in fields.items() if k not in default or v != default[k]}
            if fields:
                described[table] = fields
        return described

    def topology(self, topology: Any) -> dict[str, Any]:
        """In the source form of a context."""
        return {
            "world_size": int(topology.world_size),
            "local_world_size": int(topology.local_world_size),
            "intra_group_size": int(topology.intra_group_size),
            "compute_device": topology.compute_device,
            "devices": memory_of(topology),
            "params": self._topology_params(topology),
        }

    def share(self, kind: str, original: Any) -> Any:
        """Describes the planner's "topology" or "constraints", which other parts then refer to.

        A second copy would escape the context's rules, and make a few bytes of memory count.
        """
        self._shared[kind] = original, getattr(self, kind)(original)
        return self._shared[kind][1]

    def _unless_shared(self, kind: str, thing: Any) -> Any:
        shared = self._shared.get(kind)
        if shared and thing is shared[0]:
            return "the planner's"
        described = getattr(self, kind)(thing)
        return "the planner's" if shared and described == shared[1] else described

    def _topology_params(self, topology: Any) -> dict[str, Any]:
        shown = (
            *("_world_size", "_local_world_size", "_intra_group_size", "_pod_size"),
            *("_compute_device", "_devices", "_custom_topology_data", "_comms_bandwidths"),
            "_created_by_factory",
        )
        params = self.fields(vars(topology), "topology", skip=shown)
        comms = topology.comms_bandwidths
        if type(comms) is types.BasicCommsBandwidths:
            params |= self.fields(vars(comms), "topology", skip=("name",))
        else:
            params["comms_bandwidths"] = self.part(comms, "topology.comms_bandwidths")
        if type(topology) is not types.Topology:
            if self._exact:
                raise Unidentified(f"the subclass {class_name(type(topology))}", "topology")
            params["$type"] = class_name(type(topology))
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
            return {"$enum": f"{class_name(cls)}.{thing.name or thing.value}"}
        if isinstance(thing, (numpy.generic, numpy.ndarray)):
            plain = self.value(thing.tolist())
            narrow = thing.dtype.kind == "u" or (thing.dtype.kind in "if" and thing.itemsize != 8)
            return {"$type": thing.dtype.name, "value": plain} if narrow and self._exact else plain
        if isinstance(thing, types.Topology):
            return self._unless_shared("topology", thing)
        if _has_hook(thing):
            return self._object(thing)
        if isinstance(thing, dict):
            pairs = self._items(list(thing.items()))
            if all(type(key) is str and key[:1] != "$" for key in thing):
                return dict(pairs)
            return {"$type": "dict", "items": sorted(pairs, key=plankey.encode)}
        if cls is set or cls is frozenset:
            return {"$type": "set", "items": sorted(self._items(thing), key=plankey.encode)}
        if cls is int or cls is bytes:
            return {"$type": cls.__name__, "key": plankey.key(thing).hex()}
        if cls is torch.dtype or cls is torch.device:
            return {"$type": class_name(cls), "name": str(thing)}
        if isinstance(thing, torch.Tensor):
            data = thing.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
            key = plankey.key([str(thing.dtype), list(thing.shape), data])
            return {"$type": "torch.Tensor", "key": key.hex()}
        if isinstance(thing, tuple) and hasattr(cls, "_fields"):
            return {"$type": class_name(cls), **self.fields(thing._asdict())}  # type: ignore[attr-defined]
        if dataclasses.is_dataclass(cls) and not (
            callable(thing) or isinstance(thing, _BEHAVIOURS)
        ):
            return {"$type": class_name(cls), **self.fields(attributes(thing))}
        return self._object(thing)

    def _items(self, things: Any) -> list[Any]:
        described = []
        for index, item in enumerate(things):
            try:
                described.append(self.value(item))
            except Unidentified as error:
                raise error.within(f"[{index}]") from None
        return described

    def _object(self, thing: Any) -> dict[str, Any]:
        cls = type(thing)
        if is_torchrecs(cls):
            found = _class_settings(thing) | attributes(thing)
            return {"$type": class_name(cls), **self.fields(found, skip=_state_of(cls) | _LAZY)}
        identity = self.identity(thing) | self.fields(inherited(thing), skip=_state_of(cls))
        if isinstance(thing, CacheStatistics):
            identity["expected_lookups"] = self.value(thing.expected_lookups)
            identity["cacheability"] = self.value(thing.cacheability)
            rates = [thing.expected_miss_rate(tenths / 10) for tenths in range(1, 10)]
            identity["miss_rates"] = self.value(rates)
        return identity

    def identity(self, thing: Any) -> dict[str, Any]:
        """The name of the user's own object or function, and what its hook gives."""
        named: Any = thing.func if isinstance(thing, functools.partial) else thing
        is_function = hasattr(named, "__qualname__") and hasattr(named, "__module__")
        name = class_name(named if is_function else type(named))
        if _has_hook(thing):
            return {"$type": name, "$key": plankey.key(thing).hex()}
        if not (self.vouched or (self._shown and isinstance(thing, _ESTIMATED))):
            raise Unidentified(name)
        return {"$type": name}


# A hardware configuration computes this on first use, and shows it as `coefficients`.
_LAZY = {"_coefficients"}


def _class_settings(thing: Any) -> dict[str, Any]:
    """A hardware configuration keeps its settings in its class."""
    if not any(base.__name__ == "HardwarePerfConfig" for base in type(thing).__mro__):
        return {}
    found = {name: getattr(thing, name) for name in dir(thing) if not name.startswith("__")}
    return {name: item for name, item in found.items() if not callable(item)}


def memory_of(topology: Any) -> list[dict[str, int]]:
    """Each device's memory. An unknown tier is kept, so that the context refuses it."""
    return [
        {"ssd": 0, **{tier: int(size) for tier, size in vars(device.storage).items()}}
        for device in topology.devices
    ]
