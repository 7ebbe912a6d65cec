"""Leaves a planner that did not run as planning would have. What is dear is made on demand."""

from __future__ import annotations

import copy
import functools
import inspect
import logging
from collections.abc import Iterable
from typing import Any

from torch import nn
from torchrec.distributed.planner import enumerators, stats, types, utils

import plankey

from . import _chosen
from ._lazy import LazyList
from ._plan import Codec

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


class Served:
    """A stored plan that `codec` has just decoded, and the inputs that it was served for.

    The caller may shard the model and change the plan, so all is rebuilt from `data` and a copy.
    `search_space` is None if the call did not enumerate.
    """

    def __init__(
        self,
        planner: Any,
        module: nn.Module,
        sharders: list[Any],
        plan: Any,
        codec: Codec,
        data: bytes,
        search_space: list[Any] | None,
    ) -> None:
        self._planner = planner
        self._module = _snapshot(module, plan.plan)
        self._sharders = sharders
        self._by_type = {utils.sharder_name(sharder.module_type): sharder for sharder in sharders}
        self._codec = codec
        self._data = data
        self._tensors: dict[str, dict[str, Any]] = {}
        self._enumerator = planner._enumerator
        self._enumerated = search_space is not None
        self._search_space = LazyList(self._enumerate) if search_space is None else search_space
        self.options: list[Any] = LazyList(self._options)

    def restore(self, plan: Any, seconds: float) -> None:
        """`plan` is what the caller gets, and `seconds` what the call has taken."""
        planner = self._planner
        counts = self._codec.builder.params.get(_chosen.NOTES, {})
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
        state = vars(self._enumerator)
        if not isinstance(self._enumerator, enumerators.EmbeddingEnumerator):
            return
        state["_sharder_map"] = dict(self._by_type)
        if "_sharder_data_map" in state:
            state["_sharder_data_map"] = enumerators.build_sharder_data_map(self._by_type)
        if "_last_stored_search_space" in state:
            # With no module, a later call of `enumerate` does not take this for its answer.
            state.update(_last_stored_search_space=self._search_space, _last_stored_module=None)

    def _enumerate(self) -> list[Any]:
        self._enumerator = copy.copy(self._enumerator)  # The planner may have moved on.
        if getattr(self._enumerator, "_last_stored_module", None) is not None:
            self._enumerator._last_stored_module = None
        return list(self._enumerator.enumerate(module=self._module, sharders=self._sharders))

    def _locate(self, path: str, name: str) -> tuple[Any, Any]:
        module = self._module.get_submodule(path)
        if path not in self._tensors:
            sharder = self._by_type[utils.sharder_name(type(module))]
            self._tensors[path] = sharder.shardable_parameters(module)
        return module, self._tensors[path][name]

    def _options(self) -> list[Any]:
        stored, fields = plankey.decode(self._data), self._codec.builder.fields
        options = _chosen.rebuild(stored, fields, self._locate)
        if options is None:
            search_space = list(self._search_space)
            options = _chosen.pick(stored, fields, search_space, self._enumerator)
        return options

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
            "sharders": self._sharders,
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
            arguments[name] = copy.copy(arguments[name])
        reporter._stats_table = LazyList(functools.partial(self._table, reporter, arguments))

    def _table(self, reporter: Any, arguments: dict[str, Any]) -> list[str]:
        scratch = copy.copy(reporter)
        rows: list[str] = []
        scratch._stats_table = rows
        scratch.log(sharding_plan=self._codec.builder.plan(self._data), **arguments)
        reporter._width = scratch._width
        return rows


def _only_fills_its_table(reporter: Any) -> bool:
    """Whether it is TorchRec's own, unpatched, and would log to a logger that is off."""
    return (
        type(reporter) is stats.EmbeddingStats
        and getattr(reporter.log, "__globals__", None) is vars(stats)
        and isinstance(stats.logger, logging.Logger)
        and not stats.logger.isEnabledFor(logging.INFO)
    )
