"""Identifies the code that no audit covers: the user's components, and a TorchRec that differs.

A planner's components are the objects that it is built from or given. They are of two kinds:

- *Estimating* ones make the search space: the enumerator, estimators, sharders and constraints. A
  context holds the search space, so only a request needs their code.
- *Searching* ones choose from it: proposers, the partitioner and the cost model. Nothing in a key
  reflects what they do, so both keys need their code, and whatever it can read.
"""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import nn
from torchrec.distributed.planner import enumerators, planners, types
from torchrec.distributed.types import ModuleSharder, ShardingPlanner
from torchrec.modules.embedding_configs import BaseEmbeddingConfig

from plankey._code import Identity, IdentityBuilder
from plankey._rules import attributes

from . import _audit
from ._describe import (
    RESERVATION_RESULTS,
    is_audited,
    is_hardware,
    reestimates,
    state_of,
)
from ._model import INITIALISER, Model, without_index
from ._parts import methods_of

READS_MEMORY = "(the devices' memory)"
"""An entry that an identity has if its code can see more of that memory than a key holds."""

# Modules that count by name in any TorchRec: they log, or hold a finished plan.
_HARMLESS = frozenset(
    {f"torchrec.distributed.{name}" for name in ("logger", "logging_handlers", "logging_utils")}
    | {"torchrec.distributed.planner.stats", "torch.distributed.remote_device"}
    | {f"torch.distributed._shard.{name}" for name in ("metadata", "sharding_spec.api")}
)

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
_CALLED_PLACES = ("partitioner", "perf_model", "plan_loader")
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

COMPONENTS = frozenset(
    {types.Proposer, types.Partitioner, types.PerfModel, types.ShardEstimator, types.Enumerator}
)
"""TorchRec only calls the methods of these."""


class _UsesTorchRec:
    """Contains TorchRec's modules, and those of any other package that are built on it.

    Their code is read as the user's is, since which of a job's inputs count depends on it.
    """

    def __contains__(self, module: object) -> bool:
        name = str(module)
        return name.startswith(_OWN) or (name in sys.modules and _uses_torchrec(name))


_OWN = ("torchrec", "fbgemm_gpu")


@functools.cache
def _uses_torchrec(name: str) -> bool:
    held = [] if name.startswith(("plankey", "torch.")) else list(vars(sys.modules[name]).values())
    homes = [item.__module__ for item in held if issubclass(type(item), (type, FunctionType))]
    homes += [item.__name__ for item in held if type(item) is type(sys)]
    return any(str(home).startswith("torchrec") for home in homes)


class Code(NamedTuple):
    identity: Identity
    again: Callable[[], Identity]
    """Identifies the same things as they are now, to tell what a run has changed."""


def _is_torchrec(cls: type) -> bool:
    return cls.__module__.startswith(("torchrec.", "fbgemm_gpu."))


def _is_planners(function: FunctionType) -> bool:
    space = function.__globals__
    is_from_file = function.__code__.co_filename == space.get("__file__")
    return is_from_file and space.get("__name__") in _audit.MODULES


def _is_outside_planner(function: FunctionType) -> bool:
    """Whether it is neither from TorchRec's planner nor a method that a dataclass generated."""
    is_generated = function.__code__.co_filename == "<string>" and function.__name__[:2] == "__"
    return not (is_generated or _is_planners(function))


def _added_members(cls: type) -> set[str]:
    """The names that the user's own classes define, of `cls` and its bases."""
    added = [base for base in cls.__mro__ if not is_audited(base)]
    return {name for base in added for name in vars(base) if not name.startswith("__")}


def identify(thing: Any) -> Identity:
    """The identity of `thing`, in which TorchRec's own code counts by name only."""
    builder = IdentityBuilder(_HARMLESS | _audit.MODULES, read=_UsesTorchRec())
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
        self.earlier_plan = getattr(planner, "_best_plan", None)
        self.before: Identity | None = None

    def code(self, how: Callable[[Components], Identity | None]) -> Code | None:
        """`how` calls one of the methods below."""
        if (identity := how(self)) is None:
            return None

        def again() -> Identity:
            later = copy.copy(self)
            later.model, later.before = Model(self._root), identity
            return how(later) or Identity({}, [], [])

        return Code(identity, again)

    @functools.cached_property
    def model(self) -> Model:
        return Model(self._root)

    def estimating(self) -> Identity:
        """The enumerator, the sharders and the constraints, with all plain data of the model."""
        builder = _ComponentBuilder(self)
        self._add_estimating(builder)
        builder.add_what_code_asks_for()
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
        self, roots: Mapping[str, Any], modules: Collection[nn.Module]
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
        builder.add_what_code_asks_for()
        if (
            builder.reached_outside
            or builder.imports_late
            or builder.reads(_USER_ESTIMATES | _added_members(type(enumerator)), by_user=True)
            or builder.reads(_ESTIMATES)
            or (builder.reached_scale_up and not reestimates(self.parts))
        ):
            return None
        self._note_memory(builder, roots)
        return builder.finish()

    def everything(self, roots: Mapping[str, Any]) -> Identity:
        """All components and all of the model."""
        builder = _ComponentBuilder(self)
        self._add_estimating(builder)
        builder.add_search(roots)
        builder.add_what_code_asks_for()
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
        if reads_storage or builder.imports_late or builder.reads(_MEMORY, by_user=True):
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
        by_name = _HARMLESS | _audit.MODULES if components.audited else _HARMLESS
        super().__init__(by_name, read=_UsesTorchRec(), watched=True, before=components.before)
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
            self.add(place, thing, is_called=place in _CALLED_PLACES)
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
            if not by_user or _is_outside_planner(function)
        )

    def add_what_code_asks_for(self) -> None:
        """Follows all that was added, and adds the inputs that count only for code that reads them.

        Each of those may lead to more code, which may read another.
        """
        planner, count = self._planner, -1
        earlier_plan = self._components.earlier_plan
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
                if any(
                    name in f.__code__.co_names for f, _ in self.followed if _is_outside_planner(f)
                ):
                    self._around_ids.discard(id(item))
                    add(f"planners.{name}", item)
            if earlier_plan and self.reads(["_best_plan", "get_selected_options"], by_user=True):
                add("the plan of an earlier call", list(earlier_plan))
            if self.is_named_outside_torchrec(["state_dict"]):
                self.treat_as_named(["get_extra_state"], "the model")
            self.follow_all()

    def is_named_outside_torchrec(self, names: Collection[str]) -> bool:
        """As `reads`, but without TorchRec, whose sharders list tensors only for their shapes."""
        return any(
            not scan.attributes.isdisjoint(names)
            for function, scan in self.followed
            if not str(function.__globals__.get("__name__")).startswith("torchrec.")
        )

    def text(self, thing: Any, place: str, **how: bool) -> str:
        if type(thing) is str or type(thing) is torch.device:
            thing = without_index(thing)
        elif not COMPONENTS.isdisjoint(type(thing).__mro__):
            how["is_called"] = True
        return super().text(thing, place, **how)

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
        return place

    def state(self, thing: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        skipped = state_of(cls := type(thing))  # Some objects raise when asked for `__class__`.
        if thing is self._planner:
            skipped |= {"_enumerator", "_storage_reservation", "_constraints", "_callbacks"}
        elif is_hardware(cls):
            self.treat_as_named(dir(cls), "the estimator")  # Those of its mixins too.
            skipped = frozenset({"_coefficients"})  # It is filled in on first use.
        elif issubclass(cls, BaseEmbeddingConfig):
            skipped = frozenset({INITIALISER})
        elif issubclass(cls, nn.Module):
            self.treat_as_named([_CALLED], cls.__qualname__)
        elif issubclass(cls, enumerators.EmbeddingEnumerator):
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
        return name in _audit.AUDIT.names or super().is_called_from_outside(cls, name)

    def is_harmless(self, function: FunctionType, what: str) -> bool:
        # TorchRec computes names only on hardware configurations, all of whose members count.
        return what in ("builtins.getattr", "builtins.type") and _is_planners(function)

    def library(self, name: str, place: str, *, is_pure: bool | None = None) -> str:
        self.reached_scale_up |= name.endswith(".EmbeddingOffloadScaleupProposer")
        return super().library(name, place, is_pure=False if name.endswith(_STATEFUL) else is_pure)
