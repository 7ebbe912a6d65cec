"""Identifies the code that no audit covers: the user's components, and a TorchRec that differs.

A planner's components are the objects that it is built from or given. They are of two kinds:

- *Estimating* ones make the search space: the enumerator, estimators, sharders and constraints. A
  context holds the search space, so only a request needs their code.
- *Searching* ones choose from it: proposers, the partitioner and the cost model. Nothing in a key
  reflects what they do, so both keys need their code, and whatever it can read.
"""

from __future__ import annotations

import functools
import io
from collections.abc import Collection, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy
import torch
from torch import nn
from torchrec.distributed.planner import enumerators, planners, types
from torchrec.distributed.types import ModuleSharder, ShardingPlanner
from torchrec.modules.embedding_configs import BaseEmbeddingConfig

from plankey._code import Identity, IdentityBuilder, is_from_module, next_attributes
from plankey._rules import attributes

from . import _audit
from ._describe import (
    RESERVATION_RESULTS,
    is_audited,
    is_hardware,
    reestimates,
    state_of,
)
from ._model import INITIALISER, Model, is_data
from ._parts import methods_of

READS_MEMORY = "(the devices' memory)"
"""An entry that an identity has if its code can see more of that memory than a key holds."""

# Modules that count by name in any TorchRec: they log, or hold a finished plan.
_HARMLESS = frozenset(
    {f"torchrec.distributed.{name}" for name in ("logger", "logging_handlers", "logging_utils")}
    | {"torchrec.distributed.planner.stats", "torch.distributed.remote_device"}
    | {f"torch.distributed._shard.{name}" for name in ("metadata", "sharding_spec.api")}
)
_HARMLESS_CALLS = ("torch._utils_internal.justknobs_check", "torch._C._log_api_usage_once")

# TorchRec's own uses of the process's state: a time-out, which a call checks, and the
# scale-up proposer's generator, which has a constant seed.
_HARMLESS_IN = {
    "__init__": ("torch._C.Generator",),
    "uniform": ("torch._VariableFunctionsClass.rand",),
    "plan": ("time.time", "time.perf_counter"),
}

# Audited, but they read the process group or a registry when they are called.
_STATEFUL = ("construct_module_sharding_plan", "EmbeddingPerfEstimatorFactory")

# What audited code reads of sharders and of the modules that they shard.
_INTERFACE = (
    *("module_type", "shardable_parameters", "sharding_types", "compute_kernels", "storage_usage"),
    *("fused_params", "qcomm_codecs_registry", "forward_precision", "quantized_dtype"),
    *("is_weighted", "embedding_bag_configs", "embedding_configs", "tables", "towers"),
    *(
        "table_to_number_buckets",
        "named_children",
        "named_modules",
        "modules",
        "_feature_processor",
    ),
)

# Code that runs before or after planning. But a component may call a module outside the model.
_RUNTIME = ("forward", "__call__", "shard", "collective_plan")
_CALLED = "a call of a module"

# Through these attributes a searching component gets at an estimating one. TorchRec's planner
# itself names the rest of the second set, so that counts only in the user's code.
_ESTIMATES = frozenset(
    {"populate_estimates", "_estimators", "sharder_map", "_sharder_data_map", "fused_params"}
)
_USER_ESTIMATES = _ESTIMATES | {
    *("enumerate", "_enumerator", "_constraints", "_batch_size", "_sharder_map", "stats"),
    *("last_stored_search_space", "comms_bandwidths", "intra_host_bw", "inter_host_bw"),
}

# Code that names one of these can get at a device's memory, which a key otherwise holds in steps.
_MEMORY = RESERVATION_RESULTS | {
    *("devices", "_devices", "_custom_topology_data", "last_reserved_topology"),
    *("get_budget", "get_hbm_available"),
}

# Code that names one of these can get at any parameter of a module.
_ALL_PARAMETERS = ("parameters", "named_parameters", "get_parameter", "_parameters", "state_dict")

# The methods that a library may call on any object that it is given, as `dict` calls `keys`.
_PROTOCOLS = frozenset({*dir(dict), *dir(list), *dir(io.StringIO), *dir(numpy.ndarray)})
_PROTOCOLS |= {name for name, item in vars(numpy).items() if isinstance(item, numpy.ufunc)}
_PROTOCOLS -= {"dump", "dumps"}

# What can be read of a tensor without its elements, and the usual ways to read those.
_TENSOR_FACTS = frozenset(
    {"shape", "size", "dtype", "dim", "ndim", "numel", "nelement", "element_size", "itemsize"}
    | {"nbytes", "device", "is_meta", "requires_grad"}
)
_TENSOR_VALUES = frozenset(
    {"item", "tolist", "numpy", "data", "detach", "sum", "mean", "std", "var", "norm", "abs"}
    | {"max", "min", "any", "all", "nonzero", "count_nonzero"}
)


def _is_torchrec(cls: type) -> bool:
    return cls.__module__.startswith(("torchrec.", "fbgemm_gpu."))


def _is_users(function: FunctionType) -> bool:
    """Whether it is neither from TorchRec's planner nor a method that a dataclass generated."""
    is_generated = function.__code__.co_filename == "<string>" and function.__name__[:2] == "__"
    return not (is_generated or is_from_module(function, _audit.MODULES))


def _added_members(cls: type) -> set[str]:
    """The names that the user's own classes define, of `cls` and its bases."""
    added = [base for base in cls.__mro__ if not is_audited(base)]
    return {name for base in added for name in vars(base) if not name.startswith("__")}


def identify(thing: Any) -> Identity:
    """The identity of `thing`, in which TorchRec's own code counts by name only."""
    builder = IdentityBuilder(_HARMLESS | _audit.MODULES)
    builder.add("options", thing)
    return builder.finish()


class Components:
    """The planner, model and sharders of one call. Each method identifies a share of them.

    parts: what the search reads of the planner. function: TorchRec's bare `plan`.
    """

    def __init__(
        self,
        planner: Any,
        parts: Any,
        root: nn.Module,
        sharders: Sequence[Any],
        function: FunctionType,
        audited: bool,
    ) -> None:
        self.planner = planner
        self.parts = parts
        self.function = function
        self.sharders = sharders
        self.audited = audited
        self._root = root

    @functools.cached_property
    def model(self) -> Model:
        return Model(self._root)

    def estimating(self, tables: Mapping[str, Any]) -> Identity:
        """The enumerator, the sharders and the constraints, with all plain data of the model."""
        builder = _ComponentBuilder(self)
        self._add_estimating(builder)
        builder.add_what_code_asks_for(tables)
        if builder.reads(("devices", "_devices")):
            builder.entries[READS_MEMORY] = "read"
        return builder.finish()

    def enumerator(self) -> Identity:
        """The enumerator, and the attributes of the model that it names."""
        builder = _ComponentBuilder(self)
        builder.add_enumerator()
        if not self.audited or not is_audited(type(self.parts._enumerator)):
            self.model.add_others_when_named(builder, [])
        return builder.finish()

    def searching(
        self, roots: Mapping[str, Any], modules: Collection[nn.Module], tables: Mapping[str, Any]
    ) -> Identity | None:
        """The searching components in `roots`, and what they can read through an option.

        None if they may get at an estimating component too, so that only `everything` will do.
        """
        builder = _ComponentBuilder(self)
        builder.keep_out(self.parts._enumerator, self.planner, *self.sharders)
        builder.add_search(roots)
        if not self.audited:
            self.model.add_others_when_named(builder, modules)
        # Each proposer is given the enumerator, and may read whatever was put on that.
        enumerator = self.parts._enumerator
        for name, item in attributes(enumerator).items():
            if name not in _USER_ESTIMATES | state_of(type(enumerator)):
                builder.when_named(name, functools.partial(builder.add, f"enumerator.{name}", item))
        self.model.add(builder, modules, optimizers=False)
        builder.add_what_code_asks_for(tables)
        if (
            builder.reached_outside
            or builder.reads(_USER_ESTIMATES | _added_members(type(enumerator)), by_user=True)
            or builder.reads(_ESTIMATES)
            or (builder.reached_scale_up and not reestimates(self.parts))
        ):
            return None
        self._note_memory(builder, roots)
        return builder.finish()

    def everything(self, roots: Mapping[str, Any], tables: Mapping[str, Any]) -> Identity:
        """All components and all of the model."""
        builder = _ComponentBuilder(self)
        self._add_estimating(builder)
        builder.add_search(roots)
        builder.add_what_code_asks_for(tables)
        self._note_memory(builder, roots)
        return builder.finish()

    def _note_memory(self, builder: _ComponentBuilder, roots: Mapping[str, Any]) -> None:
        """A key holds memory in steps, and a stored plan is only checked to fit. That is too little
        for the user's code, which may keep a margin or tell models of GPU apart by their memory."""
        # A partitioner's methods are handed devices, and so need not ask a topology for them.
        if "partitioner" in roots:
            reads_storage = builder.reads(["storage"], by_user=True)
        else:  # A patch may have replaced one of those methods.
            reads_storage = not self.audited and builder.is_named_outside_torchrec(["storage"])
        if reads_storage or builder.reads(_MEMORY, by_user=True):
            builder.entries[READS_MEMORY] = "read"

    def _add_estimating(self, builder: _ComponentBuilder) -> None:
        builder.add_enumerator()
        for sharder in self.sharders:
            builder.add(type(sharder).__qualname__.rpartition(".")[2] + "()", sharder)
        builder.treat_as_named(_INTERFACE, "the enumerator")
        builder.has_whole_model = True
        self.model.add(builder, [self._root], optimizers=True)


class _ComponentBuilder(IdentityBuilder):
    def __init__(self, components: Components) -> None:
        super().__init__(_HARMLESS | _audit.MODULES if components.audited else _HARMLESS)
        self._components = components
        self._planner = components.planner
        self._parts = components.parts
        self._around = {
            name: item
            for name, item in vars(planners).items()
            if not components.audited and _audit.AROUND.fullmatch(name)
        }
        self._around_ids = set(map(id, self._around.values()))
        self._model = components.model
        self._outside: set[int] = set()
        self.has_whole_model = False
        """Whether all of the model has been added, and not only the sharded modules."""

        self.reached_outside = False
        """Whether the code holds something that `keep_out` excludes, or more of the model."""

        self.reached_scale_up = False
        """Whether the code can use the scale-up proposer, which asks for more estimates."""

    def keep_out(self, *things: Any) -> None:
        self._outside.update(map(id, things))

    def add_search(self, roots: Mapping[str, Any]) -> None:
        """Adds `roots`, and of a TorchRec that nobody has audited all else that searches."""
        for place, thing in roots.items():
            self.add(place, thing)
        if self._components.audited:
            return
        for name, method in methods_of(self._components.function).items():
            self.add(f"planner.{name}", method)
        for name in ("_proposers", "_partitioner", "_perf_model"):
            self.add(f"planner.{name}", getattr(self._parts, name))
        self.add("planner._topology", self._parts._topology)
        self._add_options()

    def add_enumerator(self) -> None:
        self.treat_as_named(["enumerate", "populate_estimates"], "plan")
        self.add("constraints", self._parts._constraints)
        self.add("enumerator", self._parts._enumerator)
        self._add_options()

    def _add_options(self) -> None:
        """Adds the classes that code gets as arguments, since nothing else leads to them."""
        if not self._components.audited:
            passed = types.ShardingOption, types.Shard, types.DeviceHardware, types.Topology
            for cls in (*passed, types.Storage, types.Perf):
                self.class_text(cls, "planner")

    def reads(self, names: Collection[str], *, by_user: bool = False) -> bool:
        """Whether any code names one of these attributes.

        by_user: leave out the code of TorchRec's planner.
        """
        return any(
            not (scan.attributes.isdisjoint(names) and scan.strings.isdisjoint(names))
            for function, scan in self.followed
            if not by_user or _is_users(function)
        )

    def add_what_code_asks_for(self, tables: Mapping[str, Any]) -> None:
        """Follows all that was added, and adds the inputs that count only for code that reads them.

        Each of those may lead to more code, which may read another.
        """
        planner, count = self._planner, -1
        earlier_plan = getattr(planner, "_best_plan", None)
        added: set[str] = set()

        def add(place: str, thing: Any) -> None:
            if place not in added:
                added.add(place)
                self.add(place, thing)

        self.follow_all()
        while count != len(self.followed):
            count = len(self.followed)
            for name in ("_storage_reservation", "_callbacks"):
                if self.reads([name], by_user=True):
                    add(f"planner.{name}", getattr(planner, name))
            for name, item in self._around.items():
                if any(name in f.__code__.co_names for f, _ in self.followed if _is_users(f)):
                    self._around_ids.discard(id(item))
                    add(f"planners.{name}", item)
            if earlier_plan and self.reads(["_best_plan", "get_selected_options"], by_user=True):
                add("the plan of an earlier call", list(earlier_plan))
            if self.is_named_outside_torchrec(_ALL_PARAMETERS):
                self.treat_as_named(["_parameters"], "the model")
            if self.is_named_outside_torchrec(["state_dict"]):
                self.treat_as_named(["_buffers", "get_extra_state"], "the model")
            if self._may_read_weights():
                add("weights", [tensor.detach() for tensor in tables.values()])
            self.follow_all()

    def is_named_outside_torchrec(self, names: Collection[str]) -> bool:
        """As `reads`, but without TorchRec, whose sharders list tensors only for their shapes."""
        return any(
            not scan.attributes.isdisjoint(names)
            for function, scan in self.followed
            if not str(function.__globals__.get("__name__")).startswith("torchrec.")
        )

    def _may_read_weights(self) -> bool:
        """Weights differ from run to run, so they count only for code that seems to read them."""

        def takes(name: str) -> bool:
            return any(
                not next_attributes(function.__code__, name) <= _TENSOR_FACTS
                for function, scan in self.followed
                if name in scan.attributes and _is_users(function)
            )

        # Many things are called `weight`, so that name alone is not enough.
        has_weights = takes("weight") or self.is_named_outside_torchrec(_ALL_PARAMETERS)
        is_summed = has_weights and self.reads(_TENSOR_VALUES, by_user=True)
        return is_summed or takes("tensor") or takes("_tensor")

    def stand_in(self, thing: Any) -> str | None:
        if id(thing) in self._outside:
            self.reached_outside = True
            return "outside"
        if id(thing) in self._around_ids:
            return "not part of the search"
        if thing is self._parts._topology and type(thing) is types.Topology:
            # The context holds it, with its memory in steps.
            comms = getattr(thing, "_comms_bandwidths", None)
            return "topology" if comms is None else f"topology({self.text(comms, 'bandwidths')})"
        place = self._model.places.get(id(thing))
        self.reached_outside |= place is not None and not self.has_whole_model
        if place is not None and isinstance(thing, torch.Tensor) and is_data(thing):
            return f"{place} {self.text(thing.detach(), place)}"
        return place

    def state(self, thing: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        skipped = state_of(type(thing))
        if thing is self._planner:
            skipped |= {"_enumerator", "_storage_reservation", "_constraints", "_callbacks"}
        elif is_hardware(type(thing)):
            self.treat_as_named(dir(type(thing)), "the estimator")  # Those of its mixins too.
        elif isinstance(thing, BaseEmbeddingConfig):
            skipped = frozenset({INITIALISER})
        elif isinstance(thing, nn.Module):
            self.treat_as_named([_CALLED], type(thing).__qualname__)
        elif isinstance(thing, enumerators.EmbeddingEnumerator):
            # Otherwise a miss would report a new batch size twice.
            is_same = attributes.get("_batch_size") is self._parts._batch_size
            skipped = skipped | {"_batch_size"} if is_same else skipped
        return {name: item for name, item in attributes.items() if name not in skipped}

    def is_only_tested_for(self, cls: type) -> bool:
        return _is_torchrec(cls) and issubclass(cls, (nn.Module, torch.Tensor, ModuleSharder))

    def only_named_members(self, cls: type) -> bool:
        if issubclass(cls, nn.Module):
            return _is_torchrec(cls) or cls in self._model_classes
        if issubclass(cls, (ModuleSharder, ShardingPlanner)):
            return True
        if self._components.audited and any(
            base.__module__ in _audit.MODULES for base in cls.__mro__
        ):
            return False  # Audited code is not read, so it may call any method.
        return _is_torchrec(cls) and not is_hardware(cls)

    @functools.cached_property
    def _model_classes(self) -> set[type]:
        return {base for cls in self._model.classes for base in cls.__mro__}

    def name_leading_to(self, cls: type, name: str) -> tuple[str, bool]:
        if name in _RUNTIME and issubclass(cls, (nn.Module, ModuleSharder, ShardingPlanner)):
            return _CALLED if issubclass(cls, nn.Module) else "nothing that plans", False
        is_planners = cls.__module__ in _audit.MODULES and not issubclass(cls, ShardingPlanner)
        return name, is_planners or not _is_torchrec(cls)

    def is_called_from_outside(self, cls: type, name: str) -> bool:
        return name in _audit.AUDIT.names or name in _PROTOCOLS

    def is_harmless(self, function: FunctionType, what: str) -> bool:
        if what in _HARMLESS_CALLS:
            return True
        # TorchRec computes names only on hardware configurations, all of whose members count.
        is_lookup = what in ("builtins.getattr", "builtins.type")
        is_listed = is_lookup or what in _HARMLESS_IN.get(function.__code__.co_name, ())
        return is_listed and is_from_module(function, _audit.MODULES)

    def library(self, name: str, place: str, *, is_pure: bool | None = None) -> str:
        self.reached_scale_up |= name.endswith(".EmbeddingOffloadScaleupProposer")
        return super().library(name, place, is_pure=False if name.endswith(_STATEFUL) else is_pure)
