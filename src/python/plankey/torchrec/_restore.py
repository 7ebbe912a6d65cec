"""After a hit, gives the planner the state that planning leaves. Costly state is made on demand.

Nothing that is left in the planner refers back to it. Such a cycle would keep the unsharded tables
in memory until the next full garbage collection, where TorchRec alone frees them at once.
"""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Iterable
from typing import Any

from torch import nn
from torchrec.distributed.planner import enumerators, stats, types, utils

import plankey

from . import _chosen
from ._lazy import LazyList, shallow_copy
from ._plan import Builder

# Each release passes `Stats.log` the arguments that it declares.
_LOG_ARGUMENTS = frozenset(inspect.signature(types.Stats.log).parameters)


def _child_names(path: str) -> list[str]:
    return path.split(".") if path else []


def _snapshot(model: nn.Module, paths: Iterable[str]) -> nn.Module:
    """Sharding replaces the modules at `paths` in their parents. This copy keeps them."""
    root = {"": model}
    copies = set()
    for path in paths:
        siblings: Any = root
        name = ""
        for child in _child_names(path):
            if siblings.get(name) is None:
                break  # The user's enumerator has paths of its own.
            if id(siblings[name]) not in copies:
                parent = object.__new__(type(siblings[name]))
                vars(parent).update(vars(siblings[name]), _modules=dict(siblings[name]._modules))
                siblings[name] = parent
                copies.add(id(parent))
            siblings, name = siblings[name]._modules, child
    return root[""]


class _Inputs:
    """A call's inputs, as they were before the caller sharded the model or planned again."""

    def __init__(self, enumerator: Any, module: nn.Module, sharders: list[Any], plan: Any) -> None:
        self.enumerator = shallow_copy(enumerator)
        for name in vars(enumerator).keys() & {"_last_stored_module", "_last_stored_search_space"}:
            setattr(self.enumerator, name, None)
        self._module = _snapshot(module, plan.plan)
        self.sharders = sharders
        self.by_type = {utils.sharder_name(sharder.module_type): sharder for sharder in sharders}
        self._tensors: dict[str, dict[str, Any]] = {}

    def enumerate(self) -> list[Any]:
        return list(self.enumerator.enumerate(module=self._module, sharders=self.sharders))

    def locate(self, path: str, name: str) -> tuple[Any, Any]:
        """A table's module and its tensor."""
        module = self._module.get_submodule(path)
        if path not in self._tensors:
            sharder = self.by_type[utils.sharder_name(type(module))]
            self._tensors[path] = sharder.shardable_parameters(module)
        return module, self._tensors[path][name]


def _options(builder: Builder, data: bytes, inputs: _Inputs, search_space: list[Any]) -> list[Any]:
    stored = plankey.decode(data)
    options = _chosen.rebuild(stored, builder.fields, inputs.locate)
    if options is None:
        options = _chosen.pick(stored, builder.fields, list(search_space), inputs.enumerator)
    return options


def _table(reporter: Any, builder: Builder, data: bytes, arguments: dict[str, Any]) -> list[str]:
    """`reporter` is a copy, for this one use."""
    reporter.log(sharding_plan=builder.plan(data), **arguments)
    return list(reporter._stats_table)


class Served:
    """A stored plan that `builder` has just made `plan` of, and the inputs that it was served for.

    The caller may change `plan`, so all that is made later is made from `data`. `search_space` is
    None if the call did not enumerate.
    """

    def __init__(
        self,
        planner: Any,
        module: nn.Module,
        sharders: list[Any],
        plan: Any,
        builder: Builder,
        data: bytes,
        search_space: list[Any] | None,
    ) -> None:
        self._planner = planner
        self._inputs = inputs = _Inputs(planner._enumerator, module, sharders, plan)
        self._builder = builder
        self._data = data
        self._enumerated = search_space is not None
        self._search_space = LazyList(inputs.enumerate) if search_space is None else search_space
        self.options: list[Any] = LazyList(
            functools.partial(_options, builder, data, inputs, self._search_space)
        )

    def restore(self, plan: Any, seconds: float) -> None:
        """`plan` is what the caller gets, and `seconds` what the call has taken."""
        planner = self._planner
        counts = self._builder.params.get(_chosen.NOTES, {})
        for name in _chosen.COUNTS:
            setattr(planner, "_" + name, counts.get(name, 0))
        if not self._enumerated:
            self._restore_enumerator()
        if hasattr(planner, "_search_space"):
            planner._search_space = self._search_space
        if plan.plan:  # With nothing to shard, TorchRec's planner returns early too.
            planner._best_plan = self.options
            for reporter in planner._stats:
                self._report(reporter, plan, seconds)

    def _restore_enumerator(self) -> None:
        if not isinstance(self._planner._enumerator, enumerators.EmbeddingEnumerator):
            return
        state = vars(self._planner._enumerator)
        state["_sharder_map"] = dict(self._inputs.by_type)
        if "_sharder_data_map" in state:
            state["_sharder_data_map"] = enumerators.build_sharder_data_map(self._inputs.by_type)
        if "_last_stored_search_space" in state:
            # With no module, a later call of `enumerate` does not take this for its answer.
            state.update(_last_stored_search_space=self._search_space, _last_stored_module=None)

    def _report(self, reporter: Any, plan: Any, seconds: float) -> None:
        planner = self._planner
        arguments = {
            "topology": planner._topology,
            "batch_size": planner._batch_size,
            "storage_reservation": planner._storage_reservation,
            "num_proposals": planner._num_proposals,
            "num_plans": planner._num_plans,
            "run_time": seconds,
            "best_plan": self.options,
            "constraints": planner._constraints,
            "sharders": self._inputs.sharders,
            "debug": planner._debug,
        }
        if "enumerator" in _LOG_ARGUMENTS:
            arguments["enumerator"] = planner._enumerator
        if "debug_stats" in _LOG_ARGUMENTS:
            arguments["debug_stats"] = types.PlanDebugStats(
                planner_type=type(planner).__name__, timeout_seconds=planner._timeout_seconds
            )
        if not _only_fills_its_table(reporter):
            reporter.log(sharding_plan=plan, **arguments)
            return
        # These two keep what they found in their last call, which may then be another.
        for name in arguments.keys() & {"storage_reservation", "enumerator"}:
            arguments[name] = shallow_copy(arguments[name])
        scratch = shallow_copy(reporter)
        scratch._stats_table = []
        fill = functools.partial(_table, scratch, self._builder, self._data, arguments)
        reporter._stats_table = LazyList(fill)


def _only_fills_its_table(reporter: Any) -> bool:
    """Whether it is TorchRec's own, unpatched, and would log to a logger that is off."""
    return (
        type(reporter) is stats.EmbeddingStats
        and getattr(reporter.log, "__globals__", None) is vars(stats)
        and isinstance(stats.logger, logging.Logger)
        and not stats.logger.isEnabledFor(logging.INFO)
    )
